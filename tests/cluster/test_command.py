"""The command ``glasstree fit --cluster``."""

import os
import socket
import subprocess
import sys
from contextlib import nullcontext
from decimal import Decimal
from pathlib import Path
from unittest.mock import patch

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import LocalCluster
from numpy.testing import assert_allclose

import glasstree
from glasstree import CARTClassifier, CARTRegressor
from glasstree.cluster import client as cluster_client
from glasstree.cluster import schema_inference
from glasstree.cluster.histograms import BinnedDataset
from glasstree.errors import InputError
from glasstree.evaluate.predictions import predict_labeled_rows
from glasstree.formatting import UNDEFINED
from tests.cluster.helpers import LOOPBACK_OPTIONS, make_payments

X, TARGETS = make_payments()
TABLE = X.assign(label=TARGETS.label, id=[f"t{index}" for index in range(len(X))])


def build_fit_command(path="payments", address="local"):
    return f"fit {path} --target label --algorithm cart --max-depth 4 --cluster {address}"


FIT_COMMAND = build_fit_command()


def write_parquet_directory(table, directory):
    """Write three files, one of them empty, with a pandas index column and Spark's _SUCCESS marker."""
    directory.mkdir(exist_ok=True)
    table = table.set_axis(np.random.default_rng(0).permutation(len(table)))
    for index, partition in enumerate([table.iloc[:1000], table.iloc[:0], table.iloc[1000:]]):
        partition.to_parquet(directory / f"part-{index}.parquet")
    (directory / "_SUCCESS").touch()


@pytest.fixture(autouse=True)
def payments_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    directory = tmp_path / "payments"
    write_parquet_directory(TABLE, directory)
    return directory


@pytest.fixture
def mock_cluster_connection(monkeypatch):
    """Make ``--cluster`` run in this process, without starting a cluster."""
    monkeypatch.setattr(cluster_client, "connect_to_cluster", lambda *_: nullcontext())


without_cluster = pytest.mark.usefixtures("mock_cluster_connection")


def test_fit_on_local_cluster_matches_fit_on_single_file(run_cli, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(glasstree.__file__).parents[1]))
    TABLE.to_parquet("single.parquet")
    run_cli("fit single.parquet --target label --algorithm cart --max-depth 4 --no-score --out single.json")
    arguments = f"{FIT_COMMAND} --n-jobs 2 --out model.json".split()

    process = subprocess.run(
        [sys.executable, "-m", "glasstree", *arguments], capture_output=True, text=True, timeout=280
    )

    assert process.returncode == 0, process.stderr
    assert "Traceback" not in process.stderr
    assert "Left out 'id'" in process.stderr
    assert "Held-out rows: 750." in process.stdout
    actual = glasstree.load("model.json")
    expected = glasstree.load("single.json")
    assert actual.schema == expected.schema
    assert_allclose(actual.predict_proba(X), expected.predict_proba(X), rtol=1e-9)


def test_fit_connects_to_running_scheduler_by_address(run_cli, client):
    address = client.scheduler.address

    result = run_cli(f"fit payments --target LABEL --max-depth 4 --curve --no-score --cluster {address}")

    assert "amount" in result.stdout
    assert "selected" in result.stdout
    assert "nan" not in result.stdout
    assert UNDEFINED not in result.stdout


@without_cluster
@pytest.mark.parametrize(("estimator_class", "target"), [(CARTClassifier, "label"), (CARTRegressor, "loss")])
def test_fit_with_time_column_reports_metrics_of_latest_rows(
    run_cli, payments_directory, estimator_class, target
):
    y = TARGETS[target]
    weights = TARGETS.weight
    write_parquet_directory(X.assign(y=y, w=weights), payments_directory)
    features = X.drop(columns="when")
    test_start = 2250
    reference = estimator_class(max_depth=5, binning="quantile")
    reference.fit(features[:test_start], y[:test_start], weights[:test_start])
    predictions = predict_labeled_rows(reference.model_, features[test_start:], y[test_start:])
    expected_report = str(predictions.build_report(weights[test_start:].to_numpy(), "held_out"))

    result = run_cli(
        "fit payments --target y --weights w --time when --algorithm cart --max-depth 5 --binning quantile",
        "--cluster=local",
    )

    assert expected_report.partition("Rows whose true")[0] in result.stdout


@without_cluster
def test_fit_drops_and_reports_unlabeled_rows_and_high_cardinality_columns(
    run_cli, payments_directory, monkeypatch
):
    monkeypatch.setattr(schema_inference, "MAX_LEVELS", 200)
    write_parquet_directory(TABLE.assign(label=TARGETS.grade.where(X.index >= 1010)), payments_directory)

    result = run_cli(f"{FIT_COMMAND} --no-score --ignore id --categories items --out model.json")

    assert "Left out 1,010 rows without a target" in result.stderr
    assert "Left out 'shop'" in result.stderr
    model = glasstree.load("model.json")
    assert model.tree.row_count[0] == 1990
    assert model.classes == (0, 1, 2, 3, 4, 5)
    levels_by_name = {column.name: column.levels for column in model.schema.inputs}
    assert levels_by_name["items"] == (1, 2, 3, 4, 5)
    run_cli(f"{FIT_COMMAND} --use shop", error="--use 'shop'")


@without_cluster
def test_fit_reads_date_decimal_nullable_and_hive_partition_columns(run_cli):
    table = pd.DataFrame(
        {
            "day": X.when.dt.date,
            "price": [Decimal(int(item_count)) / 4 for item_count in X["items"]],
            "flag": X.abroad.astype(object).where(X.index < 2900, None),
            "count": X["items"].astype("Int64").where(X.index < 2900),
            "tier": X.tier.astype(str),
            "label": TARGETS.label,
        }
    )
    table.to_parquet("hive", partition_cols="tier")

    run_cli(f"{build_fit_command('hive')} --no-score --out model.json")

    inputs = glasstree.load("model.json").schema.inputs
    assert {column.name: column.levels or column.kind for column in inputs} == {
        "day": "time",
        "price": "number",
        "flag": (False, True),
        "count": "number",
        "tier": ("high", "low"),
    }


