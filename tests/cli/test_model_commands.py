"""The commands that load a saved model: predict, evaluate, show, explain and export."""

import json
import runpy
import sqlite3
from contextlib import closing
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
from matplotlib.backend_bases import FigureCanvasBase
from sklearn.metrics import accuracy_score, roc_auc_score

from glasstree.cli.output import IMAGE_SUFFIXES
from glasstree.table.files import reader

pytestmark = pytest.mark.usefixtures("model_file")


def test_predict_writes_label_and_class_probabilities(run_cli, loans):
    frame = run_cli("predict model.json loans.csv").frame

    assert list(frame) == ["prediction", "p_bad", "p_good"]
    assert frame.prediction.tolist() == loans.label.tolist()
    assert frame.p_bad.tolist() == (loans.label == "bad").tolist()


def test_predict_keep_copies_text_verbatim_and_escapes_formulas(run_cli):
    Path("new.csv").write_text("Id,amount,region,age\n007,900,south,1\n\n=1+1,900,Atlantis,1\n")

    result = run_cli("predict model.json new.csv --keep id --row-numbers --reasons 2")

    assert result.frame.iloc[:, :2].to_numpy().tolist() == [[2, "007"], [4, "'=1+1"]]
    assert {result.frame.reason_1[0][:6], result.frame.reason_2[0][:6]} == {"amount", "region"}
    assert "region" in result.frame.fallback[1]
    assert "never seen 'Atlantis'" in result.stderr


@pytest.mark.parametrize("file_name", ["loans.csv", "loans.parquet"])
def test_predict_output_is_independent_of_batch_size(run_cli, loans, monkeypatch, file_name):
    loans.to_parquet("loans.parquet")
    run_cli("predict model.json loans.csv --keep id --rule --out one_batch.csv")
    monkeypatch.setattr(reader, "BATCH_BYTES", 500)

    run_cli(f"predict model.json {file_name} --keep id --rule --out many_batches.csv")

    assert Path("many_batches.csv").read_bytes() == Path("one_batch.csv").read_bytes()


def test_predict_keeps_existing_output_when_later_batch_fails(run_cli, working_directory, monkeypatch):
    monkeypatch.setattr(reader, "BATCH_BYTES", 500)
    Path("new.csv").write_text(Path("loans.csv").read_text() + "1,lots,north,30,good\n")
    Path("out.csv").write_text("old")

    run_cli("predict model.json new.csv --out out.csv", error="'lots' at line 202")

    assert Path("out.csv").read_text() == "old"
    assert not list(working_directory.glob(".*"))  # No temporary file remains.


def test_predict_and_evaluate_reuse_read_options_of_training(run_cli):
    rows = ["1.100,low", "1.200,low", "5.100,high", "5.200,high", "-999,high", "-999,high"]
    Path("lab.csv").write_text("\n".join(["dose,level", *rows]))
    run_cli("fit lab.csv --target level --algorithm cart --missing=-999 --decimal , --out lab.json")

    predictions = run_cli("predict lab.json lab.csv").frame.prediction
    metrics = json.loads(run_cli("evaluate lab.json lab.csv --json").stdout)
    overridden_predictions = run_cli("predict lab.json lab.csv --missing NA --decimal .").frame.prediction

    assert predictions.tolist() == ["low"] * 2 + ["high"] * 4
    assert metrics["accuracy"]["model"] == 1.0
    assert set(overridden_predictions) == {"low"}


def test_commands_give_same_output_for_plain_csv_formatted_csv_and_excel(run_cli, loans):
    swap_separators = str.maketrans(",.", ".,")
    german_amounts = [f"{amount:,.2f} €".translate(swap_separators) for amount in loans.amount]
    table_text = loans.assign(amount=german_amounts).to_csv(index=False, sep=";", lineterminator="\n")
    Path("formatted.csv").write_text(
        f"Loans of 2024\n\n{table_text}Total;;;;\n", encoding="utf-16", newline="\r\n"
    )
    loans.to_excel("loans.xlsx", index=False)

    for command_template in (
        "fit {} --target label",
        "predict model.json {} --keep id",
        "evaluate model.json {}",
        "show model.json --rules --data {}",
        "explain model.json {} --where id=00007",
    ):
        # The text before the first colon is dropped, because explain puts the file's name there.
        outputs = {
            run_cli(command_template.format(file_name)).stdout.split(":", 1)[-1]
            for file_name in ("loans.csv", "formatted.csv", "loans.xlsx")
        }
        assert len(outputs) == 1, command_template


