"""``glasstree edit``: its session, its routes, and its page in a browser."""

import os
import re
import subprocess
from contextlib import contextmanager
from unittest.mock import patch

import polars as pl
import pytest
from litestar.testing import TestClient
from playwright.sync_api import expect

import glasstree
from glasstree import InputError, TreeEditor
from glasstree.editor.session import EditingSession
from glasstree.editor.web.app import create_app
from glasstree.model.serialization import serialize_model
from glasstree.service.web.auth import Tokens
from tests.commands import PROGRAM, SOURCE_DIRECTORY, run_command
from tests.editor.loans import make_loans
from tests.pages import PHONE_WIDTH, assert_no_horizontal_scroll

HOSTILE_NAME = "<img src=x onerror=alert(1)>客户最近十二个月办理业务次数最多的营业网点"
TIMEOUT_MILLISECONDS = 90_000
SPLIT = {"action": "split", "revision": 0, "path": "root", "feature": "income", "threshold": "3000"}


@pytest.fixture
def data_path(tmp_path):
    X, y, _ = make_loans(1000, missing_fraction=0.05)
    X.rename({"region": HOSTILE_NAME}).with_columns(y).write_csv(tmp_path / "loans.csv")
    return tmp_path / "loans.csv"


def open_session(data_path, **options):
    return EditingSession(
        TreeEditor.from_file(data_path, "outcome", **options), data_path.with_name("policy.json")
    )


@pytest.fixture
def client(data_path):
    with TestClient(create_app(open_session(data_path), Tokens("full", "scoring"))) as client:
        client.headers["Authorization"] = "Bearer full"
        yield client


@contextmanager
def start_editor(data_path):
    """Yield the URL that ``glasstree edit`` prints, and then kill the process without warning."""
    command = [
        *PROGRAM,
        "edit",
        data_path,
        "--target",
        "outcome",
        "--out",
        data_path.with_name("policy.json"),
    ]
    environment = os.environ | {"PYTHONPATH": str(SOURCE_DIRECTORY), "GLASSTREE_TOKEN": ""}
    command += ["--threshold-step", "income=250", "--monotonic-cst", "income=-1"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"http://127\.0\.0\.1:\S+", process.stdout.readline())[0]
        finally:
            process.kill()


@pytest.mark.parametrize("authorization", ["", "Bearer wrong", "Bearer scoring"])
def test_editor_routes_require_the_token(client, authorization):
    client.headers["Authorization"] = authorization

    responses = [client.get("/api/state"), client.get("/api/node"), client.post("/api/actions", json=SPLIT)]

    assert [response.status_code for response in responses] == [401] * 3
    assert "income" not in client.get("/").text + client.get("/editor.js").text


def test_post_action_rejects_an_edit_from_an_outdated_tab(client):
    assert client.post("/api/actions", json=SPLIT).status_code == 200

    response = client.post("/api/actions", json=SPLIT | {"threshold": "2000"})

    assert response.status_code == 409
    assert ["3000" in edit for edit in client.get("/api/state").json()["edits"]] == [True]


def test_post_action_shows_test_metrics_only_after_saving(client):
    def post_action(revision, action):
        return client.post("/api/actions", json={"action": action, "revision": revision}).json()

    assert client.post("/api/actions", json=SPLIT).json()["metrics"]["headings"] == [
        "",
        "Training",
        "Validation",
    ]
    first = post_action(1, "save")
    assert first["metrics"]["rows"][0] == ["Rows", "599", "200", "201"]  # A duplicate follows its row.
    assert "guided no edit" in first["metricsNote"]
    assert "Test" not in post_action(1, "undo")["metrics"]["headings"]
    assert "may be optimistic" in post_action(2, "save")["metricsNote"]


def test_editing_session_changes_nothing_if_the_journal_cannot_be_written(data_path):
    session = open_session(data_path)

    with (
        patch("os.fsync", side_effect=OSError(28, "No space left")),
        pytest.raises(InputError, match="No space"),
    ):
        session.apply_change(0, lambda editor: editor.split_node("root", "age"))

    assert session.state.editor.edits == ()


