"""Reads entities/issuers.yaml, which says whose JWTs /mcp takes and which sandbox each gets."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any

from msgspec import Struct, json, structs

from gateway.errors import InvalidInput, did_you_mean
from gateway.policy.compile.findings import Finding
from gateway.policy.compile.yaml_files import Node
from gateway.protocol import MALFORMED, Json, as_object, decode
from gateway.text import REPOSITORY, check_name, is_secure_url

PLACEHOLDER = re.compile(r"\{([^{}\s]+)\}")
_ENTRY_KEYS = ("name", "issuer", "audience", "match", "sandbox", "ttl", "jwks_url", "jwks")
_SANDBOX_KEYS = ("key", "profile", "user", "teams", "repos", "tags", "agent", "ttl")
_IDLE_SECONDS = 3600.0
# Whoever asks a public issuer for a JWT chooses or knows these.
_NO_EVIDENCE = ("iss", "aud")
# For issuers at which anyone can have an account, the claims that say whose job it is.
_OWNER_CLAIMS = {
    "https://token.actions.githubusercontent.com": (
        *("repository_owner", "repository_owner_id", "repository", "repository_id"),
        *("enterprise", "enterprise_id", "workflow_ref", "sub"),
    ),
    "https://gitlab.com": (
        *("namespace_path", "namespace_id", "project_path", "project_id"),
        *("job_namespace_path", "job_namespace_id", "job_project_path", "job_project_id", "sub"),
    ),
}

Keys = dict[str, Node]


class SandboxTemplate(Struct, frozen=True):
    """The sandbox that an entry gives. In each text, `{claim}` stands for that claim's value."""

    key: str
    profile: str = "default"
    user: str = ""
    teams: tuple[str, ...] = ()
    repos: tuple[str, ...] = ()
    tags: dict[str, str] = {}
    agent: str = ""
    ttl_seconds: float = _IDLE_SECONDS

    @property
    def key_claims(self) -> list[str]:
        return sorted(set(PLACEHOLDER.findall(self.key)))

    @property
    def claims(self) -> list[str]:
        texts = (self.key, self.user, *self.teams, *self.repos, *self.tags.values(), self.agent)
        return [name for text in texts for name in PLACEHOLDER.findall(text)]


class IssuerEntry(Struct, frozen=True, dict=True):
    """One entry: the JWTs that it matches, how they are verified, and their sandbox."""

    id: str  # Part of each of its sandboxes' identities.
    name: str | None
    issuer: str
    audience: str
    match: dict[str, tuple[str, ...]]  # By claim, the patterns of which one must match.
    sandbox: SandboxTemplate
    jwks_url: str | None = None
    jwks: str | None = None  # As JSON.

    @cached_property
    def version(self) -> str:
        """Changes with all but its keys. A sandbox lasts only while its entry's version does."""
        return _digest(self.id, self.issuer, self.audience, self.match, self.sandbox)

    @property
    def label(self) -> str:
        tests = (f"{claim}={'|'.join(patterns)}" for claim, patterns in self.match.items())
        return self.name or f"{self.issuer} ({', '.join(tests)})"


def parse_issuers(
    file: str, text: str, profiles: Collection[str] | None
) -> tuple[list[IssuerEntry], list[Finding]]:
    """The entries, and warnings. `profiles` is None if their file could not be read."""
    root = Node.parse(file, text)
    if root.is_mapping:
        raise root.reject('must be a list; start each entry with "- issuer:"')
    nodes = root.items()
    entries = [_entry(node, profiles) for node in nodes]
    # Two clusters can differ only in their keys, and must still never share a sandbox.
    uses = Counter(entry.id for entry in entries)
    entries = [
        structs.replace(one, id=_digest(one)) if uses[one.id] > 1 and not one.name else one
        for one in entries
    ]
    lines: dict[str, int] = {}
    warnings: list[Finding] = []
    for node, entry in zip(nodes, entries, strict=True):
        if (name := entry.name or entry.id) in lines:
            what = f'the name "{name}"' if entry.name else "this entry"
            raise node.reject(f"{what} is already at line {lines[name]}; keep one")
        lines[name] = node.line
        warnings += (Finding(file, node.line, problem, "warning") for problem in _warnings(entry))
    return entries, warnings


def _warnings(entry: IssuerEntry) -> Iterator[str]:
    if not any(_names_owner(entry.issuer, *test) for test in entry.match.items()):
        claims = _OWNER_CLAIMS.get(entry.issuer)
        example = f", as with `{claims[0]}: NAME`" if claims else ""
        yield f"`match` admits others that this issuer signs for; name your jobs' owner{example}"
    if not entry.sandbox.key_claims:
        yield "`key` holds no {claim}, so all of this entry's jobs share one sandbox"


