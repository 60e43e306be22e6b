"""The manual's examples run, its commands exist, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest
import typer

import icucast
from icucast.cli import app

ROOT = Path(__file__).parent.parent
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}


def code(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    lines = "".join(code(page, "(?:sh|bash|shell)")).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("icucast ")]


def anchors(path):
    headings = re.findall(r"^#+ (.+)", path.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in PAGES if code(page, "python")])
def test_python_examples_run(page, tmp_path, monkeypatch):
    icucast.simulate(200, variables=8).write(tmp_path)
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    for block in code(page, "python"):
        exec(compile(block, page, "exec"), names)


def test_the_tutorial_runs_from_top_to_bottom(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("".join(code("tutorial.md", "python")), {})
    for words in commands("tutorial.md"):
        if words[0] != "serve":
            app(words, standalone_mode=False)
            assert Path(words[words.index("--out") + 1]).exists()
    assert "hospital 2" in Path("by-site/report.html").read_text()


@pytest.mark.parametrize("page", PAGES)
def test_commands_and_their_options_exist(page):
    verbs = typer.main.get_command(app).commands
    for verb, *words in commands(page):
        known = {flag for option in verbs[verb].params for flag in option.opts} | {"--help"}
        assert {word.split("=")[0] for word in words if word.startswith("--")} <= known


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page].read_text()):
        target = PAGES[page].parent / (file or page)
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_every_method_is_in_the_manual():
    text = PAGES["methods.md"].read_text()
    assert [entry["name"] for entry in icucast.methods() if f"`{entry['name']}`" not in text] == []
