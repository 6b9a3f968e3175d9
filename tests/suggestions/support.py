"""Drafts a policy as its user does, and makes sure of what holds for every draft."""

from dataclasses import dataclass
from pathlib import Path

PROFILES = "entities/profiles.yaml"
WATCHED = "{enforcement: audit, record_arguments: true}"


@dataclass
class Drafted:
    folder: Path
    output: str

    def text(self, pattern="**/*.*"):
        return "".join(path.read_text() for path in sorted(self.folder.glob(pattern)))

    @property
    def comments(self):
        """Those of the rules, as one line."""
        lines = self.text("**/*.cedar").split("\n")
        return " ".join(line[2:].strip() for line in lines if line.startswith("//"))


def suggest(gateway, folder, *flags):
    """The draft must be clean and formatted, and pass its own tests."""
    done = gateway.cli("policy", "suggest", folder, *flags)
    assert "warning:" in done.stderr and "warning:" not in done.stdout
    gateway.cli("policy", "check", folder, "--strict")
    gateway.cli("policy", "fmt", folder, "--check")
    gateway.cli("policy", "test", folder)
    return Drafted(folder, done.stdout + done.stderr)


def outcome(reply):
    return reply.denial["outcome"] if reply.denial else "allow"
