"""Record what a release of glasstree stores and returns. README.md says how to run this script."""

import argparse
import json
import os
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import chdir, closing
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import psycopg
from markdown_it import MarkdownIt

import glasstree
from tests.commands import SOURCE_DIRECTORY, run_command, start_server
from tests.released import interface
from tests.released.golden_files import write_bytes, write_json

# Each model's ``fit`` arguments. loans_european.csv has missing-value codes, decimal commas and d.m.y dates.
STATUS_TARGET = "loans.csv --target status --ignore grade --ignore loss"
GRADE_TARGET = "loans.csv --target grade --ignore status --ignore loss"
LOSS_TARGET = "loans.csv --target loss --ignore status --ignore grade"
FIT_ARGUMENTS = {
    "id3": f"{GRADE_TARGET} --algorithm id3 --max-depth 2",
    "c45_soft_thresholds": f"{STATUS_TARGET} --algorithm c45 --soft-margin 0.1 --min-samples-leaf 10",
    "cart_surrogates": f"{GRADE_TARGET} --algorithm cart --gaps surrogate --max-depth 3",
    "cart_costs": f'{STATUS_TARGET} --algorithm cart --max-depth 3 --costs {{"bad":{{"good":5}}}}',
    "cart_binned": f"{STATUS_TARGET} --algorithm cart --max-depth 3 --binning quantile --max-bins 8",
    "cart_regressor": f"{LOSS_TARGET} --algorithm cart --max-leaf-nodes 8 --shrinkage 10",
    "cart_missing_codes_and_dates": (
        "loans_european.csv --target status --ignore grade --ignore loss --algorithm cart --max-depth 4 "
        "--min-samples-leaf 10 --missing -999 --missing withheld --decimal , --date-order dmy"
    ),
    "auto_classifier": STATUS_TARGET,
    "auto_regressor": LOSS_TARGET,
}
STUDY_OPTIONS = (
    "--target fraud --time time --amount amount --recall 0.6 --compare-rebalancing --max-leaf-nodes 16"
)

FUNCTIONS_IN_SUBMODULES = [
    "glasstree.table.files.ReadOptions",
    "glasstree.table.files.ReadingWarning",
    "glasstree.table.files.read_batches",
    "glasstree.table.files.read_file",
    "glasstree.table.files.read_table",
    "glasstree.table.schema.Column",
    "glasstree.table.schema.Schema",
    "glasstree.views.batch.contributions",
    "glasstree.views.spreadsheet.write_csv",
]
NAMES_WITH_UNDOCUMENTED_CONSTRUCTORS = {"InputError", "Model", "ReadingWarning", "Schema"}
UNDOCUMENTED_PARAMETERS = {
    "evaluation_page": {"source", "notes"},
    "fraud_study": {"progress"},
    "read_file": {"unread"},
}
# Keyed as ``interface.build_documented_objects`` is. Every public attribute of an estimator is recorded too.
DOCUMENTED_ATTRIBUTES = {
    "AutoTreeClassifier.size_": "n_leaves loss shrinkage",
    "Model": "apply predict predict_one predict_proba schema",
    "Schema": "of",
    "Explainer": "explain smallest_change",
    "explain": "baseline change contributions fallbacks prediction probabilities rules score to_dict toward",
    "explain.change": "edits prediction record",
    "explain.contributions[0]": "amount column condition value",
    "extract_rules": "to_csv to_frame to_markdown",
    "extract_rules[0]": "confidence held_out probability rows spread support",
    "extract_rules[0].held_out": "confidence counts mean rmse rows",
    "permutation_importance": "plot spreads to_dict to_frame to_svg",
    "read_file": "frame notes place",
    "fraud_study": "model save test",
    "fraud_study.test": "chosen quality",
    "fraud_study.test.chosen": "alerts amount_caught",
    "fraud_study.test.quality": "tie_neutral_average_precision",
}
SCIKIT_LEARN_PLUMBING = {"get_metadata_routing", "set_callbacks", "set_fit_request", "set_score_request"}

STORED_DECISION_COUNT = 1200
SCHEDULE_TIME = 4_102_444_800  # 2100-01-01, so that the stored schedule never comes due in a test.
STORED_WORKING_DIRECTORY = "/srv/glasstree"


