"""The examples in the README, docs/ and examples/ run as printed, and the pages' links resolve.

tests/example_runner.py defines what a page's code blocks may contain.
"""

import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.example_runner import COMMAND_TIMEOUT_SECONDS, create_example_runner, split_commands

REPOSITORY_ROOT = Path(__file__).parents[1]
PAGES = [*sorted(REPOSITORY_ROOT.glob("README*.md")), *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]
SCRIPTS = sorted(REPOSITORY_ROOT.glob("examples/*.py"))


@pytest.fixture
def runner(tmp_path, request):
    shutil.copytree(REPOSITORY_ROOT / "examples", tmp_path / "examples")
    with create_example_runner(tmp_path, lambda: request.getfixturevalue("postgres_url")) as example_runner:
        yield example_runner


def parse_markdown(path):
    return MarkdownIt("js-default").parse(path.read_text(encoding="utf-8"))


def list_anchors(path):
    """Return the anchor that GitHub gives each heading. A repeated heading gets a numeric suffix."""
    tokens = parse_markdown(path)
    anchors = []
    slug_counts = Counter()
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            heading = "".join(child.content for child in tokens[index + 1].children)
            slug = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
            anchors.append(f"{slug}-{slug_counts[slug]}" if slug_counts[slug] else slug)
            slug_counts[slug] += 1
    return anchors


def find_broken_links(path):
    """Return the relative links and images of the page whose file or anchor does not exist."""
    broken_links = []
    for token in parse_markdown(path):
        for child in token.children or ():
            link = child.attrs.get("href") or child.attrs.get("src")
            if not link or (url := urlsplit(link)).scheme:
                continue
            target = path.parent / unquote(url.path) if url.path else path
            if not target.exists() or (url.fragment and unquote(url.fragment) not in list_anchors(target)):
                broken_links.append(link)
    return broken_links


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_page_examples_run(path, runner):
    for token in parse_markdown(path):
        if token.type in ("fence", "code_block"):
            first_line_number = token.map[0] + 2
            is_unlabeled_command = not token.info and re.search(r"(?m)^(\$ )?glasstree ", token.content)
            assert not is_unlabeled_command, f"The block at line {first_line_number} needs a language."
            runner.run_block(token.info, token.content, str(path), first_line_number)


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_page_links_resolve(path):
    assert find_broken_links(path) == []


@pytest.mark.usefixtures("runner")
@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_example_script_exits_successfully(script):
    result = subprocess.run(
        [sys.executable, script], capture_output=True, text=True, timeout=COMMAND_TIMEOUT_SECONDS
    )
    assert result.returncode == 0, result.stderr


def test_find_broken_links_reports_missing_files_and_anchors(tmp_path):
    (tmp_path / "other.md").write_text("# C4.5 and `CART`\n\n## Limits\n\n## Limits\n")
    valid_links = ["#top", "other.md", "other.md#c45-and-cart", "other.md#limits-1", "https://example.com/#a"]
    broken_links = ["#bottom", "absent.md", "other.md#limits-2"]
    path = tmp_path / "page.md"
    path.write_text("# Top\n\n" + " ".join(f"[text]({link})" for link in valid_links + broken_links))

    assert find_broken_links(path) == broken_links


def test_split_commands_joins_continued_lines_and_drops_output():
    source = "$ glasstree fit vote.csv \\\n  --target Class  # It's a comment.\nOutput\n$ echo 'a\nb'\n"

    assert split_commands("console", source) == [
        "glasstree fit vote.csv   --target Class  # It's a comment.",
        "echo 'a\nb'",
    ]


def test_run_block_applies_exported_variables_and_redirections(runner):
    runner.run_block("sh", 'make test\nexport NAME="$(echo vote)"\nglasstree --version > $NAME.txt')

    assert Path("vote.txt").read_text().startswith("glasstree ")


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("glasstree fit absent.csv --target y", "exited with 1"),
        ("glasstree fit DATA --target COLUMN", "exited with 1"),
        ("glasstree fit vote.csv --no-such-flag", "exited with 2"),
        ("glasstree show absent.json | head", "Exited with 1"),
        ("glasstree serve absent.json", "serve exited with 1"),
        ("glasstree fit s3://bucket/table --target y", "cannot reach s3://"),
        ("glastree fit vote.csv", "does not know how to run 'glastree'"),
        ("cd data && glasstree fit vote.csv", "line of its own"),
        ("curl localhost:8000/health", "must follow a `glasstree serve`"),
    ],
)
def test_run_block_fails_on_command_that_cannot_run(runner, command, expected_message):
    with pytest.raises(AssertionError, match=expected_message):
        runner.run_block("sh", command)
