"""The catalogues, and the output in Chinese."""

import json
import re
import subprocess
import sys
import threading
from pathlib import Path
from string import Formatter

import polars as pl
import pytest
from wcwidth import wcswidth

import glasstree
from glasstree.cli.app import run_command
from glasstree.formatting import COUNTED_NOUN_CONTEXT, format_plural
from glasstree.parallel import ThreadPool
from glasstree.stored_messages import STORED_CONTEXT, translate_message
from glasstree.translation import get_language, load_catalog, translate, use_language
from tests.catalog import CATALOG_PATHS, extract_messages, read_catalog

UPDATE_HINT = "Run `python -m tests.catalog`, and translate the new entries."
CREDIT_PATH = Path(__file__).parent / "classics/data/credit_g.csv"
# Two lower-case words in a row are English prose. Names, flags and metrics such as ROC AUC are not.
ENGLISH_PATTERN = re.compile(r"\b[A-Za-z][a-z]+ [a-z]{2,}\b")


@pytest.fixture(scope="module", params=CATALOG_PATHS, ids=lambda path: path.stem)
def entries(request):
    return [entry for entry in read_catalog(request.param) if entry.id]


@pytest.fixture(scope="module")
def loans():
    """200 loans with Chinese names, so that any English word in the output is glasstree's own."""
    rows = range(200)
    return pl.DataFrame(
        {
            "编号": list(rows),
            "收入": [None if row % 17 == 0 else 1000.0 * (row % 10) + row / 8 for row in rows],
            "地区": ["东西南"[row % 3] for row in rows],
            "结果": ["坏账" if row % 10 < 3 and row % 3 else "正常" for row in rows],
        }
    )


@pytest.fixture(scope="module")
def tree(loans):
    return glasstree.CARTClassifier(max_depth=2).fit(loans.select("收入", "地区"), loans["结果"])


def list_placeholders(message):
    return {(name, spec, conversion) for _, name, spec, conversion in Formatter().parse(message) if name}


def get_visible_text(html):
    return re.sub(r"<(script|style|pre|code)\b.*?</\1>|<[^>]*>", "\n", html, flags=re.DOTALL)


def test_catalog_has_exactly_the_messages_in_the_source(entries):
    catalog_keys = {(entry.context, entry.id) for entry in entries}
    source_keys = set(extract_messages())

    assert source_keys - catalog_keys == set(), UPDATE_HINT
    assert catalog_keys - source_keys == set(), UPDATE_HINT


def test_catalog_translates_every_message(entries):
    assert [entry.id for entry in entries if not entry.string or entry.fuzzy] == []


def test_catalog_translations_have_the_placeholders_and_tags_of_their_messages(entries):
    for entry in entries:
        message = "{count}" if entry.context == COUNTED_NOUN_CONTEXT else entry.id
        assert list_placeholders(entry.string) == list_placeholders(message), entry.id
        tags, translated_tags = (sorted(re.findall(r"</?\w[^>]*>", text)) for text in (message, entry.string))
        assert translated_tags == tags, entry.id


def test_translate_message_recognizes_every_stored_message():
    for (context, message), translation in load_catalog("zh").items():
        if context == STORED_CONTEXT:
            values = {name: 70 + index for index, (name, _, _) in enumerate(list_placeholders(message))}
            english, expected = (
                re.sub(r"\{(\w+)[^}]*\}", r"{\1}", text).format_map(values) for text in (message, translation)
            )
            with use_language("zh"):
                assert translate_message(english) == expected


def test_translate_message_translates_nested_messages_and_keeps_other_text():
    text = "Adjusted to a budget of 1,200 alerts a day. Ana asked for it."

    with use_language("zh"):
        assert translate_message(text) == "已按每天 1,200 条预警的预算调整。Ana asked for it."
        assert translate_message("Traffic differs from training in the tree's leaves, debt to income.") == (
            "线上数据与训练数据的分布不同：叶节点分布, debt to income。"
        )
    assert translate_message(text) == text


def test_format_plural_caches_each_language_separately():
    assert format_plural(1200, "leaf") == "1,200 leaves"
    with use_language("zh_CN"):
        assert format_plural(1200, "leaf") == "1,200 个叶节点"
    assert format_plural(1200, "leaf") == "1,200 leaves"


def test_use_language_rejects_unknown_language():
    with pytest.raises(glasstree.InputError, match="no language 'fr'"), use_language("fr"):
        pass


def test_export_text_in_chinese_uses_the_terms_of_the_field():
    X, y = pl.DataFrame({"收入": [1, 1, 1, 1, 9, 9, 9, 9]}), ["坏账"] * 3 + ["正常"] * 5
    tree = glasstree.CARTClassifier().fit(X, y)

    text = glasstree.export_text(tree, event_rate=True, language="zh")

    assert text.splitlines()[1] == "|-- 收入 <= 5: 坏账 (坏账率 75%, 提升度 2, 4 行)"
    assert get_language() == "en"


