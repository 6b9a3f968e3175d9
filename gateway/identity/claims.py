"""Matches a JWT's claims against an entry of entities/issuers.yaml, and fills in its sandbox.

Messages go into the audit log and to strangers, so they name claims and quote no value.
"""

import glob
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from pydantic import ValidationError

from gateway.errors import InvalidInput, Unauthenticated
from gateway.policy.compile.issuers import PLACEHOLDER, IssuerEntry, SandboxTemplate
from gateway.protocol import Json
from gateway.registry.checks import check_repositories
from gateway.sandboxes.spec import SandboxSpec


def claim_at(claims: Any, path: str) -> Any:
    """The claim at a path with dots, or None. A name may have dots too, as `kubernetes.io` has."""
    if not isinstance(claims, dict):
        return None
    if path in claims:
        return claims[path]
    splits = (at for at in reversed(range(len(path))) if path[at] == "." and path[:at] in claims)
    found = (claim_at(claims[path[:at]], path[at + 1 :]) for at in splits)
    return next((value for value in found if value is not None), None)


def unmatched_claim(entry: IssuerEntry, claims: Json) -> str | None:
    """The first claim that is not as the entry's `match` says, or None if all are."""
    for name, patterns in entry.match.items():
        texts = _texts(claim_at(claims, name))
        if not any(_matches(text, pattern) for text in texts for pattern in patterns):
            return name
    return None


def used_claims(entry: IssuerEntry, claims: Json) -> Json:
    """Those that the entry reads, for the record."""
    found = {name: claim_at(claims, name) for name in ("sub", *entry.match, *entry.sandbox.claims)}
    return {
        name: _texts(value) if isinstance(value, list) else _text(value)
        for name, value in found.items()
    }


def key_of(template: SandboxTemplate, claims: Json) -> dict[str, str]:
    """The key's claims, kept apart: joined, "a b" + "c" would equal "a" + "b c"."""
    return {name: _value(claims, name) for name in template.key_claims}


def filled(template: str, claims: Json) -> str:
    return PLACEHOLDER.sub(lambda found: _value(claims, found[1]), template)


def spec_of(template: SandboxTemplate, claims: Json, name: str) -> SandboxSpec:
    """Raises Unauthenticated if a claim is missing, or cannot be used where it is wanted."""
    each = partial(_each_filled, claims=claims)
    try:
        return SandboxSpec(
            name=name,
            profile=template.profile,
            user=filled(template.user, claims),
            teams=sorted({team for one in template.teams for team in each(one)}),
            repos=sorted(check_repositories(repo for one in template.repos for repo in each(one))),
            tags={tag: _tag(one, claims) for tag, one in template.tags.items()},
            agent=filled(template.agent, claims),
            ttl=None,
        )
    except InvalidInput as error:
        problem = error.message
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"{first['loc'][0]}: {first['msg'].removeprefix('Value error, ')}"
    raise Unauthenticated(f"the JWT's claims make no valid sandbox ({problem})")


def _each_filled(template: str, claims: Json) -> list[str]:
    """A claim that is a list, and stands alone, gives each of its items."""
    if (alone := PLACEHOLDER.fullmatch(template)) and isinstance(
        items := claim_at(claims, alone[1]), list
    ):
        return [_checked(alone[1], _text(item)) for item in items]
    return [filled(template, claims)]


def _tag(template: str, claims: Json) -> str:
    """A tag can become a folder, or an argument of a command."""
    for name in PLACEHOLDER.findall(template):
        value = _value(claims, name)
        if ".." in value or value.startswith(("/", "-")) or "." in value.split("/"):
            raise Unauthenticated(
                f'the claim "{name}" fills a tag, so it may not hold ".." or a part that is ".", '
                'or start with "/" or "-"'
            )
    text = filled(template, claims)
    if text.count("..") > template.count(".."):
        raise Unauthenticated('the claims that fill a tag may not form ".."')
    return text


def _value(claims: Json, name: str) -> str:
    if (value := claim_at(claims, name)) is None:
        raise Unauthenticated(f'the JWT has no "{name}" claim, which its entry uses')
    return _checked(name, _text(value))


def _checked(name: str, text: str | None) -> str:
    """Spaces around it would be stripped later, and so make " ann" into "ann"."""
    if not text or text != text.strip():
        problem = "must be one value that is not empty, with no space around it"
        raise Unauthenticated(f'the claim "{name}" {problem} and no control character')
    return text


def _text(value: Any) -> str | None:
    """Issuers differ in whether they write an id or a flag as text."""
    if isinstance(value, str):
        return value if value.isprintable() else None
    return str(value).lower() if isinstance(value, bool | int | float) else None


def _texts(value: Any) -> list[str]:
    items = value if isinstance(value, list) else [value]
    return [text for text in map(_text, items) if text is not None]


def _matches(text: str, pattern: str) -> bool:
    """Only `*` is special."""
    if "*" not in pattern:
        return text == pattern
    return fnmatchcase(text, "*".join(map(glob.escape, pattern.split("*"))))
