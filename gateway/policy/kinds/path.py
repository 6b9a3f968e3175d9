"""Reads a POSIX path, or a `file:///` URI, into `context.path`."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from itertools import accumulate
from posixpath import normpath
from urllib.parse import unquote

from gateway.policy.kinds import Unreadable
from gateway.protocol import Json

MAX_DEPTH = 128  # `within` grows with its square.
MAX_NAME_BYTES = 255  # As in Linux. Composing a name can take time in the square of its length.

# Gives an absolute path with its symbolic links resolved, as `realpath` does. Raises OSError.
RealPath = Callable[[str], str]

_FILE_URI = "file:///"
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_TRIMMED = re.compile(r"[\s\ufeff\"']")  # What servers strip from the ends of a path.
_TWO_DOTS = re.compile(r"(?<!\.)\.\.(?!\.)")
_UNSURE_IN_URI = re.compile(r"[?#]|%2[ef]|%(?![0-9a-f]{2})|/\.\.(/|$)|^//", re.IGNORECASE)


def absolute(text: str, base: str | None = None) -> str:
    """The path from the root, with `..` still in it."""
    if text.startswith(_FILE_URI):
        text = _from_uri(text)
    if not text:
        raise Unreadable("is empty")
    if "\\" in text or _CONTROL.search(text):
        raise Unreadable("holds a backslash or a control character")
    if _TRIMMED.match(text) or _TRIMMED.match(text[-1]):
        raise Unreadable("has spaces or quotes around it")
    if "$" in text and _TWO_DOTS.search(text):  # GitPython, for one, expands variables anywhere.
        raise Unreadable('holds both "$" and "..", so a variable could move it')
    if _longest_name(text) > MAX_NAME_BYTES:
        raise Unreadable(f"has a name of more than {MAX_NAME_BYTES} bytes")
    if text[0] == "/":
        return text
    if text[0] in "~$":
        raise Unreadable('starts with "~" or "$"; write the path out')
    if _SCHEME.match(text):
        raise Unreadable(f'is a URI other than {_FILE_URI}; if it is a name, put "./" before it')
    if base is None:
        raise Unreadable("is a relative path; give it from the root")
    return f"{base}/{text}"


def record(path: str) -> Json:
    text = normpath(f"/{path.lstrip('/')}")  # POSIX would keep two slashes at the start.
    parts = text.split("/")[1:] if text != "/" else []
    if len(parts) > MAX_DEPTH:
        raise Unreadable(f"is more than {MAX_DEPTH} folders deep")
    name = parts[-1] if parts else ""
    stem, _, extension = name.lstrip(".").rpartition(".")
    return {
        "text": text,
        "name": name,
        "extension": extension.lower() if stem else "",
        "parts": parts,
        "within": ["/", *accumulate([f"/{part}" for part in parts])],
    }


def parse(text: str, base: str | None, real_path: RealPath | None) -> Iterator[tuple[Json, str]]:
    """The path as written, then each other file that it can mean, with a note of why."""
    path = absolute(text, base)
    written = record(path)
    normal = written["text"]
    if _TRIMMED.match(normal[-1]):
        raise Unreadable("has spaces or quotes around it")
    yield written, ""
    # macOS, and some servers, take equivalent spellings for one name.
    if (composed := unicodedata.normalize("NFC", normal)) != normal:
        yield _with_folders(record(composed), written["within"]), "in Unicode's composed form"
    if real_path:
        folder, _, name = normal.rpartition("/")
        try:
            # A move or a delete acts on a link itself. And the kernel follows a link before it
            # applies `..`, while many servers apply `..` first.
            places = [real_path(normal), f"{real_path(folder).rstrip('/')}/{name}"]
            places += [real_path(path)] if ".." in path else []
            if set(places) != {normal}:
                yield from _link_targets(written, places, real_path)
        except OSError as error:
            raise Unreadable(f"has links that cannot be followed ({error.strerror})") from None


def _link_targets(
    written: Json, places: list[str], real_path: RealPath
) -> Iterator[tuple[Json, str]]:
    for place in dict.fromkeys(places):
        if place != written["text"]:
            target = record(place)
            # A workspace that is itself a link still contains the real file.
            kept = [one for one in written["within"] if real_path(one) in target["within"]]
            yield _with_folders(target, kept), "where its links lead"


def _with_folders(path: Json, folders: list[str]) -> Json:
    return path | {"within": list(dict.fromkeys(path["within"] + folders))}


def _longest_name(path: str) -> int:
    return max(map(len, path.encode(errors="surrogatepass").split(b"/")))


def _from_uri(uri: str) -> str:
    path = uri.removeprefix("file://")
    try:
        if not _UNSURE_IN_URI.search(path):
            return unquote(path, errors="strict")
    except UnicodeDecodeError:
        pass
    raise Unreadable('is a file URI with "?", "#", "..", or a bad escape; give a plain path')
