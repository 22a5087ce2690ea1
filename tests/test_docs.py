"""The manual's code and commands are run, and its links followed.

On each page, in order and in one directory:

- a `python` block that starts with `# NAME.py` is saved as that file;
- any other `python` block continues one script, unless it is an excerpt from an example;
- in a `console` block, each `$ command` must print exactly the lines below it;
- a command that ends with `&` runs until the page ends, and a coordinator gets ports that are free;
- in an `sh` block, each aiomr command must parse, and each script must exist.
"""

import inspect
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

import aiomr
from aiomr.cli.app import make_app
from tests.cluster import EXAMPLES, ROOT
from tests.compatibility import surface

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


class Terminal:
    def __init__(self, directory):
        self.directory, self.background = directory, []
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.variables = os.environ | {"PATH": path, "AIOMR_HOME": str(directory / ".home")}
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.address = f"127.0.0.1:{free.getsockname()[1]}"

    def run(self, command):
        command = command.replace("--connect localhost", f"--connect {self.address}").replace(
            "aiomr coordinator", f"aiomr coordinator --listen {self.address} --dashboard 127.0.0.1:0"
        )
        bash = ["bash", "-o", "pipefail", "-c"]
        options = {"cwd": self.directory, "env": self.variables, "stdin": subprocess.DEVNULL}
        if command.endswith("&"):
            self.background.append(subprocess.Popen([*bash, f"exec {command[:-1]}"], **options))
            return ""
        done = subprocess.run([*bash, command], capture_output=True, text=True, timeout=150, **options)
        assert done.returncode == 0, f"{command}\n{done.stderr}"
        return done.stdout

    def close(self):
        for process in self.background:
            process.kill()
            process.wait()


@pytest.mark.parametrize("page", [p for p in pages_with("python", "console") if p.id not in NEEDS_A_SERVER])
def test_code_runs_and_commands_print_what_is_shown(page, tmp_path, request):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    script, terminal = [], Terminal(tmp_path)
    request.addfinalizer(terminal.close)
    for language, text in blocks(page, "python", "console"):
        if language == "console":
            for command, shown in re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
                assert terminal.run(command) == shown
        elif name := re.match(r"# (\w+\.py)\n", text):
            (tmp_path / name[1]).write_text(text)
        elif not is_excerpt(text):
            script.append(text)
    (tmp_path / "page.py").write_text("\n".join(script))
    terminal.run("python page.py")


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


def test_the_page_of_commands_is_what_the_script_prints():
    printed = subprocess.check_output([sys.executable, ROOT / "scripts/document-commands"], text=True)
    assert (ROOT / "docs/commands.md").read_text() == printed
    assert re.findall(r"\| `.*` \|  \|", printed) == []  # an argument or a flag with no help


def test_the_reference_has_every_public_name_and_member():
    code = " ".join(re.findall(r"`([^`]+)`", (ROOT / "docs/reference.md").read_text()))
    names = surface.python_names()
    members = [
        member
        for described in names.values()
        for member in [*described.get("members", ()), *described.get("attributes", ())]
        if not member.startswith("_")
    ]
    assert {*aiomr.__all__, *members} - set(re.findall(r"\w+", code)) == set()


def test_the_reference_has_the_true_signatures():
    shown = re.findall(r"^\| `(\w+)\((.*?)\)`", (ROOT / "docs/reference.md").read_text(), re.MULTILINE)
    for name, arguments in shown:
        owners = [aiomr.Client] if "output=" in arguments else [aiomr, aiomr.Client, aiomr.Result]
        function = next(getattr(owner, name) for owner in owners if hasattr(owner, name))
        parameters = [
            parameter.replace(annotation=parameter.empty)
            for parameter in inspect.signature(function).parameters.values()
            if parameter.name != "self"
        ]
        true = str(inspect.Signature(parameters)).replace("'", '"')
        assert f"({arguments})" == true, name
    assert len(shown) > 20
