"""Why a revision was offered, and from which commit. Neither is part of its id."""

from dataclasses import asdict, dataclass
from pathlib import Path

from gateway.errors import InvalidInput
from gateway.policy.compile.findings import Rejected
from gateway.policy.compile.yaml_files import Node
from gateway.policy.content.masking import redacted_text

FILE = "change.yaml"  # Beside a followed folder's policies/.
MAX_MESSAGE = 2000
MAX_SOURCE = 256
_MAX_FILE_BYTES = 32 << 10


@dataclass(frozen=True)
class Provenance:
    """A message and a source, such as a commit's. Either may be empty."""

    message: str = ""
    source: str = ""

    def __bool__(self) -> bool:
        return bool(self.message or self.source)

    def in_record(self) -> dict[str, str]:
        return {key: text for key, text in asdict(self).items() if text}


UNKNOWN = Provenance()


def checked(message: str = "", source: str = "") -> Provenance:
    """Secrets are masked: a CI job's URL for its repository often holds a token."""
    message, source = message.replace("\r\n", "\n").strip(), source.strip()
    if len(message) > MAX_MESSAGE:
        problem = f"the message has {len(message):,} characters, and may have {MAX_MESSAGE:,}"
        raise InvalidInput(problem, field="message")
    if len(source) > MAX_SOURCE or not source.isprintable():
        problem = f"name the source in up to {MAX_SOURCE} characters, with no control characters"
        raise InvalidInput(problem, field="source")
    return Provenance(redacted_text(message), redacted_text(source))


def read(folder: Path) -> Provenance:
    """What the folder's file says, if it has one. Raises Rejected."""
    path = folder / FILE
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise Rejected(FILE, 0, f"is larger than {_MAX_FILE_BYTES:,} bytes")
        text = path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        return UNKNOWN
    except OSError as error:
        raise Rejected(FILE, 0, f"cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise Rejected(FILE, 0, "is not UTF-8 text; save it as UTF-8") from None
    nodes = Node.parse(FILE, text).mapping(("message", "source"))
    try:
        return checked(**{key: node.text() for key, node in nodes.items()})
    except InvalidInput as error:
        raise Rejected(FILE, nodes[error.details["field"]].line, error.message) from None


def fingerprint(folder: Path) -> object:
    """A value that changes whenever the file may have changed, or None if there is no file."""
    try:
        stat = (folder / FILE).stat()
    except OSError:
        return None
    return stat.st_ino, stat.st_size, stat.st_ctime_ns
