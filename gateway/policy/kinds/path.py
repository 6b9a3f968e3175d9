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
    if not normal.isascii():  # macOS, and some servers, take equivalent spellings for one name.
        yield from _aliases(written, [_composed(normal)], _composed, "in Unicode's composed form")
    if real_path:
        folder, _, name = normal.rpartition("/")
        try:
            # A move or a delete acts on a link itself. And the kernel follows a link before it
            # applies `..`, while many servers apply `..` first.
            places = [real_path(normal), f"{real_path(folder).rstrip('/')}/{name}"]
            places += [real_path(path)] if ".." in path else []
            if set(places) != {normal}:
                yield from _aliases(written, places, real_path, "where its links lead")
        except OSError as error:
            raise Unreadable(f"has links that cannot be followed ({error.strerror})") from None


def _aliases(
    written: Json, places: list[str], resolve: RealPath, note: str
) -> Iterator[tuple[Json, str]]:
    for place in dict.fromkeys(places):
        if place != written["text"]:
            alias = record(place)
            # A workspace that is itself a link still contains the real file.
            kept = [one for one in written["within"] if resolve(one) in alias["within"]]
            yield alias | {"within": list(dict.fromkeys(alias["within"] + kept))}, note


def _composed(path: str) -> str:
    return unicodedata.normalize("NFC", path)


def _from_uri(uri: str) -> str:
    path = uri.removeprefix("file://")
    try:
        if not _UNSURE_IN_URI.search(path):
            return unquote(path, errors="strict")
    except UnicodeDecodeError:
        pass
    raise Unreadable('is a file URI with "?", "#", "..", or a bad escape; give a plain path')
