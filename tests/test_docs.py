"""The manual names only things that exist. tests/manual runs the commands of its guides."""

import importlib
import re
import shlex
import subprocess
import sys

import pytest
import typer

from gateway.cli.main import app
from gateway.old_names import OLD_NAMES
from tests.pages import PAGES, ROOT, anchors, blocks, code_spans, links

API = (ROOT / "docs/python-api.md").read_text()
CEDARGATE = typer.main.get_command(app)
# The word where a shell would run it, and not as the name of a user, an image or an MCP server.
INVOCATION = re.compile(
    r"(?:^\s*(?:\$ |- |run: )?(?:\w+=\S+ )*|[|;&(] *| -- |/bin/|\bexec [\w-]+ )cedargate +(.+)"
)


@pytest.mark.parametrize("page", PAGES)
def test_every_link_and_anchor_resolves(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert not broken


def test_every_page_is_reachable_from_the_readme():
    pages = {ROOT / page for page in PAGES}
    reached, waiting = set(), {ROOT / "README.md"}
    while waiting:
        reached.add(page := waiting.pop())
        waiting |= {path for path, _ in links(page)} & pages - reached
    assert reached == pages


def test_every_page_that_source_names_exists():
    folders = ("gateway", "audit", "deploy", "policies", "entities", ".ci")
    files = [ROOT / "Makefile", *(path for one in folders for path in (ROOT / one).rglob("*"))]
    mentions = [
        (path, page, anchor)
        for path in files
        if path.is_file() and path.suffix not in (".md", ".pyc")
        for page, anchor in re.findall(
            r"\b((?:docs|audit)/[\w-]+\.md)(?:#([\w-]+))?", path.read_text(errors="replace")
        )
    ]
    assert len(mentions) > 5
    for path, page, anchor in mentions:
        assert page in PAGES and (not anchor or anchor in anchors(page)), (path, page, anchor)


def command_lines(page):
    """What follows `cedargate` in the page's code, and inline commands that leave that word out."""
    code = "".join(one.text for one in blocks(page) if one.language in ("sh", "console", "yaml"))
    spans = code_spans(page)
    lines = [*code.replace("\\\n", " ").splitlines(), *spans]
    groups = [name for name, one in CEDARGATE.commands.items() if hasattr(one, "commands")]
    return [
        *(found[1] for line in lines if (found := INVOCATION.search(line))),
        *(span for span in spans if re.match(rf"({'|'.join(groups)}) [a-z-]", span)),
    ]


def mistake_in(line):
    """An unknown subcommand or flag. Values may be placeholders, so they are not checked."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    command, words = CEDARGATE, (word.strip("[]") for word in lexer)
    for word in words:
        if word == "--" or word.startswith(tuple("|&;<>)")):
            break
        flags = {flag: one for one in command.params for flag in (*one.opts, *one.secondary_opts)}
        flag, has_value, _ = word.partition("=")
        if re.match(r"--?[a-z]", word) and word not in ("-h", "--help"):
            if flag not in flags:
                return f"no flag {flag}"
            if not flags[flag].is_flag and not has_value:
                next(words, None)
        elif hasattr(command, "commands") and re.match("[a-z]", word):
            if word not in command.commands:
                return f"no command {word}"
            command = command.commands[word]
    return None


@pytest.mark.parametrize("page", PAGES)
def test_every_command_line_has_a_real_subcommand_and_flags(page):
    assert {line: mistake for line in command_lines(page) if (mistake := mistake_in(line))} == {}


def test_stale_command_lines_would_be_noticed():
    assert {"policy apply rules", "serve"} <= set(command_lines("README.md"))
    assert "freeze ls" in command_lines("docs/runbook.md")
    assert mistake_in("policy replay rules") == "no command replay"
    assert mistake_in("freeze --user ada [--why TEXT]") == "no flag --why"
    assert mistake_in("run --agent claude -- claude --why") is None


def test_the_api_page_gives_each_name_at_its_current_place():
    rows = re.findall(r"^\| `(gateway[\w.]+)` \| (.+?) \|", API, re.MULTILINE)
    assert len(rows) > 30
    for module, names in rows:
        for name in re.findall(r"`(\w+)`", names):
            assert getattr(importlib.import_module(module), name).__module__ == module
        assert module.removeprefix("gateway.") not in OLD_NAMES


def test_the_api_pages_examples_run(tmp_path):
    examples = re.findall(r"```python\n(.*?)```", API, re.DOTALL)
    program = "\n".join(examples)
    command = [sys.executable, "-c", program]
    done = subprocess.run(
        command, cwd=tmp_path, env={}, capture_output=True, text=True, check=False
    )
    assert done.stdout.splitlines() == re.findall(r"print\(.*\)  # (.+)", program), done.stderr
    assert len(done.stdout.splitlines()) == len(examples) == 4


def test_the_tour_names_files_and_definitions_that_exist():
    text = (ROOT / "docs/CONTRIBUTING.md").read_text()
    places = re.findall(r"`(\w+/[\w/]+\.py)`(?:: `(\w+)`)?", text)
    assert len(places) > 15
    for path, name in places:
        source = (ROOT / "gateway" / path).read_text()
        assert not name or re.search(rf"^(class|def) {name}\b", source, re.MULTILINE), (path, name)
