"""Seeded untidy tables, whose every cell is known in each of the forms that users pass it in."""

import csv
import random
from datetime import UTC, date, datetime, timedelta, timezone
from typing import NamedTuple

import numpy as np
import pandas as pd

import glasstree
from tests.random_models import compute_reference_values

ROW_COUNT = 240
GRADES = ["D", "B", "A", "C"]  # In their declared order, which is not alphabetical.
SPELLINGS = {
    "Gift cards": ["gift cards", " Gift cards", "GIFT  CARDS"],
    "Online": ["ONLINE", "Online "],
    "门店 10%": ["门店  10%"],
}
DATE_FORMATS = {"dmy": "%d/%m/%y", "mdy": "%m.%d.%Y", "ymd": "%y/%m/%d"}
SQL_TYPES = {
    "balance": "BIGINT",
    "price": "NUMERIC(10, 2)",
    "rate": "REAL",
    "channel": "TEXT",
    "grade": "CHAR(3)",
    "opened": "DATE",
    "seen": "TIMESTAMP",
    "member": "BOOLEAN",
    "flag": "BOOLEAN",
    "wait": "INTERVAL",
}


class Cell(NamedTuple):
    meaning: object  # What the model should see: None, a level, a float or a datetime in UTC.
    text: str  # As the file has it.
    value: object  # As a typed source has it, with its missing-value code or its other spelling.


class Case(NamedTuple):
    """The arguments of ``make_case``."""

    seed: int
    algorithm: str
    decimal: str
    date_order: str
    has_zone: bool
    source: str  # "file", or "frame" with float32 and duration columns.


CASES = [
    Case(0, "cart", ",", "dmy", has_zone=True, source="file"),
    Case(1, "c45", ".", "ymd", has_zone=False, source="file"),
    Case(2, "cart", ".", "mdy", has_zone=False, source="frame"),
    Case(3, "c45", ",", "mdy", has_zone=True, source="frame"),
]


class UntidyTable(NamedTuple):
    case: Case
    model: glasstree.Model
    path: object
    rows: list[dict[str, Cell]]
    expected: np.ndarray  # The probabilities, from the reference implementation and the cells' meanings.

    def list_records(self, form):
        return select_form(self.rows, form)


def select_form(rows, form):
    return [{name: getattr(cell, form) for name, cell in row.items()} for row in rows]


def make_row(rng, case):
    balance = rng.choice([-999, 250, 750, 1500, 4500, 12_250])
    balance_text = f"{balance:,}".replace(",", ".") if case.decimal == "," else str(balance)
    price = rng.choice([0, 9.95, 19.9, 120.05, 250.5])
    rate = rng.choice([0.1, 0.2, 0.3, 0.6, 0.7, 1.1])  # As float32, most are slightly more.
    channel = rng.choice(list(SPELLINGS))
    spelling = channel if rng.random() < 0.7 else rng.choice(SPELLINGS[channel])
    grade = rng.choice(GRADES)
    opened = date(rng.randint(2010, 2012), rng.randint(1, 12), rng.randint(1, 12))  # Valid in any order.
    seen = datetime(2024, 6, 1) + timedelta(minutes=rng.randrange(3000))
    zone = timezone(timedelta(hours=rng.choice([8, -5])))
    written_time = seen.replace(tzinfo=UTC).astimezone(zone) if case.has_zone else seen
    member, flag = rng.random() < 0.5, rng.randint(0, 1)
    wait = timedelta(seconds=rng.randrange(60, 20_000))
    row = {
        "balance": Cell(None if balance == -999 else float(balance), balance_text, balance),
        "price": Cell(price or None, f"{price:.2f}".replace(".", case.decimal), float(price)),
        "rate": Cell(rate, str(rate).replace(".", case.decimal), rate),
        "channel": Cell(channel, spelling, spelling),
        "grade": Cell(grade, grade, grade),
        "opened": Cell(
            datetime(*opened.timetuple()[:3]), opened.strftime(DATE_FORMATS[case.date_order]), opened
        ),
        "seen": Cell(seen, written_time.isoformat(), written_time),
        "member": Cell(member, str(member).lower(), member),
        "flag": Cell(float(flag), str(flag), flag),
        "wait": Cell(wait.total_seconds(), str(wait).zfill(8), wait),
    }
    return {name: Cell(None, "", None) if rng.random() < 0.04 else cell for name, cell in row.items()}