def make_loans(row_count, seed):
    """Return synthetic loans with missing values, a date, and binary, multiclass and continuous targets."""
    rng = np.random.default_rng(seed)
    age = rng.integers(18, 75, row_count)
    income = (age * 40 + rng.normal(1500, 400, row_count)).round(2)  # Correlated with age, for surrogates.
    region = rng.choice(["north", "south", "east", "西部"], row_count)
    day_offsets = rng.integers(0, 1000, row_count)
    risk = (income < 3000) + 0.8 * (region == "south") + 0.9 * (day_offsets > 700)
    risk = risk + rng.normal(0, 0.3, row_count)
    return pl.DataFrame(
        {
            "age": age,
            "income": np.where(rng.random(row_count) < 0.15, np.nan, income),
            "region": [None if rng.random() < 0.1 else str(name) for name in region],
            "opened": [date(2022, 1, 1) + timedelta(days=int(offset)) for offset in day_offsets],
            "status": np.where(risk > 1.2, "bad", "good"),
            "grade": np.select([risk > 1.4, risk > 0.5], ["C", "B"], "A"),
            "loss": (1000 * risk).round(1),
        },
        nan_to_null=True,
    )


def make_transactions(row_count, seed):
    """Return synthetic transactions of which about 10% are fraud, so that a small table has enough."""
    transactions = glasstree.synthetic_transactions(10 * row_count, seed=seed)
    fraudulent = transactions.filter(fraud=1)
    legitimate = transactions.filter(fraud=0).sample(row_count - len(fraudulent), seed=seed)
    selected = pl.concat([fraudulent, legitimate]).sort("time")
    return selected.with_columns(synthetic_id=pl.int_range(1, row_count + 1))


def write_input_tables(data_directory):
    data_directory.mkdir(parents=True)
    new_loans = make_loans(40, seed=1).with_columns(pl.col("region").replace("east", "overseas"))  # Unseen.
    for prefix, loans in (("", make_loans(300, seed=0)), ("new_", new_loans)):
        loans.write_csv(data_directory / f"{prefix}loans.csv")
        loans.with_columns(
            pl.col("income").fill_null(-999), pl.col("region").fill_null("withheld")
        ).write_csv(
            data_directory / f"{prefix}loans_european.csv",
            separator=";",
            decimal_comma=True,
            date_format="%d.%m.%Y",
        )
    write_bytes(data_directory / "transactions.csv.gz", make_transactions(1500, seed=0).write_csv().encode())
    make_transactions(40, seed=1).write_csv(data_directory / "new_transactions.csv")


def record_model(name, rows_file, fit_arguments, output_directory):
    """Store the model file ``name.json`` and what each command returns for it on ``rows_file``."""
    model_file = f"{name}.json"
    outputs = interface.collect_model_outputs(model_file, rows_file)
    write_bytes(output_directory / "models" / model_file, Path(model_file).read_bytes())
    write_json(
        output_directory / "models" / f"{name}.outputs.json.gz",
        {"fit_arguments": fit_arguments, "rows_file": rows_file, "outputs": outputs},
    )


def record_models(output_directory):
    for name, options in FIT_ARGUMENTS.items():
        arguments = options.split()
        run_command("fit", *arguments, "--out", f"{name}.json")
        record_model(name, f"new_{arguments[0]}", arguments, output_directory)


def record_study(output_directory):
    arguments = ["transactions.csv.gz", *STUDY_OPTIONS.split()]
    run_command("fraud", *arguments, "--out", "study")
    write_json(output_directory / "study/arguments.json", arguments)
    write_bytes(output_directory / "study/metrics.json", Path("study/metrics.json").read_bytes())
    write_bytes(output_directory / "study/scores.csv.gz", Path("study/scores.csv").read_bytes())
    shutil.copy("study/model.json", "study.json")
    record_model("study", "new_transactions.csv", None, output_directory)


