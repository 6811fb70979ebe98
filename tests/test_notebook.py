import os
from pathlib import Path

import nbclient
import nbformat

PROJECT_DIRECTORY = Path(__file__).parents[1]


def test_diagnosis_notebook_runs_and_displays_tree_and_counterfactual(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(PROJECT_DIRECTORY / "src"), prepend=os.pathsep)
    notebook = nbformat.read(PROJECT_DIRECTORY / "examples/diagnosis.ipynb", as_version=4)

    nbclient.execute(notebook, cwd=str(tmp_path), timeout=600)

    outputs = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("Decision tree for diagnosis" in output.get("image/svg+xml", "") for output in outputs)
    assert any("Smallest change" in output.get("text/plain", "") for output in outputs)


def test_chinese_tutorial_runs_and_prints_the_figures_of_its_arithmetic(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(PROJECT_DIRECTORY / "src"), prepend=os.pathsep)
    notebook = nbformat.read(PROJECT_DIRECTORY / "examples/tutorial_zh.ipynb", as_version=4)

    nbclient.execute(notebook, cwd=str(tmp_path), timeout=600)

    text = "".join(output.get("text", "") for cell in notebook.cells for output in cell.get("outputs", ()))
    assert "天气的信息增益：0.2467" in text
    for expected in ("信息增益率", "0.1564", "湿度 <= 82.5", "基尼系数 0.4592", "0.3571", "召回率", "欺诈率"):
        assert expected in text