@without_cluster
@pytest.mark.parametrize(
    ("command", "expected_error"),
    [
        ("fit payments --target label", "add --cluster local"),
        ("fit payments --target label --cluster local --algorithm c45", "C4.5 is not supported on a cluster"),
        ("fit payments --target label --cluster local --rule one_se", "one_se"),
        (f"{FIT_COMMAND} --gaps surrogate", "surrogate"),
        (f"{FIT_COMMAND} --grid ccp-alpha=0,1", "--grid cannot be combined with --cluster"),
        (f"{FIT_COMMAND} --sheet 2", "--sheet cannot be combined with --cluster"),
        (f"{FIT_COMMAND} --weights amont", "Did you mean 'amount'"),
        (f"{FIT_COMMAND} --weights amount", "In partition 0: The weight of row"),
        (build_fit_command("absent"), "There is no directory or file absent"),
    ],
)
def test_fit_names_invalid_argument(run_cli, command, expected_error):
    run_cli(command, error=expected_error)


@without_cluster
def test_fit_names_unreadable_or_inconsistent_file(run_cli, payments_directory, tmp_path):
    (tmp_path / "empty").mkdir()
    run_cli(build_fit_command("empty"), error="Parquet")

    extra_file = payments_directory / "part-3.parquet"
    TABLE.drop(columns="risk").to_parquet(extra_file)
    run_cli(FIT_COMMAND, error="part-3.parquet is missing 'risk'")

    TABLE.assign(late=1).to_parquet(extra_file)
    run_cli(FIT_COMMAND, error="part-0.parquet is missing 'late'")

    extra_file.write_text("amount,label\n1,ok\n")
    run_cli(FIT_COMMAND, error="Cannot read payments as Parquet")


@without_cluster
def test_fit_reads_every_parquet_file_despite_extension_or_stale_metadata(run_cli, tmp_path):
    table = TABLE[["risk", "label"]]
    directory = tmp_path / "appended"
    dd.from_pandas(table, npartitions=2).to_parquet(directory, write_metadata_file=True)
    for name in ("late.parquet", "000000_0", "UPPER.PARQUET"):
        table.to_parquet(directory / name)
    (directory / "README.txt").write_text("Card payments.")

    run_cli(f"{build_fit_command('appended')} --no-score --out model.json")

    assert glasstree.load("model.json").tree.row_count[0] == 4 * len(table)


@without_cluster
@pytest.mark.parametrize("value", [[1, 2], {"a": 1}, b"raw"], ids=str)
def test_fit_rejects_nested_or_binary_column_unless_ignored(run_cli, value):
    TABLE[["risk", "label"]].assign(extra=[value] * len(TABLE)).to_parquet("nested.parquet")
    command = f"{build_fit_command('nested.parquet')} --no-score"

    run_cli(command, error="Column 'extra' has the type")
    assert "risk" in run_cli(f"{command} --ignore extra").stdout


@pytest.mark.parametrize("is_listening", [False, True])
def test_fit_fails_when_scheduler_does_not_respond(run_cli, monkeypatch, is_listening):
    monkeypatch.setattr(cluster_client, "CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as unresponsive_socket:
        unresponsive_socket.bind(("127.0.0.1", 0))
        if is_listening:
            unresponsive_socket.listen()
        address = f"tcp://127.0.0.1:{unresponsive_socket.getsockname()[1]}"

        run_cli(build_fit_command(address=address), error=f"No Dask scheduler responded at {address}")


def test_fit_fails_when_scheduler_has_no_worker(run_cli, monkeypatch):
    monkeypatch.setattr(cluster_client, "WORKER_TIMEOUT_SECONDS", 0.2)
    with LocalCluster(n_workers=0, **LOOPBACK_OPTIONS) as cluster:
        run_cli(build_fit_command(address=cluster.scheduler_address), error="No worker connected")


def test_fit_fails_when_scheduler_is_lost_during_growth(run_cli):
    with (
        dask.config.set(scheduler=None),
        LocalCluster(n_workers=1, threads_per_worker=1, **LOOPBACK_OPTIONS) as cluster,
    ):
        address = cluster.scheduler_address
        build_histograms = BinnedDataset.build_histograms

        def close_cluster_and_build_histograms(self, request):
            cluster.close()
            return build_histograms(self, request)

        with (
            patch.object(BinnedDataset, "build_histograms", close_cluster_and_build_histograms),
            dask.config.set({"distributed.comm.timeouts.connect": "3s"}),
        ):
            run_cli(build_fit_command(address=address), error=f"the scheduler at {address} was lost")


def test_connect_to_cluster_raises_when_task_kills_its_worker():
    with (
        dask.config.set({"scheduler": None, "distributed.scheduler.allowed-failures": 0}),
        pytest.raises(InputError, match="Workers repeatedly died"),
        cluster_client.connect_to_cluster("local", worker_count=1),
    ):
        dask.delayed(os._exit)(1).compute()


def test_fit_prints_install_command_when_extra_is_missing(run_cli, monkeypatch):
    for module_name in [
        name for name in sys.modules if name.startswith(("glasstree.cluster", "glasstree.training.cluster"))
    ]:
        monkeypatch.delitem(sys.modules, module_name)
    monkeypatch.setitem(sys.modules, "distributed", None)

    run_cli(FIT_COMMAND, error='pip install ".[dask]"')