def populate_store(store):
    """Use every feature of the service that writes to ``store``. Return the ids of varied decisions."""
    payments = make_transactions(STORED_DECISION_COUNT, seed=2)
    payments = payments.with_columns(id=pl.format("p{}", "synthetic_id")).drop("synthetic_id")
    # Retraining tests only on rows later than those of the study.
    payments = payments.with_columns(pl.col("time").dt.offset_by("60d"))
    is_fraud = dict(zip(payments["id"], (payments["fraud"] == 1).to_list(), strict=True))
    records = json.loads(payments.drop("fraud").write_json())
    transactions = [{"id": record.pop("id"), "features": record} for record in records]
    labeled_count = len(transactions) - 100  # The rest are scored last, and stay in the review queues.

    stump_options = "--target fraud --ignore time --algorithm cart --max-depth 1 --no-score --out stump.json"
    run_command("fit", "transactions.csv.gz", *stump_options.split())
    with start_server("stump.json", "--store", store) as client:
        client.post("/v1/score/batch", json={"transactions": transactions[:50]}).raise_for_status()

    with start_server("study/model.json", "--store", store) as client:

        def send_request(method, path, **body):
            return client.request(method, path, json=body).raise_for_status().json()

        send_request("PATCH", "/v1/settings?by=ana", audit_rate=0.2, window_days=14, precision_floor=0.1)
        for start in range(50, labeled_count, 50):
            send_request("POST", "/v1/score/batch", transactions=transactions[start : start + 50])
        reviewed_ids = []
        for queue, reviewer in (("alert", "ana"), ("audit", "陈明")):
            for _ in range(6):
                decision_id = send_request("POST", f"/v1/reviews/next?by={reviewer}", queue=queue)["case"][
                    "id"
                ]
                verdict = {"positive": is_fraud[decision_id], "note": f"Called the holder of {decision_id}."}
                send_request("POST", f"/v1/decisions/{decision_id}/verdict?by={reviewer}", **verdict)
                reviewed_ids.append(decision_id)
        ids_with_outcome = sorted(set(list(is_fraud)[:labeled_count]) - set(reviewed_ids[::2]))
        outcomes = [
            {"id": decision_id, "positive": is_fraud[decision_id]} for decision_id in ids_with_outcome
        ]
        send_request("POST", "/v1/outcomes", outcomes=outcomes)
        send_request("PUT", "/v1/threshold?by=ana&why=Too many alerts", threshold=0.35)
        run_command("retrain", "--store", store, "--no-promote")
        send_request("POST", "/v1/models/3/promote?by=ben")
        send_request("POST", "/v1/score", id="scored-by-version-3", features=transactions[0]["features"])
        send_request("POST", "/v1/rollback?by=ben")
        send_request("PUT", "/v1/threshold?by=ben&why=Year end", threshold=0.25)
        send_request("POST", "/v1/score/batch", transactions=transactions[labeled_count:])
        send_request("PATCH", "/v1/settings?by=ben", outcome_days=30, recall_floor=0.4)
        send_request("POST", "/v1/reviews/next?by=ben", queue="audit")  # Claimed, and left without a verdict.

    set_clock = f"import time; time.time = lambda: {SCHEDULE_TIME}; from glasstree.cli import main; main()"
    schedule_options = "--schedule monthly --data transactions.csv.gz --days 90 --no-promote --missing NA"
    subprocess.run(
        [sys.executable, "-c", set_clock, "retrain", "--store", store, *schedule_options.split()], check=True
    )
    return [*list(is_fraud)[::25], *reviewed_ids, "scored-by-version-3"]


def replace_stored_paths(connection):
    """Replace the working directory, which the retraining schedule stores as part of an absolute path."""
    for table, column in (("settings", "document"), ("changes", "moves")):
        replacement = f"replace({column}, '{Path.cwd()}', '{STORED_WORKING_DIRECTORY}')"
        connection.execute(f"UPDATE {table} SET {column} = {replacement}")
    connection.commit()


def record_responses(store, decision_ids, path):
    """Store the responses that depend only on the contents of ``store``, and the monitor's."""
    routes = [
        "/v1/settings",
        "/v1/changes",
        "/v1/models",
        "/v1/retrainings",
        "/v1/reviews?queue=alert&limit=1000",
        "/v1/reviews?queue=alert&limit=1000&order=loss",
        "/v1/reviews?queue=audit&limit=1000",
        *(f"/v1/decisions/{decision_id}" for decision_id in decision_ids),
    ]
    with start_server("--store", store) as client:

        def get(route):
            return client.get(route).raise_for_status()

        responses = {
            "contents": {route: get(route).json() for route in routes},
            "model_files": {version: get(f"/v1/models/{version}").json() for version in (1, 2, 3)},
            "monitor": get("/v1/monitor?days=2").json(),
            "prometheus": get("/metrics").text,
        }
        write_json(path, responses)
        return get("/openapi.json").json()


