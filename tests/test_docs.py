"""The manual's code and commands are run, and its links followed.

On each page, in order and in one directory:

- a `python` block that starts with `# NAME.py` is saved as that file;
- any other `python` block continues one script, unless it is an excerpt from an example;
- in a `console` block, each `$ command` must print exactly the lines below it;
- in an `sh` block, each aiomr command must parse, and each script must exist.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from aiomr.cli.app import make_app
from tests.cluster import EXAMPLES, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS_A_SERVER = {"spark.md"}
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def pages_with(*languages):
    pages = [page for page in PAGES if any(blocks(page, *languages))]
    return [pytest.param(page, id=page.name) for page in pages]


def blocks(page, *languages):
    return [(language, text) for language, text in FENCE.findall(page.read_text()) if language in languages]


def is_excerpt(code):
    lines = {line.strip() for line in code.splitlines()}
    return any(lines <= set(map(str.strip, path.read_text().splitlines())) for path in EXAMPLES.glob("*.py"))


def shell(command, directory):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-o", "pipefail", "-c", command],
        cwd=directory,
        env=os.environ | {"PATH": path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, f"{command}\n{done.stderr}"
    return done.stdout


@pytest.mark.parametrize("page", [p for p in pages_with("python", "console") if p.id not in NEEDS_A_SERVER])
def test_code_runs_and_commands_print_what_is_shown(page, tmp_path):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    script = []
    for language, text in blocks(page, "python", "console"):
        if language == "console":
            for command, shown in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
                assert shell(command, tmp_path) == shown
        elif name := re.match(r"# (\w+\.py)\n", text):
            (tmp_path / name[1]).write_text(text)
        elif not is_excerpt(text):
            script.append(text)
    (tmp_path / "page.py").write_text("\n".join(script))
    shell("python page.py", tmp_path)


def parse(words):
    """Raise unless the command line would be accepted."""
    command = get_command(make_app())
    while words and words[0] in getattr(command, "commands", ()):
        command = command.commands[words.pop(0)]
    context = command.context_class(command, **command.context_settings)
    _, extra, _ = command.make_parser(context).parse_args(words)
    assert not extra or (context.allow_extra_args and not hasattr(command, "commands")), extra


@pytest.mark.parametrize("page", pages_with("sh"))
def test_commands_that_need_a_cluster_parse(page):
    for _, text in blocks(page, "sh"):
        text = text.replace("\\\n", " ")
        for line in re.findall(r"^(?:scripts/)?aiomr ([^|&>\n]*)", text, re.MULTILINE):
            parse(shlex.split(line, comments=True))
        for path in re.findall(r"\b(?:scripts|examples)/[\w./-]+", text):
            assert (ROOT / path).exists()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"(?:\]\(|src(?:set)?=\")(?!https?:)([^)\"]+)", FENCE.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    readme, *pages = PAGES
    assert [page.name for page in pages if f"(docs/{page.name})" not in readme.read_text()] == []