def choose_label(rng, row):
    """Return a noisy label that depends on every column, so that the tree splits on all of them."""
    meanings = {name: cell.meaning for name, cell in row.items()}
    votes = [
        meanings["balance"] is None or meanings["balance"] > 2000,
        meanings["price"] is None or meanings["price"] > 200,
        (meanings["rate"] or 0) > 0.3,
        meanings["channel"] == "Gift cards",
        meanings["grade"] in GRADES[:2],
        (meanings["opened"] or datetime.min) > datetime(2011, 6, 6),
        (meanings["seen"] or datetime.min) > datetime(2024, 6, 2),
        bool(meanings["member"]),
        bool(meanings["flag"]),
        (meanings["wait"] or 0) > 9000,
    ]
    return "bad" if sum(votes) + rng.random() > 5.5 else "good"


def build_pandas_frame(records, has_zone):
    frame = pd.DataFrame(records).astype({"rate": "float32", "member": "boolean"})
    frame["opened"] = pd.to_datetime(frame["opened"])
    frame["seen"] = pd.to_datetime(frame["seen"], utc=has_zone)
    return frame


def make_untidy_table(case, directory):
    rng = random.Random(case.seed)
    rows = [make_row(rng, case) for _ in range(ROW_COUNT)]
    labels = [choose_label(rng, row) for row in rows]
    path = directory / f"untidy{case.seed}.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        texts = (
            [*(cell.text for cell in row.values()), label] for row, label in zip(rows, labels, strict=True)
        )
        csv.writer(file, delimiter=";").writerows([[*SQL_TYPES, "label"], *texts])

    options = {"missing": ["-999"], "column_missing": {"price": [0]}, "ordered_features": {"grade": GRADES}}
    if case.source == "file":
        data = path
        options |= {"date_order": case.date_order}
    else:
        data = build_pandas_frame(select_form(rows, "value"), case.has_zone).assign(label=labels)
    if case.algorithm == "c45":
        options |= {"pruning": None}
    model = glasstree.train_model(data, "label", algorithm=case.algorithm, no_score=True, **options).model

    used_features = [model.schema.features[index] for index in set(model.tree.conditions.feature.tolist())]
    assert {model.schema.inputs[feature.input_index].name for feature in used_features} == set(SQL_TYPES)
    member_levels = next(column.levels for column in model.schema.inputs if column.name == "member")
    level_by_boolean = {str(level).lower() == "true": level for level in member_levels}
    meanings = [
        record | {"member": level_by_boolean.get(record["member"])} for record in select_form(rows, "meaning")
    ]
    expected = np.array([compute_reference_values(model, record) for record in meanings])
    return UntidyTable(case, model, path, rows, expected)


def score_in_database(database, table):
    """Return the probabilities that the exported query gives on columns of ``SQL_TYPES``."""

    def format_value(value):
        if isinstance(value, datetime) and value.tzinfo and database.dialect == "mysql":
            return str(value.astimezone(UTC).replace(tzinfo=None))  # MariaDB's literals have no offset.
        if isinstance(value, timedelta):
            return str(value).zfill(8)
        return None if value is None else str(int(value) if isinstance(value, bool) else value)

    if database.dialect == "mysql":
        database.execute("SET time_zone = '+00:00'")
    types = SQL_TYPES | ({"seen": "TIMESTAMPTZ"} if table.case.has_zone else {})
    database.load_table(
        types, [list(map(format_value, record.values())) for record in table.list_records("value")]
    )
    if database.dialect != "sqlite":  # The session's zone must have no effect.
        statements = {"mysql": "SET time_zone = '+09:00'", "spark": "SET TIME ZONE 'Asia/Tokyo'"}
        database.execute(statements.get(database.dialect, "SET TimeZone = 'Asia/Tokyo'"))
    return database.score_table(table.model).probabilities
