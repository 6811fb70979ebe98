"""Every Python and shell example of a release's README and manual still runs unchanged."""

import shutil
from pathlib import Path

import polars as pl
import pytest

import glasstree
from tests.example_runner import create_example_runner
from tests.released.golden_files import RELEASE_DIRECTORIES, read_bytes, read_json

PAGES = [
    pytest.param(directory, page_name, blocks, id=f"{directory.name}-{page_name}")
    for directory in RELEASE_DIRECTORIES
    for page_name, blocks in read_json(directory / "documentation_examples.json").items()
]


def create_placeholder_files(release_directory):
    """Create the files that the examples leave to the reader, under the names that they use."""
    Path("FOLDER").mkdir()
    pl.read_csv("credit_g.csv").write_parquet("FOLDER/part.parquet")

    transactions = glasstree.synthetic_transactions(3000)
    transactions.select(
        "channel", "new_device", Time=pl.col("time").dt.epoch("s"), Amount="amount", Class="fraud"
    ).write_csv("creditcard.csv")
    outcomes = transactions.select("fraud", payment_id="synthetic_id")
    outcomes.write_csv("OUTCOMES")
    outcomes.filter(fraud=1).write_csv("CHARGEBACKS")

    Path("PATH_OR_URL").write_bytes(read_bytes(release_directory / "store/sqlite.db.gz"))
    shutil.copy(release_directory / "data/transactions.csv.gz", "TABLE")


@pytest.mark.parametrize(("release_directory", "page_name", "blocks"), PAGES)
def test_released_page_examples_run(release_directory, page_name, blocks, tmp_path, request):
    with create_example_runner(tmp_path, lambda: request.getfixturevalue("postgres_url")) as runner:
        create_placeholder_files(release_directory)
        for block in blocks:
            filename = f"<{page_name} of {release_directory.name}>"
            runner.run_block(block["language"], block["source"], filename, block["line_number"])