def test_editing_session_never_overwrites_the_journal_of_another(data_path):
    first, second = open_session(data_path), open_session(data_path)
    first.apply_change(0, lambda editor: editor.split_node("root", "age"))

    with pytest.raises(InputError, match="Another program changed"):
        second.apply_change(0, lambda editor: editor.split_node("root", "flag"))
    with pytest.raises(InputError, match="holds edits for other rows"):
        open_session(data_path, seed=1)

    assert open_session(data_path).state.editor.edits == first.state.editor.edits


def wait_for_edit_count(page, count):
    expect(page.locator("#edits li")).to_have_count(count, timeout=TIMEOUT_MILLISECONDS)
    expect(page.locator("main")).to_have_attribute("aria-busy", "false", timeout=TIMEOUT_MILLISECONDS)


def press_tab_until(page, selector, key="Tab"):
    for _ in range(80):
        page.keyboard.press(key)
        if page.evaluate("selector => document.activeElement.matches(selector)", selector):
            return
    pytest.fail(f"The keyboard cannot reach {selector}.")


def edit_by_mouse(page):
    page.get_by_role("button", name="Split on flag").click()
    wait_for_edit_count(page, 1)
    page.locator("[data-path='1']").click()
    wait_for_edit_count(page, 1)
    expect(page.locator("#feature")).to_have_value("income")
    box = page.locator("#histogram").bounding_box()
    page.mouse.move(box["x"] + 0.3 * box["width"], box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.5 * box["width"], box["y"] + 50)
    page.mouse.up()
    wait_for_edit_count(page, 2)
    page.get_by_role("button", name="Select rule 3").click()
    wait_for_edit_count(page, 2)
    page.locator("#feature").select_option(HOSTILE_NAME)
    wait_for_edit_count(page, 2)
    for field in page.locator("#categories input").all():
        field.fill("1" if field.get_attribute("aria-label") == "Branch of south" else "2")
    page.locator("#split").click()
    wait_for_edit_count(page, 3)
    page.locator("#prune").click()
    wait_for_edit_count(page, 4)
    page.locator("#undo").click()
    wait_for_edit_count(page, 3)


def edit_by_keyboard(page):
    keyboard = page.keyboard
    press_tab_until(page, "[data-path]")
    for key in ("Home", "ArrowDown", "Enter"):
        keyboard.press(key)
    wait_for_edit_count(page, 3)
    expect(page.locator("#node-title")).to_have_text("Node 1")
    press_tab_until(page, "#threshold")
    keyboard.type("2010\n")
    expect(page.locator("#error")).to_contain_text("multiple of 250", timeout=TIMEOUT_MILLISECONDS)
    keyboard.press("Control+a")
    keyboard.type("2000\n")
    wait_for_edit_count(page, 4)
    press_tab_until(page, "[aria-label='Select rule 4']")
    keyboard.press("Enter")
    wait_for_edit_count(page, 4)
    press_tab_until(page, "#class-label", "Shift+Tab")
    for key in ("g", "Tab", "Enter"):
        keyboard.press(key)
    wait_for_edit_count(page, 5)
    keyboard.press("Control+z")
    wait_for_edit_count(page, 4)
    keyboard.press("Control+Shift+z")
    wait_for_edit_count(page, 5)
    keyboard.press("Control+s")


def test_edit_command_saves_what_the_page_built_and_resumes_after_a_kill(page, data_path):
    with start_editor(data_path) as url:
        page.goto(url, timeout=TIMEOUT_MILLISECONDS)
        wait_for_edit_count(page, 0)
        edit_by_mouse(page)
        page.reload()
        wait_for_edit_count(page, 3)
        edit_by_keyboard(page)
        expect(page.locator("#status")).to_have_text("Saved to policy.json.", timeout=TIMEOUT_MILLISECONDS)
        expect(page.locator("#segments")).to_contain_text("good (overridden)")
        expect(page.locator("#segments")).to_contain_text(HOSTILE_NAME)
        page.set_viewport_size({"width": PHONE_WIDTH, "height": 800})
        assert_no_horizontal_scroll(page)
        legend_box, canvas_box = (page.locator(name).bounding_box() for name in ("#legend", "#canvas"))
        assert legend_box["y"] + legend_box["height"] <= canvas_box["y"] + 1
        script = page.locator("#script").text_content()
        page.locator("#undo").click()
        wait_for_edit_count(page, 4)

    options = {"threshold_steps": {"income": 250}, "monotonic_cst": {"income": -1}}
    expected = TreeEditor.from_file(data_path, "outcome", **options)
    expected.split_node("root", "flag")
    expected.split_node("1", "income", 2000)
    expected.split_node("2", HOSTILE_NAME, categories=["south"])
    expected.set_label("2.2", "good")
    model_path = data_path.with_name("policy.json")
    saved_bytes = model_path.read_bytes()
    assert glasstree.export_text(glasstree.load(model_path)) == glasstree.export_text(expected)
    model_path.unlink()
    exec(script, {})
    assert model_path.read_bytes() == saved_bytes
    resumed = open_session(data_path, **options).state.editor
    assert len(resumed.edits) == 4
    assert serialize_model(resumed.redo()) == saved_bytes


