"""Follows a page of the manual as its reader would, in a home and a folder of its own.

- A `sh` block is run by bash. What it exports stays set, and `cedargate serve` keeps running.
- A block whose first line is a comment with a file's name is saved as that file.
- A `text` block after a `sh` block is part of its output, where `...` stands for omitted lines.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.harness.gateway import Gateway
from tests.pages import blocks

# The blocks that are not run: the page, a text in the block, and the reason.
SKIPPED = [
    ("README.md", "make demo", "it runs the tests; tests/packaging runs the demo"),
    ("docs/git.md", "git pull", "it needs a remote; tests/revisions covers change.yaml"),
]
_FILE_NAME = re.compile(r"(?:#|//) (rules/\S+|\w+\.yaml)\n")
_SERVE = re.compile(r"^cedargate serve$", re.MULTILINE)
_OTHER_HOST = re.compile(r"https?://(?!127\.0\.0\.1\b|localhost\b)\S+")


class Reader:
    def __init__(self, page, folder):
        self.folder = folder / "work"
        self.folder.mkdir()
        self.gateway = Gateway(folder)
        self.gateway.extra_environment = {
            "HOME": str(folder),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        }
        self.replacements = {}  # For the page's example hosts, folders and ids.
        self._exports = {}
        self._exports_file = folder / "exports"
        skipped = [text for where, text, _ in SKIPPED if where == page]
        self._blocks = [one for one in blocks(page) if not any(t in one.text for t in skipped)]

    def follow(self, until=None):
        """Does the next blocks, up to the first that holds `until`, and gives that one's output.

        Without `until` it does all the rest, and gives the last output.
        """
        output = shown = ""
        while self._blocks:
            block = self._blocks.pop(0)
            text = self._replaced(block.text)
            if block.language == "sh":
                output = shown = self._run_block(text)
            elif block.language == "text" and shown:
                _assert_shows(shown, text)
            elif named := _FILE_NAME.match(text):
                (self.folder / named[1]).write_text(text)
            if until and until in block.text:
                return output
        assert not until, f"no further block holds {until!r}"
        return output

    def shell(self, script, status=0):
        """Gives what the script printed on stdout and stderr."""
        assert not _OTHER_HOST.findall(script), "give the test a replacement for this address"
        before = self.gateway.environment()
        done = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", f"{script}\nenv -0 > '{self._exports_file}'"],
            cwd=self.folder,
            env=before | self._exports,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        assert done.returncode == status, f"{script}\n{done.stdout}"
        if status == 0:
            after = dict(
                one.split("=", 1) for one in self._exports_file.read_text().split("\0")[:-1]
            )
            self._exports = {
                name: value
                for name, value in after.items()
                if name.startswith("CEDARGATE_") and value != before.get(name)
            }
        return done.stdout

    def serve(self):
        """Starts or restarts `cedargate serve`, with the settings that the page has exported."""
        if self.gateway.process:
            self.gateway.stop()
        self.gateway.extra_environment |= self._exports
        self.gateway.start(cold=True)

    def token_of(self, role):
        return self.gateway.cli_json("token", "create", role, "--role", role)["token"]

    def act_as(self, role):
        self._exports["CEDARGATE_TOKEN"] = self.token_of(role)

    def _run_block(self, script):
        script, serves = _SERVE.subn("", script)
        output = self.shell(script)
        if serves:
            self.serve()
        return output

    def _replaced(self, text):
        for example, real in self.replacements.items():
            text = text.replace(example, str(real))
        return text


def _assert_shows(output, excerpt):
    """Compares words, since the widths of columns depend on the other rows."""
    for part in excerpt.split("...\n"):
        assert " ".join(part.split()) in " ".join(output.split()), output