def test_evaluate_metrics_match_sklearn(run_cli, loans):
    y_true = loans.label.where(loans.age % 5 > 0, "bad")
    y_pred = loans.label
    loans.drop(columns="label").assign(outcome=y_true).to_csv("later.csv", index=False)

    result = run_cli("evaluate model.json later.csv --target outcome --weights age --json")

    metrics = json.loads(result.stdout)
    expected_accuracy = accuracy_score(y_true, y_pred, sample_weight=loans.age)
    expected_roc_auc = roc_auc_score(y_true == "bad", y_pred == "bad", sample_weight=loans.age)
    assert metrics["accuracy"]["model"] == pytest.approx(expected_accuracy)
    assert metrics["roc_auc"]["model"] == pytest.approx(expected_roc_auc)
    assert "trained the model" not in result.stderr


def test_evaluate_warns_on_training_rows_in_any_order(run_cli, loans):
    loans[::-1].to_csv("reversed.csv", index=False)

    result = run_cli("evaluate model.json reversed.csv --out report.html --amount amount")

    assert "trained the model" in result.stderr
    assert "trained the model" in Path("report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("flags", "file_name", "expected_bytes"),
    [
        ("", "tree.svg", b"<svg"),
        ("--data loans.csv", "tree.png", b"\x89PNG"),
        ("", "tree.PDF", b"%PDF"),
        ("--font-size 12", "tree.eps", b"EPSF"),
        ("--dpi 40 --greyscale", "tree.jpg", b"JFIF\x00\x01\x01\x01\x00\x28"),
        ("--title Figure_2", "tree.svg", b">Figure_2<"),
        ("--leaf-numbers", "tree.svg", b">rule 3<"),
        ("--event-rate --full-conditions", "tree.svg", b"other or missing</text>"),
        ("--impurity --proportion", "tree.dot", b"100% of rows\\nimpurity"),
        ("--title Figure_2", "tree.html", b"<h1>Figure_2"),
        ("", "tree.dot", b"digraph"),
        ("--max-depth 0", "tree.txt", b"[3 leaves collapsed]"),
        ("--rules", "rules.csv", b"condition"),
        ("--rules", "rules.md", b"| "),
        ("--importance", "importance.svg", b"region"),
        ("--importance --data loans.csv --metric accuracy", "importance.csv", b"region"),
    ],
)
def test_show_selects_format_by_file_extension(run_cli, flags, file_name, expected_bytes):
    assert run_cli(f"show model.json {flags} --out {file_name}").stdout == ""
    assert expected_bytes in Path(file_name).read_bytes()


@pytest.mark.parametrize(
    "flags", ["--title A", "--rules --grayscale", "--out a.html --font-size 9", "--out a.dot --dpi 90"]
)
def test_show_rejects_a_plot_option_without_effect(run_cli, flags):
    run_cli(f"show model.json {flags}", error="Change the other options")


def test_image_suffixes_are_the_formats_of_matplotlib():
    assert {suffix[1:] for suffix in IMAGE_SUFFIXES} == set(FigureCanvasBase.get_supported_filetypes())


def test_show_splits_prints_published_information_gains(run_cli):
    run_cli("fit weather_nominal.csv --target play --algorithm id3 --out weather.json")
    command_line = "show weather.json --data weather_nominal.csv --splits"

    root_lines = run_cli(command_line, "root").stdout.splitlines()
    sunny_lines = run_cli(command_line, "3").stdout.splitlines()

    assert "0.2467" in root_lines[2]  # Quinlan (1986): outlook gains 0.246 bits.
    assert sunny_lines[0] == "Where outlook = sunny:"
    assert sunny_lines[3].startswith("* humidity")
    run_cli(command_line, "3.3", error="no branch '3' after outlook = sunny")