@pytest.mark.parametrize(
    "render_view",
    [
        lambda tree, X, y, **options: glasstree.export_text(tree, full_conditions=True, **options),
        lambda tree, X, y, **options: str(glasstree.extract_rules(tree, X, y, **options)[1:]),
        lambda tree, X, y, **options: glasstree.extract_rules(tree, X, y, **options).to_markdown(),
        lambda tree, X, y, **options: str(glasstree.explain(tree, X[0], **options)),
        lambda tree, X, y, **options: str(glasstree.Explainer(tree, **options).explain(X[0])),
        lambda tree, X, y, **options: str(glasstree.explain_rows(tree, X, **options).rows()),
        lambda tree, X, y, **options: str(glasstree.split_candidates(tree, X, y, **options)),
        lambda tree, X, y, **options: glasstree.format_segment_table(
            glasstree.build_segment_table(tree, X, y, **options), **options
        ),
        lambda tree, X, y, **options: glasstree.export_svg(tree, X, y, record=X[0], **options),
        lambda tree, X, y, **options: glasstree.impurity_importance(tree).to_svg(**options),
        lambda tree, X, y, **options: glasstree.export_html(tree, **options),
        lambda tree, X, y, **options: glasstree.evaluation_page(tree, X, y, **options),
    ],
    ids=[
        "text",
        "rules",
        "markdown",
        "explain",
        "explainer",
        "batch",
        "splits",
        "segments",
        "svg",
        "importance",
        "explorer",
        "report",
    ],
)
def test_view_in_chinese_has_no_english(tree, loans, render_view):
    text = render_view(tree, loans.select("收入", "地区"), loans["结果"], language="zh")

    assert ENGLISH_PATTERN.findall(get_visible_text(text) if text.startswith("<") else text) == []


def test_explain_rows_and_rules_keep_their_keys_in_chinese(tree, loans):
    X = loans.select("收入", "地区")

    assert glasstree.explain_rows(tree, X, language="zh").columns == glasstree.explain_rows(tree, X).columns
    chinese_frame = glasstree.extract_rules(tree, language="zh").to_frame()
    assert chinese_frame.columns == glasstree.extract_rules(tree).to_frame().columns


def test_fit_command_prints_chinese_and_saves_the_same_model(loans, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    loans.with_columns(核销=pl.col("结果") == "坏账").write_csv("贷款.csv")
    arguments = ["fit", "贷款.csv", "--target", "结果", "--algorithm", "cart", "--recall", "0.8", "--out"]
    assert run_command([*arguments, "en.json"]) == 0
    capsys.readouterr()
    monkeypatch.setenv("GLASSTREE_LANGUAGE", "zh")

    assert run_command([*arguments, "zh.json"]) == 0

    output = "".join(capsys.readouterr())
    assert "已从 贷款.csv 读取 200 行。" in output
    assert "像是标识符" in output
    assert "列 '核销' 可能泄漏目标" in output
    assert ENGLISH_PATTERN.findall(output) == []
    assert Path("zh.json").read_bytes() == Path("en.json").read_bytes()


def test_command_reports_error_in_chinese(capsys):
    assert run_command(["fit", str(CREDIT_PATH), "--target", "clas", "--language", "zh"]) == 1

    assert capsys.readouterr().err.startswith("错误：找不到列 'clas'。您是否想输入 'class'")


def test_fraud_study_in_chinese_translates_only_its_report(tmp_path):
    transactions = glasstree.synthetic_transactions(6000)
    settings = {"time": "time", "amount": "amount", "alert_rate": 0.02, "compare": False}
    with use_language("zh"):
        study = glasstree.fraud_study(transactions, "fraud", out=tmp_path, **settings)
        summary = str(study)

    report_text = get_visible_text((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert ENGLISH_PATTERN.findall(re.sub("hour of|gift cards", "", summary + report_text)) == []
    for file_name in ("model.json", "metrics.json"):
        assert json.dumps(json.loads((tmp_path / file_name).read_bytes()), ensure_ascii=False).isascii()


def test_english_output_does_not_import_babel():
    program = (
        "import sys, glasstree.cli, glasstree.formatting as f; f.format_plural(2, 'row'); print(*sys.modules)"
    )
    result = subprocess.run(
        [sys.executable, "-c", program],
        cwd=Path(glasstree.__file__).parents[1],
        capture_output=True,
        text=True,
        check=True,
    )

    assert "babel" not in result.stdout.split()


@pytest.mark.parametrize("name", ["export_python", "export_sql", "export_pmml", "export_onnx"])
def test_export_does_not_depend_on_the_language(tree, name):
    export = getattr(glasstree, name)
    expected = export(tree)

    with use_language("zh"):
        assert export(tree) == expected


def test_run_jobs_writes_text_in_the_callers_language_on_every_thread():
    barrier = threading.Barrier(2, timeout=30)  # Each job must run on its own thread.
    texts = []

    def format_text(thread_index, job):
        barrier.wait()
        texts.append(translate("no rows"))

    with glasstree.use_language("zh"), ThreadPool(2) as thread_pool:
        thread_pool.run_jobs(format_text, range(2))

    assert [text.isascii() for text in texts] == [False, False]


@pytest.mark.parametrize("command_line", ["--help", "fit --help", "serve --help"])
def test_help_in_chinese_fits_the_terminal(command_line, capsys, monkeypatch):
    monkeypatch.setenv("GLASSTREE_LANGUAGE", "zh")
    monkeypatch.setenv("COLUMNS", "80")

    assert run_command(command_line.split()) == 0

    text = capsys.readouterr().out
    assert text.startswith("用法：glasstree") and " the " not in text
    assert max(map(wcswidth, text.splitlines())) <= 80


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("fit a.csv", "缺少选项 '--target'"),
        ("fit --target y", "缺少参数 'DATA'"),
        ("fit a.csv --targt y", "没有选项 --targt"),
        ("fit a.csv --target y --ignore a b", "多余的参数：b"),
        ("fit a.csv --target y --algorithm j48", "不能是 'j48'"),
        ("fitt", "没有命令 'fitt'。您是否想输入 'fit'"),
    ],
)
def test_usage_error_is_in_the_language_of_the_option(command_line, expected, capsys):
    assert run_command([*command_line.split(), "--language=zh"]) == 2

    assert expected in capsys.readouterr().err
