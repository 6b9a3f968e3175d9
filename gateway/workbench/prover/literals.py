"""Cedar's constants, from rules and from entities/*.json."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from ipaddress import ip_network
from typing import Any

import cedarpy

from gateway.policy.engine.entities import reference_in
from gateway.protocol import as_object, encode
from gateway.workbench.prover.formulas import (
    Unsupported,
)
from gateway.workbench.prover.solver import Solver
from gateway.workbench.prover.values import DECIMAL_SCALE, KnownSet, Reference, Value, plain, record

MILLISECONDS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
EPOCH = datetime.fromtimestamp(0, UTC)
IPV6_START = 1 << 32  # Addresses are integers, and those of IPv6 come after those of IPv4.

_TYPES = {bool: "Bool", int: "Long", str: "String"}


def literal(solver: Solver, value: Any) -> Value:
    """Of a value in Cedar's JSON."""
    if isinstance(value, list):
        return plain("Set", KnownSet(solver, [literal(solver, one) for one in value]))
    if not isinstance(value, dict):
        return plain(_TYPES[type(value)], value)
    if value.keys() & {"__entity", "__extn"}:
        if uid := reference_in(value):
            return plain("Entity", Reference(*uid))
        call = as_object(value.get("__extn"))
        return construct(str(call.get("fn")), call.get("arg"))
    return record({key: literal(solver, one) for key, one in value.items()})


def construct(function: str, text: Any) -> Value:
    """Such as `decimal("1.5")`. Cedar itself says whether the text is well formed."""
    if function not in CONSTRUCTORS or not isinstance(text, str):
        raise Unsupported
    attributes = {"value": {"__extn": {"fn": function, "arg": text}}}
    probe = {"uid": {"type": "Probe", "id": ""}, "attrs": attributes, "parents": []}
    try:
        cedarpy.Entities.from_json_str(encode([probe]).decode())
    except ValueError:
        return []
    kind, parse = CONSTRUCTORS[function]
    try:
        return plain(kind, parse(text))
    except ValueError:  # Such as the year 0.
        raise Unsupported from None


def addresses(text: str) -> tuple[int, int]:
    """The first and the last of a range."""
    network = ip_network(text, strict=False)
    start = IPV6_START if network.version == 6 else 0
    return start + int(network.network_address), start + int(network.broadcast_address)


def _datetime(text: str) -> int:
    time = datetime.fromisoformat(text)
    return (time.replace(tzinfo=time.tzinfo or UTC) - EPOCH) // timedelta(milliseconds=1)


def _duration(text: str) -> int:
    total = sum(int(count) * MILLISECONDS[unit] for count, unit in re.findall(r"(\d+)(\D+)", text))
    return -total if text.startswith("-") else total


CONSTRUCTORS: dict[str, tuple[str, Any]] = {
    "decimal": ("decimal", lambda text: int(Decimal(text) * DECIMAL_SCALE)),
    "datetime": ("datetime", _datetime),
    "duration": ("duration", _duration),
    "ip": ("ipaddr", addresses),
}