def test_explain_counterfactual_changes_only_mutable_columns(run_cli, loans):
    line_number = loans.index[loans.label == "bad"][0] + 2  # 1-based, after the header.

    result = run_cli(f"explain model.json loans.csv --row {line_number} --fixed AMOUNT --json")

    explanation = json.loads(result.stdout)
    assert explanation["prediction"] == "bad"
    assert [(edit["column"], edit["new"]) for edit in explanation["change"]["edits"]] == [("region", "north")]


def test_explain_where_plots_path_and_reports_absent_counterfactual(run_cli, loans):
    row_index = loans.index[loans.label == "bad"][0]

    result = run_cli(
        f"explain model.json loans.csv --where id={loans.id[row_index]} "
        "--fixed amount --fixed region --out path.svg"
    )

    assert f"For line {row_index + 2} of loans.csv" in result.stdout
    assert "No allowed change" in result.stdout
    assert "on-path" in Path("path.svg").read_text(encoding="utf-8")


def test_explain_limit_truncates_output_with_message(run_cli):
    result = run_cli("explain model.json loans.csv --json --limit 3")

    assert [json.loads(line)["file_row"] for line in result.stdout.splitlines()] == [2, 3, 4]
    assert "Stopped after 3 rows" in result.stderr


def test_explain_to_accepts_range_for_regression(run_cli):
    run_cli("fit loans.csv --target amount --algorithm cart --max-depth 2 --out regressor.json")

    result = run_cli("explain regressor.json loans.csv --where label=bad --limit 1 --to :400 --json")

    assert json.loads(result.stdout)["change"]["prediction"] <= 400


def test_export_sql_predicts_like_model(run_cli, loans):
    query = run_cli("export model.json --format sql --keep id --table", "my loans").stdout

    with closing(sqlite3.connect(":memory:")) as database:
        loans.to_sql("my loans", database)
        assert pd.read_sql(query, database).prediction.tolist() == loans.label.tolist()


def test_export_selects_format_by_file_extension(run_cli, loans):
    for file_name in ("model.py", "model.onnx", "model.pmml"):
        run_cli(f"export model.json --out {file_name}")

    predict = runpy.run_path("model.py")["predict"]
    assert [predict(record) for record in loans.to_dict("records")] == loans.label.tolist()
    assert ElementTree.parse("model.pmml").getroot().tag.endswith("PMML")
    assert b"TreeEnsemble" in Path("model.onnx").read_bytes()


@pytest.mark.parametrize(
    ("command_line", "error"),
    [
        ("predict model.json vote.csv", "no column in vote.csv named 'amount'"),
        ("predict loans.csv loans.csv", "loans.csv"),
        ("predict model.json nowhere.csv", "Cannot read nowhere.csv"),
        ("predict model.json loans.csv --keep idd", "Did you mean 'id'"),
        ("predict model.json loans.csv --out predictions.xlsx", ".csv"),
        ("evaluate model.json loans.csv --positive ugly", "no class 'ugly'"),
        ("evaluate model.json loans.csv --amount amount", "--amount requires"),
        ("show model.json --out tree.doc", "Use one of the extensions .svg"),
        ("show model.json --splits root", "--splits requires --data"),
        ("show model.json --header-row 2", "--header-row requires --data"),
        ("show model.json --rules --importance", "Choose one"),
        ("explain model.json loans.csv --row 1", "run from 2 to 201"),
        ("explain model.json loans.csv --where id=x", "No row has 'x'"),
        ("explain model.json loans.csv --out path.svg", "one row's path"),
        ("export model.json", "Choose a --format"),
        ("export model.json --format python --dialect duckdb", "requires --format sql"),
    ],
)
def test_commands_reject_invalid_input_without_output(run_cli, command_line, error):
    assert run_cli(command_line, error=error).stdout == ""


