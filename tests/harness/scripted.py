"""Sets up the scripted MCP server of server/, and reads its journal."""

import json
import subprocess
import sys
from pathlib import Path

_PROGRAM = Path(__file__).with_name("server")


def tool(name, does="echo", *, read_only=False, **definition):
    """A tool's definition. `does` names one of server/behaviours.py, and is not listed."""
    hints = {"annotations": {"readOnlyHint": True}} if read_only else {}
    return {"name": name, "inputSchema": {"type": "object"}, "does": does} | hints | definition


class ScriptedServer:
    """The keys of its script are described in server/core.py."""

    def __init__(self, folder, *tools, http=False, **script):
        self.folder = folder
        self.url = self.process = None
        self._script = {}
        self._command = [sys.executable, "-I", "-S", str(_PROGRAM), str(folder)]
        (folder / "journal.jsonl").touch()
        self.configure(tools=tools, **script)
        if http:
            self.process = subprocess.Popen(
                [*self._command, "http"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
            self.url = self.process.stdout.readline().decode().strip()

    def configure(self, **changes):
        """Running processes see the change at their next message."""
        self._script |= changes
        draft = self.folder / "draft.json"
        draft.write_text(json.dumps(self._script))
        draft.replace(self.folder / "script.json")

    def spec(self):
        if self.url:
            return {"url": self.url}
        return {"command": self._command[0], "args": self._command[1:]}

    def journal(self):
        """Entries with `pid`, and `event` ("start") or `raw` (and over HTTP, `headers`)."""
        *whole_lines, _ = (self.folder / "journal.jsonl").read_text().split("\n")
        return [json.loads(line) for line in whole_lines]

    def starts(self):
        """The id of each process that was started."""
        return [entry["pid"] for entry in self.journal() if entry.get("event") == "start"]

    def received(self, method=None):
        messages = [json.loads(entry["raw"]) for entry in self.journal() if "raw" in entry]
        return [message for message in messages if method in (None, message.get("method"))]

    def calls(self):
        return [message["params"] for message in self.received("tools/call")]

    def close(self):
        if self.process and self.process.returncode is None:
            self.process.kill()
            self.process.communicate()
