"""The examples in the README and the docs run, and print what the pages show.

`python3 dev.py docs` rewrites the shown output.
"""

import re
import runpy
import subprocess
import sys

import click
import pytest

from hlokit.cli.main import main as hlo
from support import doc_examples
from support.doc_examples import ROOT, SKIPPED

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
WITH_EXAMPLES = [
    page for page in PAGES if re.search("```(python|pycon|console)", page.read_text("utf-8"))
]


def run_page(page, *flags):
    # -P keeps the script's folder off the path, where support's files would hide other modules.
    command = [sys.executable, "-P", doc_examples.__file__, *flags, page]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_examples(page):
    done = run_page(page)
    if done.returncode == SKIPPED:
        pytest.skip(done.stdout)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("block", "complaint"),
    [
        ("python\nimport hlokit\nhlokit.missing", "AttributeError"),
        ("pycon\n>>> 1 + 1\n3", "-3\n+2"),
        ("pycon\n>>> 1 / 8\n0.1251", "-0.1251\n+0.125"),
        ("console\n$ hlo verify examples/digit_sorter.hlo\nfine", "+examples/digit_sorter.hlo: ok"),
        ("console\n$ hlo verify missing.hlo", "exited with 1"),
        ("console fails\n$ hlo verify examples/digit_sorter.hlo", "exited with 0"),
        ("console fails bug\n$ hlo verify examples/digit_sorter.hlo", "exited with 0"),
        ("console skip\n$ hlo", "unknown marks"),
    ],
)
def test_a_wrong_example_fails(block, complaint, tmp_path):
    (tmp_path / "page.md").write_text(f"```{block}\n```\n")
    done = run_page(tmp_path / "page.md")
    assert done.returncode == 1
    assert complaint in done.stderr


def test_update_rewrites_the_output(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```pycon\n>>> print('a\\nb')\n```\nText\n```console\n$ echo c\nd\ne\n```\n")
    assert run_page(page, "--update").returncode == 0
    assert page.read_text() == (
        "```pycon\n>>> print('a\\nb')\na\nb\n```\nText\n```console\n$ echo c\nc\n```\n"
    )


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = re.sub(r"(?s)```.*?```|`.*?`", "", page.read_text("utf-8"))
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_api_reference():
    text, undocumented = runpy.run_path(ROOT / "docs" / "update.py")["reference"]()
    assert not undocumented
    assert text == (ROOT / "docs" / "api.md").read_text("utf-8"), "run python3 dev.py docs"


def test_the_api_reference_starts_with_what_most_people_need():
    update = runpy.run_path(ROOT / "docs" / "update.py")
    titles = re.findall(r"^### (.*)", update["reference"]()[0], re.M)
    assert tuple(titles[:10]) == update["FIRST"]
    assert titles.index("hlokit.tables.inline_mlir") < titles.index("hlokit.Alias")


def test_the_readme_leads_to_every_page_and_command():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name}" not in readme] == []
    commands = hlo.list_commands(click.Context(hlo))
    assert commands
    assert [name for name in commands if f"hlo {name}" not in readme] == []