def test_predict_and_explain_with_reasons_for_list_only_what_raised_that_class(run_cli):
    Path("new.csv").write_text("amount,region,age\n900,south,1\n100,north,1\n")

    frame = run_cli("predict model.json new.csv --reasons-for bad").frame
    explanation = json.loads(run_cli("explain model.json new.csv --row 3 --reasons-for bad --json").stdout)

    assert {frame.reason_1[0][:6], frame.reason_2[0][:6]} == {"amount", "region"}
    assert [frame.reason_3[0], frame.reason_1[1]] == ["", ""]
    assert (explanation["reasons_for"], explanation["reasons"]) == ("bad", [])


def test_show_applies_wording_options_to_tree_and_rules(run_cli):
    for view in ("", "--rules"):
        default_text = run_cli(f"show model.json {view}").stdout
        text = run_cli(f"show model.json {view} --event-rate --full-conditions").stdout

        assert "or missing" not in default_text
        assert "lift" not in default_text
        assert "or missing" in text
        assert "bad rate 100%" in text


def test_show_rules_with_merge_adds_numbers_of_merged_rules(run_cli):
    run_cli("show model.json --rules --merge --out rules.csv")

    assert "merged_rules" in pd.read_csv("rules.csv")


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("show model.json --merge", "--merge requires --rules"),
        ("show model.json --importance --event-rate", "--event-rate applies only"),
        ("predict model.json loans.csv --full-conditions", "requires --rule or --reasons"),
        ("predict model.json loans.csv --reasons 0 --reasons-for bad", "requires at least one reason"),
        ("predict model.json loans.csv --reasons-for poor", "'poor'"),
    ],
)
def test_commands_reject_unusable_wording_and_reason_options(run_cli, command_line, message):
    run_cli(command_line, error=message)


def test_explain_command_selects_rows_that_match_every_filter(run_cli, model_file, loans):
    command_line = "explain model.json loans.csv --json --limit 200 --where region=south --where"

    lines = run_cli(f"{command_line} amount=100.5").stdout.splitlines()

    expected_rows = loans.index[(loans.region == "south") & (loans.amount == 100.5)] + 2
    assert [json.loads(line)["file_row"] for line in lines] == expected_rows.tolist()
    run_cli(f"{command_line} region=north", error="No row matches every --where")


def test_show_command_lists_candidates_of_every_split_node(run_cli):
    run_cli("fit weather_nominal.csv --target play --algorithm id3 --out weather.json")
    command_line = "show weather.json --data weather_nominal.csv --splits"

    blocks = [run_cli(f"{command_line} {path}").stdout for path in ("root", "2", "3")]

    assert run_cli(f"{command_line} all").stdout == "\n".join(blocks)
    assert run_cli(f"{command_line} all --max-depth 1").stdout == blocks[0]


@pytest.mark.parametrize(
    "view", ["--out a.txt", "--rules --data loans.csv --out a.md", "--data loans.csv --out a.svg"]
)
def test_show_command_displays_feature_and_class_names(run_cli, model_file, view):
    run_cli(f"show model.json {view} --feature-name AMOUNT=Principal --class-name bad=default")

    text = Path(view.split()[-1]).read_text(encoding="utf-8")
    assert "Principal" in text and "default" in text and "region" in text
    assert "amount" not in text and "bad" not in text


def test_show_command_ignores_environment_encoding_without_data(run_cli, monkeypatch):
    monkeypatch.setenv("GLASSTREE_ENCODING", "gbk")

    assert "amount" in run_cli("show model.json").stdout
    run_cli("show model.json --encoding latin-1", error="--encoding requires --data")


def test_evaluate_command_lists_reader_notes_in_data_section_of_report(run_cli, loans):
    loans.assign(amount="$" + loans.amount.astype(str)).to_csv("formatted.csv", index=False)

    run_cli("evaluate model.json formatted.csv --out report.html")

    summary, _, sections = Path("report.html").read_text(encoding="utf-8").partition('<section id="data">')
    assert "converted formatted text" not in summary
    assert "converted formatted text" in sections.partition("</section>")[0]
