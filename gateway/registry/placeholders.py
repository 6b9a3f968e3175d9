"""`${x}`, `${config:KEY}` and `${tag:KEY}` in headers, variables, arguments, folders and URLs."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import chain, count
from urllib.parse import quote

from gateway.errors import InvalidInput
from gateway.secrets.masking import AUTH_SCHEME

NAME = r"[A-Za-z0-9_][A-Za-z0-9._-]{0,127}"
_ANY = re.compile(rf"\$\{{(?:config:(?P<key>{NAME})|tag:(?P<tag>{NAME})|(?P<secret>{NAME}))\}}")
_TOKEN = re.compile(rf"\$\$\{{|{_ANY.pattern}|\$\{{")
TAG = re.compile(rf"\$\{{tag:({NAME})\}}")
_CONFIG = re.compile(rf"\$\{{config:({NAME})\}}")
# In an argument or URL, any other `${` is text, since it may be meant for a shell.
_NAMED = re.compile(rf"\$\{{(?P<secret>{NAME})\}}")
_NAMED_OR_ESCAPED = re.compile(rf"(?P<escape>\$)?{_NAMED.pattern}")


def header_label(name: str) -> str:
    """The short name of the secret that holds a header's typed text."""
    return "header." + re.sub(r"[^A-Za-z0-9_.-]", lambda match: f"_{ord(match[0]):02x}", name)


def variable_label(name: str) -> str:
    """The short name of the secret that holds a variable's typed text."""
    return f"env.{name}"


def take_literals(label: str, value: str) -> tuple[str, dict[str, str]]:
    """Replace each run of typed text by a secret. Returns the template, and those secrets."""
    template = ""
    while scheme := AUTH_SCHEME.match(value, len(template)):  # It is no secret.
        template += scheme[0]
    literals: dict[str, str] = {}
    # An exported value names its earlier text by these labels. New text must not replace that.
    taken = secrets_in(value)
    names = (
        name for name in chain([label], (f"{label}.{n}" for n in count(2))) if name not in taken
    )
    for text, placeholder in _pieces(label, value[len(template) :]):
        if text:
            name = next(names)
            literals[name] = text
            template += f"${{{name}}}"
        template += placeholder
    return template, literals


def literals_in(label: str, template: str) -> list[str]:
    """The secrets in a template that have the names which `take_literals` gives."""
    own = re.compile(rf"{re.escape(label)}(?:\.\d+)?")
    return list(filter(own.fullmatch, secrets_in(template)))


def check_template(label: str, value: str) -> None:
    """Raise if the value holds a `${` that starts no placeholder."""
    list(_pieces(label, value))


def secrets_in(template: str) -> list[str]:
    return [match["secret"] for match in _TOKEN.finditer(template) if match["secret"]]


def config_keys_in_template(template: str) -> list[str]:
    return [match["key"] for match in _TOKEN.finditer(template) if match["key"]]


def config_keys_in(text: str) -> list[str]:
    """The config keys in an argument, where `$${` is no escape."""
    return _CONFIG.findall(text)


def tags_in_template(template: str) -> list[str]:
    return [match["tag"] for match in _TOKEN.finditer(template) if match["tag"]]


def fill(
    template: str,
    secret: Callable[[str], str],
    config: Callable[[str], str],
    tags: Mapping[str, str] = {},
) -> str:
    """Expand the placeholders in one pass, so that an inserted value is never expanded itself.

    In `Bearer ${x}`, a secret that has an auth scheme of its own replaces the template's.
    """
    scheme = AUTH_SCHEME.match(template)
    first = scheme and _NAMED.match(template, scheme.end())
    if first and AUTH_SCHEME.match(secret(first["secret"])):
        template = template[first.start() :]

    def value_of(match: re.Match[str]) -> str:
        if match["secret"]:
            return secret(match["secret"])
        if match["tag"]:
            return tags.get(match["tag"], match[0])
        return config(match["key"]) if match["key"] else "${"

    return _TOKEN.sub(value_of, template)


def parse_address(words: Sequence[str], field: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Arguments or a URL with each `$${x}` unescaped, and the secrets that they name."""
    matches = [match for word in words for match in _NAMED_OR_ESCAPED.finditer(word)]
    secrets = dict.fromkeys(match["secret"] for match in matches if not match["escape"])
    for match in matches:
        if match["escape"] and match["secret"] in secrets:
            problem = f"{match[0][1:]} is used both as a secret and as text"
            raise InvalidInput(f"{problem}; give the secret another name", field=field)
    unescaped = (_NAMED_OR_ESCAPED.sub(r"${\g<secret>}", word) for word in words)
    return tuple(unescaped), tuple(secrets)


def escape_address(word: str, secrets: Collection[str] = ()) -> str:
    """An argument or URL as it is typed: each `${x}` is escaped, unless it names one of these."""
    return _NAMED.sub(lambda match: ("" if match["secret"] in secrets else "$") + match[0], word)


def fill_argument(
    argument: str,
    config: Callable[[str], str],
    secrets: Mapping[str, str] = {},
    tags: Mapping[str, str] = {},
) -> str:
    """Expand config keys, and these secrets and tags, in one pass. Any other `${` stays."""

    def value_of(match: re.Match[str]) -> str:
        if match["tag"]:
            return tags.get(match["tag"], match[0])
        return config(match["key"]) if match["key"] else secrets.get(match["secret"], match[0])

    return _ANY.sub(value_of, argument)


def fill_folder(folder: str, tags: Mapping[str, str]) -> str:
    """A folder can hold one placeholder: a tag, at its start."""
    found = TAG.match(folder)
    return tags[found[1]] + folder[found.end() :] if found and found[1] in tags else folder


def fill_url(url: str, secrets: Mapping[str, str]) -> str:
    """Percent-encoded, so that a value stays within its path segment or query parameter."""
    encoded = {name: quote(value, safe="") for name, value in secrets.items()}
    return _NAMED.sub(lambda match: encoded.get(match["secret"], match[0]), url)


def as_literal(text: str) -> str:
    """Escape text, so that a `${` in it starts no placeholder."""
    return text.replace("${", "$${")


def _pieces(label: str, value: str) -> Iterator[tuple[str, str]]:
    """Each run of plain text, with the placeholder that follows it."""
    text, position = "", 0
    for match in _TOKEN.finditer(value):
        text += value[position : match.start()]
        position = match.end()
        if match[0] == "$${":
            text += "${"
        elif match[0] == "${":
            raise InvalidInput(
                f"{label} holds a `${{` that starts neither ${{SECRET}} nor ${{config:KEY}}; "
                "write `$${` to keep it as text",
                field="headers" if label.startswith("header") else "env",
            )
        else:
            yield text, match[0]
            text = ""
    yield text + value[position:], ""
