"""Reads entities/profiles.yaml."""

from typing import Literal

from msgspec import Struct

from gateway.errors import InvalidInput
from gateway.policy.compile.yaml_files import Node
from gateway.text import check_name

Mode = Literal["static", "dynamic"]


class Profile(Struct, frozen=True):
    """The settings that the sandboxes of one profile share."""

    mode: Mode = "dynamic"
    servers: tuple[str, ...] | None = None  # None stands for `all`.
    enforcement: Literal["enforce", "audit"] = "enforce"
    record_arguments: bool = False

    def admits(self, server: str) -> bool:
        return self.servers is None or server in self.servers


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
    )
