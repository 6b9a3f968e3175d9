"""Reads entities/*.json, which is in Cedar's entity format."""

import json
from collections.abc import Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

import cedarpy

from gateway.errors import did_you_mean
from gateway.policy import vocabulary
from gateway.policy.compile.findings import Rejected
from gateway.policy.engine.entities import uid_of
from gateway.policy.vocabulary import Uid
from gateway.protocol import Json

# What a file may declare, and the parents that each may have. A parent of the wrong type would
# let a file claim that one server's tools are another's.
PARENT_TYPES = {
    vocabulary.USER: {vocabulary.TEAM},
    vocabulary.TEAM: {vocabulary.TEAM},
    vocabulary.PROFILE: {vocabulary.TEAM},
    vocabulary.REPOSITORY: {vocabulary.TEAM},
    vocabulary.SANDBOX: {vocabulary.TEAM},
    vocabulary.SERVER: {vocabulary.SERVER_GROUP},
    vocabulary.SERVER_GROUP: {vocabulary.SERVER_GROUP},
}
_KEYS = ("uid", "attrs", "parents", "tags")
_UID_FORM = 'must look like {"type": "MCP::Team", "id": "NAME"}'


def parse_entities(file: str, text: str) -> Iterator[tuple[int, Json]]:
    """Each entity, with the line that it starts on."""
    try:
        entities = json.loads(text or "[]", object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise Rejected(file, error.lineno, f"not valid JSON: {error.msg}") from None
    except (ValueError, RecursionError) as error:
        raise Rejected(file, 0, f"not valid JSON: {error}") from None
    if not isinstance(entities, list):
        raise Rejected(file, 1, "must be a JSON array of entities")
    for position, (line, entity) in enumerate(zip(_item_lines(text), entities, strict=False)):
        try:
            yield line, _checked(entity)
        except ValueError as error:
            raise Rejected(file, line, f"[{position}]{error}") from None


def check_hierarchy(entities: list[Json], locations: Mapping[Uid, tuple[str, int]]) -> None:
    parents = {uid_of(one["uid"]): list(map(uid_of, one["parents"])) for one in entities}
    try:
        TopologicalSorter(parents).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        path = " in ".join(f'"{uid.id}"' for uid in cycle)
        raise Rejected(*locations[cycle[0]], f"the parents form a cycle: {path}") from None


def _checked(entity: Any) -> Json:
    if not isinstance(entity, dict):
        raise ValueError(": must be an object with a uid")
    for key in entity.keys() - set(_KEYS):
        raise ValueError(f': unknown key "{key}"{did_you_mean(key, _KEYS)}')
    entity = {"attrs": {}, "parents": [], **entity}
    kind = _type_of(entity.get("uid"), ".uid")
    if kind not in PARENT_TYPES:
        advice = f"; files can declare {', '.join(PARENT_TYPES)}"
        if kind not in vocabulary.ATTRIBUTES:
            advice = did_you_mean(kind, PARENT_TYPES) or advice
        raise ValueError(f'.uid: the type "{kind}" cannot be declared{advice}')
    if not isinstance(entity["parents"], list):
        raise ValueError(".parents: must be an array")
    for parent in entity["parents"]:
        if (parent_kind := _type_of(parent, ".parents")) not in PARENT_TYPES[kind]:
            allowed = " or ".join(PARENT_TYPES[kind])
            raise ValueError(f".parents: a {kind} can be in {allowed}, not in {parent_kind}")
    for key in ("attrs", "tags"):
        _check_values(key, entity.get(key, {}))
    for name in entity["attrs"].keys() & vocabulary.ATTRIBUTES.get(kind, {}).keys():
        raise ValueError(f".attrs.{name}: the gateway sets this attribute; remove it")
    return dict(entity)


def _check_values(key: str, values: Any) -> None:
    if not isinstance(values, dict):
        raise ValueError(f".{key}: must be an object")
    for name, value in values.items():
        probe = {"uid": {"type": "Probe", "id": ""}, "attrs": {"value": value}, "parents": []}
        try:
            cedarpy.Entities.from_json_str(json.dumps([probe]))
        except ValueError:
            problem = "is not a Cedar value (Cedar has no null and no fractions)"
            raise ValueError(f".{key}.{name}: {problem}") from None


def _type_of(reference: Any, key: str) -> str:
    try:
        uid = uid_of(reference)
    except (KeyError, TypeError, AttributeError):
        raise ValueError(f"{key}: {_UID_FORM}") from None
    if not isinstance(uid.type, str) or not isinstance(uid.id, str):
        raise ValueError(f"{key}: {_UID_FORM}")
    return uid.type


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    found: Json = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f'the key "{key}" is given twice in one object')
        found[key] = value
    return found


def _item_lines(text: str) -> Iterator[int]:
    """The line of each item of a JSON array that is known to be valid."""
    decoder, line, counted_to = json.JSONDecoder(), 1, 0
    position = text.find("[") + 1
    while position:
        while text[position] in " \t\r\n,":
            position += 1
        if text[position] == "]":
            return
        line += text.count("\n", counted_to, position)
        counted_to = position
        yield line
        _, position = decoder.raw_decode(text, position)
