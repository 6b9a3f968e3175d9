"""Reads entities/profiles.yaml."""

import re
from typing import Literal

from msgspec import Struct

from gateway import clock
from gateway.errors import InvalidInput
from gateway.policy.compile.yaml_files import Node
from gateway.policy.decision import Outcome
from gateway.text import check_name

Mode = Literal["static", "dynamic"]
Approver = Literal["client", "operator"]

_PLACEHOLDER = re.compile(r"\{(user|sandbox)\}")


class Profile(Struct, frozen=True):
    """The settings that the sandboxes of one profile share."""

    mode: Mode = "dynamic"
    servers: tuple[str, ...] | None = None  # None stands for `all`.
    enforcement: Literal["enforce", "audit"] = "enforce"
    record_arguments: bool = False
    tags: tuple[tuple[str, str], ...] = ()  # Each name, with the template of its value.
    approver: Approver = "client"  # Who is asked, unless a rule asks for an operator.
    approval_wait: float = 0  # For how many seconds a call stays open for an operator's answer.

    def admits(self, server: str) -> bool:
        return self.servers is None or server in self.servers

    def lets_through(self, outcome: Outcome) -> bool:
        """The one place where audit mode is applied: it records denials, and enforces none."""
        return outcome is Outcome.ALLOW or self.enforcement == "audit"

    def tags_for(self, sandbox: str, user: str) -> dict[str, str]:
        """A tag is left out if a name in it could point a path at another's folder."""
        names = {"sandbox": sandbox, "user": user}
        unsafe = {key for key, name in names.items() if name in ("", ".", "..") or "/" in name}
        return {
            tag: _PLACEHOLDER.sub(lambda found: names[found[1]], template)
            for tag, template in self.tags
            if unsafe.isdisjoint(_PLACEHOLDER.findall(template))
        }


def parse_profiles(file: str, text: str) -> dict[str, Profile]:
    profiles = {}
    for name, node in Node.parse(file, text).mapping().items():
        try:
            check_name("profile", name)
        except InvalidInput as error:
            raise node.reject(error.message) from None
        if name != "default" and name.lower() == "default":
            raise node.reject('names keep their letter case; write "default"')
        profiles[name] = _profile(node.mapping(Profile.__struct_fields__))
    return profiles


def _profile(keys: dict[str, Node]) -> Profile:
    servers = keys.get("servers")
    if servers and not servers.is_list and servers.text().lower() != "all":
        raise servers.reject(f"must be `all` or a list, such as [{servers.text()}]")
    enforcement = keys.get("enforcement")
    return Profile(
        mode=keys["mode"].choice("static", "dynamic") if "mode" in keys else "dynamic",
        servers=servers.texts() if servers and servers.is_list else None,
        enforcement=enforcement.choice("enforce", "audit") if enforcement else "enforce",
        record_arguments="record_arguments" in keys and keys["record_arguments"].flag(),
        tags=_tags(keys["tags"]) if "tags" in keys else (),
        approver=keys["approver"].choice("client", "operator") if "approver" in keys else "client",
        approval_wait=_seconds(keys["approval_wait"]) if "approval_wait" in keys else 0,
    )


def _seconds(node: Node) -> float:
    try:
        return 0 if node.text() == "0" else clock.parse_duration(node.text()).total_seconds()
    except InvalidInput as error:
        raise node.reject(error.message) from None


def _tags(node: Node) -> tuple[tuple[str, str], ...]:
    tags = {}
    for name, value in node.mapping().items():
        if value.is_mapping:
            raise value.reject('must be text; put quotes around it, as in "{user}"')
        tags[name] = value.text()
        if re.search(r"[{}]", _PLACEHOLDER.sub("", tags[name])):
            raise value.reject("only {user} and {sandbox} can be filled in")
    return tuple(sorted(tags.items()))