def _entry(node: Node, profiles: Collection[str] | None) -> IssuerEntry:
    keys = node.mapping(_ENTRY_KEYS)
    issuer, audience = (_required(node, keys, key).text() for key in ("issuer", "audience"))
    if not (issuer and audience):
        raise keys["audience" if issuer else "issuer"].reject("has no value")
    match = dict(_match(keys["match"], "")) if "match" in keys else {}
    if not match:
        problem = "`match` needs at least one claim, since public issuers sign for anyone"
        raise keys.get("match", node).reject(problem)
    if "jwks" in keys and "jwks_url" in keys:
        raise keys["jwks"].reject("give `jwks` or `jwks_url`, not both")
    source = keys.get("jwks_url", keys["issuer"])
    if "jwks" not in keys and not is_secure_url(source.text()):
        raise source.reject("keys are fetched from here, so it must be an https URL")
    sandbox = _sandbox(_required(node, keys, "sandbox"), keys.get("ttl"), profiles)
    name = _name(keys["name"]) if "name" in keys else None
    return IssuerEntry(
        id=_digest(issuer, name or [audience, match, sandbox.key_claims]),
        name=name,
        issuer=issuer,
        audience=audience,
        match=match,
        sandbox=sandbox,
        jwks_url=keys["jwks_url"].text() if "jwks_url" in keys else None,
        jwks=_jwks(keys["jwks"]) if "jwks" in keys else None,
    )


def _required(node: Node, keys: Keys, key: str) -> Node:
    if key not in keys:
        raise node.reject(f"needs `{key}`")
    return keys[key]


def _name(node: Node) -> str:
    try:
        return check_name("entry", node.text())
    except InvalidInput as error:
        raise node.reject(error.message) from None


def _match(node: Node, prefix: str) -> Iterator[tuple[str, tuple[str, ...]]]:
    """A nested mapping means the same as a path with dots."""
    found: list[str] = []
    for name, value in node.mapping().items():
        tests = list(_match(value, f"{prefix}{name}.")) if value.is_mapping else None
        if tests is None:
            tests = [(prefix + name, tuple(sorted(value.texts())))]
        if not tests or not tests[0][1]:
            raise value.reject("has no value")
        for claim, patterns in tests:
            if claim in found:
                raise value.reject(f'"{claim}" is given twice')
            found.append(claim)
            yield claim, patterns


def _names_owner(issuer: str, claim: str, patterns: tuple[str, ...]) -> bool:
    if issuer not in _OWNER_CLAIMS:
        return claim not in _NO_EVIDENCE and all(set(pattern) != {"*"} for pattern in patterns)
    # "acme/*" names one owner. "acme*" also takes whoever registers "acme-two".
    is_whole = ("*" not in pattern or "/" in pattern.partition("*")[0] for pattern in patterns)
    return claim in _OWNER_CLAIMS[issuer] and all(is_whole)


def _sandbox(node: Node, ttl: Node | None, profiles: Collection[str] | None) -> SandboxTemplate:
    keys = node.mapping(_SANDBOX_KEYS)
    _required(node, keys, "key")
    if ttl and "ttl" in keys:
        raise ttl.reject("is given twice")
    fields: Json = {key: _template(keys[key]) for key in keys.keys() & {"key", "user", "agent"}}
    for key in keys.keys() & {"teams", "repos"}:
        items = keys[key].items() if keys[key].is_list else [keys[key]]
        fields[key] = tuple(sorted(map(_repository if key == "repos" else _template, items)))
    if "tags" in keys:
        fields["tags"] = {name: _template(one) for name, one in keys["tags"].mapping().items()}
    if ttl := ttl or keys.get("ttl"):
        fields["ttl_seconds"] = ttl.seconds()
    if "profile" in keys:
        profile = fields["profile"] = _template(keys["profile"])
        if PLACEHOLDER.search(profile):
            raise keys["profile"].reject("no claim can be filled in; write an entry for each")
        if profiles is not None and profile not in profiles:
            advice = did_you_mean(profile, profiles) or "; add it there"
            problem = f'entities/profiles.yaml has no profile "{profile}"{advice}'
            raise keys["profile"].reject(problem)
    return SandboxTemplate(**fields)


def _template(node: Node) -> str:
    if node.is_mapping:
        raise node.reject('must be text; put quotes around it, as in "{repository}"')
    if not (text := node.text()):
        raise node.reject("has no value")
    if "${" in text or re.search(r"[{}]", PLACEHOLDER.sub("", text)):
        raise node.reject('write a claim as {name}: in one pair of braces, with no spaces or "$"')
    return text


def _repository(node: Node) -> str:
    text = _template(node)
    if not REPOSITORY.fullmatch(PLACEHOLDER.sub("a/b", text)):
        raise node.reject('must give owner/name, as "{repository}" or acme/shop does')
    return text


def _jwks(node: Node) -> str:
    """A key set, as a mapping or as JSON in a string."""
    import jwt

    try:
        value = node.json if node.is_mapping or node.is_list else decode(node.text())
        keys = as_object(value).get("keys")
        if any({"d", "k"} & as_object(key).keys() for key in keys or ()):
            raise node.reject("holds a private or shared key; give only the issuer's public keys")
        jwt.PyJWKSet(keys or [])
    except (*MALFORMED, jwt.PyJWTError, AttributeError, TypeError, ValueError):
        raise node.reject('must be a key set, {"keys": [...]}, with a usable public key') from None
    return json.encode({"keys": keys}, order="sorted").decode()


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.encode(parts, order="sorted")).hexdigest()[:32]