def record_sqlite_store(output_directory):
    decision_ids = populate_store("store.db")
    with closing(sqlite3.connect("store.db")) as connection:
        replace_stored_paths(connection)
        connection.execute("VACUUM")  # Removes the replaced paths from free pages.
    openapi = record_responses("store.db", decision_ids, output_directory / "store/sqlite.responses.json.gz")
    write_json(output_directory / "openapi.json.gz", openapi)
    write_bytes(output_directory / "store/sqlite.db.gz", Path("store.db").read_bytes())


def record_postgresql_store(url, output_directory):
    decision_ids = populate_store(url)
    with psycopg.connect(url) as connection:
        replace_stored_paths(connection)
    record_responses(url, decision_ids, output_directory / "store/postgresql.responses.json.gz")
    command = ["pg_dump", "--no-owner", "--no-privileges", "--column-inserts", "--rows-per-insert=500", url]
    lines = subprocess.run(command, check=True, capture_output=True).stdout.splitlines(keepends=True)
    # Without psql's meta-commands, any driver can run the dump.
    sql = b"".join(line for line in lines if not line.startswith((b"\\restrict", b"\\unrestrict")))
    write_bytes(output_directory / "store/postgresql.sql.gz", sql)


def record_commands(output_directory):
    commands = {name: interface.describe_flags(name) for name in interface.list_commands()}
    write_json(output_directory / "commands.json", {"": interface.describe_flags(), **commands})


def record_python_api(output_directory):
    names = {}
    for qualified_name in [*(f"glasstree.{name}" for name in glasstree.__all__), *FUNCTIONS_IN_SUBMODULES]:
        function = interface.import_name(qualified_name)
        name = qualified_name.rpartition(".")[2]
        has_signature = name not in NAMES_WITH_UNDOCUMENTED_CONSTRUCTORS
        parameters = interface.describe_parameters(function) if has_signature else {}
        for parameter in UNDOCUMENTED_PARAMETERS.get(name, ()):
            del parameters[parameter]
        names[qualified_name] = parameters

    objects = {}
    for name, instance in interface.build_documented_objects().items():
        if name in DOCUMENTED_ATTRIBUTES:
            attributes = DOCUMENTED_ATTRIBUTES[name].split()
        else:
            public_attributes = {attribute for attribute in dir(instance) if not attribute.startswith("_")}
            attributes = sorted(public_attributes - SCIKIT_LEARN_PLUMBING)
        objects[name] = {
            attribute: interface.describe_attribute(instance, attribute) for attribute in attributes
        }
    save_parameters = objects["fraud_study"]["save"]  # The docs pass the path by position, and never name it.
    save_parameters["output_directory"] = save_parameters.pop("folder")
    write_json(output_directory / "python_api.json", {"names": names, "objects": objects})


def record_documentation_examples(checkout, output_directory):
    examples = {}
    for path in [*sorted(checkout.glob("README*.md")), *sorted(checkout.glob("docs/*.md"))]:
        blocks = [
            {"language": token.info, "line_number": token.map[0] + 2, "source": token.content}
            for token in MarkdownIt().parse(path.read_text(encoding="utf-8"))
            if token.type == "fence" and token.info in ("python", "sh", "console")
        ]
        if blocks:
            examples[path.name] = blocks
    write_json(output_directory / "documentation_examples.json", examples)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path, help="A directory that does not exist yet.")
    parser.add_argument("postgres_url", help="The URL of an empty PostgreSQL database.")
    arguments = parser.parse_args()
    output_directory = arguments.output_directory.resolve()
    os.environ["LOGNAME"] = "operator"  # The store's log records the login name.

    write_input_tables(output_directory / "data")
    with tempfile.TemporaryDirectory() as working_directory, chdir(working_directory):
        shutil.copytree(output_directory / "data", ".", dirs_exist_ok=True)
        record_commands(output_directory)
        record_python_api(output_directory)
        record_documentation_examples(SOURCE_DIRECTORY.parent, output_directory)
        record_models(output_directory)
        record_study(output_directory)
        record_sqlite_store(output_directory)
        record_postgresql_store(arguments.postgres_url, output_directory)


if __name__ == "__main__":
    main()