@pytest.mark.parametrize(("target", "label"), [("loss", "1.5"), ("region", "west")])
def test_editor_routes_handle_dates_ordered_levels_and_other_targets(target, label, tmp_path):
    X, _, loss = make_loans(missing_fraction=0.05)
    day = pl.date(2024, pl.col("age") % 12 + 1, 1)
    grade = pl.col("age").mod(3).replace_strict({0: "low", 1: "medium", 2: "high"})
    X.with_columns(loss, day=day, grade=grade).write_csv(tmp_path / "loans.csv")
    orders = {"grade": ["low", "medium", "high"]}
    editor = TreeEditor.from_file(tmp_path / "loans.csv", target, ordered_features=orders)
    session = EditingSession(editor, tmp_path / "policy.json")
    actions = [
        {"action": "split", "path": "root", "feature": "day", "threshold": "2024-06-15"},
        {"action": "split", "path": "1", "feature": "grade", "levelBranches": [1, 1, 2]},
        {"action": "label", "path": "2", "label": label},
        {"action": "save"},
    ]

    with TestClient(create_app(session, Tokens("full", "scoring"))) as client:
        client.headers["Authorization"] = "Bearer full"
        for revision, action in enumerate(actions):
            client.post("/api/actions", json=action | {"revision": revision}).raise_for_status()
        day_form, grade_form = (
            client.get("/api/node", params={"path": path}).json()["feature"] for path in ("root", "1")
        )
        rejected = client.post("/api/actions", json=actions[1] | {"revision": 3, "levelBranches": [1, 2, 1]})

    assert (day_form["thresholdText"], grade_form["levelBranches"]) == ("2024-06-15", [1, 1, 2])
    assert "neighbouring levels" in rejected.json()["error"]
    record = X.row(0, named=True) | {"day": "2024-07-01", "grade": "low", "loss": 0}
    assert str(glasstree.load(tmp_path / "policy.json").predict_one(record)) == label


def test_edit_command_starts_from_the_given_model(data_path):
    X = pl.read_csv(data_path)
    editor = TreeEditor(X.drop("outcome"), X["outcome"])
    editor.split_node("root", "income", 2500)
    model_path, output_path = data_path.with_name("start.json"), data_path.with_name("policy.json")
    glasstree.save(editor.set_label("2", "bad"), model_path)

    def split_and_save(create_application, listener, worker_count):
        with TestClient(create_application()) as client:
            client.headers["Authorization"] = "Bearer full"
            assert client.post("/api/actions", json=SPLIT | {"path": "1", "threshold": "1500"}).is_success
            assert client.post("/api/actions", json={"action": "save", "revision": 1}).is_success

    with (
        patch("glasstree.editor.web.server.run_uvicorn", split_and_save),
        patch.dict(os.environ, GLASSTREE_TOKEN="full"),
    ):
        output = run_command(
            "edit", data_path, "--target", "outcome", "--model", model_path, "--out", output_path
        )

    model = glasstree.load(output_path)
    rules = glasstree.extract_rules(model)
    assert [rule.clauses[0].high for rule in rules] == [1500, 2500, float("inf")]
    assert (rules[2].prediction, rules[2].probability) == ("bad", 1)
    assert sum(rule.rows for rule in rules) == pytest.approx(600, abs=5)  # The training rows only.
    assert [edit.method for edit in model.metadata.edits] == ["split_node", "set_label", "split_node"]
    assert "trained the starting model" in output.stderr
