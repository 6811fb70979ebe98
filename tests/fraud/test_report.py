"""A study's HTML report, in a browser."""

import re

import polars as pl
import pytest

from glasstree import fraud_study, synthetic_transactions
from tests.pages import PHONE_WIDTH, assert_no_horizontal_scroll, get_cell_texts, open_page

TRANSACTIONS = synthetic_transactions(20_000)
HEADLINE_PATTERN = (
    r"At a threshold of [.\d]+, (.+) alerts catch (.+) of (.+) cases of fraud = 1, "
    r"and (.+) of their (.+) in amount\."
)
SECTION_IDS = [
    "threshold",
    "ranking",
    "calibration",
    "comparisons",
    "rebalancing",
    "tuning",
    "importances",
    "tree",
    "rules",
    "data",
    "reproduce",
]
RULE_CELL_COUNT = 5


@pytest.fixture(scope="module")
def study():
    return fraud_study(TRANSACTIONS, "fraud", amount="amount", review_cost=5, compare_rebalancing=True)


def test_to_html_has_correct_headline_and_every_section(page, study):
    test_rows = TRANSACTIONS[study.scores["row"]]
    alerts = test_rows.filter(study.model.predict(test_rows) == 1)
    positives = test_rows.filter(fraud=1)
    true_positives = alerts.filter(fraud=1)
    expected_numbers = [
        len(alerts),
        len(true_positives),
        len(positives),
        true_positives["amount"].sum(),
        positives["amount"].sum(),
    ]

    open_page(page, study.to_html())

    headline_numbers = re.fullmatch(HEADLINE_PATTERN, page.inner_text(".headline")).groups()
    assert [float(text.replace(",", "")) for text in headline_numbers] == pytest.approx(
        expected_numbers, abs=0.51
    )
    assert page.eval_on_selector_all("section", "sections => sections.map(({id}) => id)") == SECTION_IDS
    assert page.locator("svg").count() == 5
    assert "the rarer class" in page.inner_text("#data")
    rule_cells = get_cell_texts(page, "#rules")
    assert sum(map(int, rule_cells[2::RULE_CELL_COUNT])) == len(alerts)
    assert sum(map(int, rule_cells[3::RULE_CELL_COUNT])) == len(true_positives)
    assert not re.search(r"\b(nan|None)\b", page.inner_text("main"))
    assert_no_horizontal_scroll(page)


def test_to_html_slider_shows_correct_counts_at_every_step(page, study):
    open_page(page, study.to_html())
    last_step = int(page.get_attribute(".threshold-slider input", "max"))

    assert last_step == study.scores["score"].n_unique()
    for step in range(1, last_step + 1):
        page.fill(".threshold-slider input", str(step))
        threshold = float(page.inner_text(".threshold-slider output"))
        alerts = study.scores.filter(pl.col("score") >= threshold)
        # Each table row has a validation cell and a test cell.
        alert_text, true_positive_text = get_cell_texts(page, ".threshold-slider")[1:4:2]
        assert alert_text.split()[0] == f"{len(alerts):,}"
        assert true_positive_text == str(alerts["label"].sum())


def test_to_html_prints_on_few_pages_without_slider(page, study):
    open_page(page, study.to_html())

    page.emulate_media(media="print")

    assert page.locator(".threshold-slider input").is_hidden()
    assert page.locator(".threshold-slider table").is_visible()
    assert 3 <= len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) <= 8


def test_to_html_shows_tree_root_at_phone_width(page, study):
    page.set_viewport_size({"width": PHONE_WIDTH, "height": 800})

    open_page(page, study.to_html())

    root_box = page.locator(".tree-plot [data-node='0']").last.bounding_box()
    assert 0 <= root_box["x"] <= PHONE_WIDTH - root_box["width"]


def test_to_html_escapes_column_names_and_labels(page):
    amount_name = '</script><img src=x> $x$ 湿度 "&' + "w" * 60
    positive_label = "<b>bad</b>"
    data = TRANSACTIONS.rename({"amount": amount_name, "time": "<i>t"}).with_columns(
        pl.format("<u>{}", "merchant"),
        fraud=pl.when(fraud=1).then(pl.lit(positive_label)).otherwise(pl.lit("ok")),
    )

    open_page(page, fraud_study(data, "fraud", amount=amount_name, compare=False).to_html())

    assert amount_name in page.inner_text(".headline")
    assert positive_label in page.inner_text(".headline")
    assert page.locator("img, i, u, script").count() == 1  # The page's own script.
    assert page.locator("#comparisons").count() == 0
    assert_no_horizontal_scroll(page)
