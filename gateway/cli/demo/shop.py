"""The demo's sample server: a shop's order desk, which does whatever it is asked.

It speaks MCP over stdio with the standard library alone, so that it starts at once.
"""

import inspect
import json
import sys
from collections.abc import Callable
from typing import Any

Json = dict[str, Any]

ORDERS: dict[str, Json] = {
    "A-1001": {"customer": "C-17", "item": "Espresso machine", "dollars": 940, "refunded": 0},
    "A-1002": {"customer": "C-17", "item": "Milk jug", "dollars": 25, "refunded": 0},
    "A-1003": {"customer": "C-42", "item": "Burr grinder", "dollars": 210, "refunded": 0},
}


def find_orders(customer: str) -> Json:
    """List a customer's orders."""
    return {"orders": [key for key, order in ORDERS.items() if order["customer"] == customer]}


def get_order(order: str) -> Json:
    """Show an order, and how much of it was refunded."""
    if order not in ORDERS:
        raise ValueError(f"there is no order {order}")
    return ORDERS[order]


def refund_order(order: str, dollars: int) -> Json:
    """Pay back part or all of an order."""
    found = get_order(order)
    if not 0 < dollars <= found["dollars"] - found["refunded"]:
        raise ValueError(f"${dollars} cannot be refunded on order {order}")
    found["refunded"] += dollars
    return {"refunded": found["refunded"]}


def delete_customer(customer: str) -> Json:
    """Erase a customer and all their orders."""
    erased = find_orders(customer)
    for order in erased["orders"]:
        del ORDERS[order]
    return erased


TOOLS: dict[str, tuple[Callable[..., Json], Json]] = {
    "find_orders": (find_orders, {"readOnlyHint": True}),
    "get_order": (get_order, {"readOnlyHint": True}),
    "refund_order": (refund_order, {"destructiveHint": False}),
    "delete_customer": (delete_customer, {"destructiveHint": True}),
}


def describe(name: str) -> Json:
    function, annotations = TOOLS[name]
    properties = {
        parameter.name: {"type": "integer" if parameter.annotation is int else "string"}
        for parameter in inspect.signature(function).parameters.values()
    }
    return {
        "name": name,
        "description": function.__doc__,
        "inputSchema": {"type": "object", "properties": properties, "required": list(properties)},
        "annotations": annotations,
    }


def call(name: str, arguments: Json) -> Json:
    try:
        text, failed = json.dumps(TOOLS[name][0](**arguments)), False
    except (TypeError, ValueError) as error:
        text, failed = str(error), True
    return {"content": [{"type": "text", "text": text}], "isError": failed}


def answer(method: str, params: Json) -> Json:
    match method:
        case "initialize":
            server = {"name": "shop", "version": "1"}
            greeting = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
            return {"result": {**greeting, "serverInfo": server}}
        case "ping":
            return {"result": {}}
        case "tools/list":
            return {"result": {"tools": [describe(name) for name in TOOLS]}}
        case "tools/call" if params.get("name") in TOOLS:
            return {"result": call(params["name"], params.get("arguments") or {})}
        case "tools/call":
            return {"error": {"code": -32602, "message": "there is no such tool"}}
    return {"error": {"code": -32601, "message": "there is no such method"}}


if __name__ == "__main__":
    for message in map(json.loads, sys.stdin.buffer):
        if "id" in message and "method" in message:
            reply = answer(message["method"], message.get("params") or {})
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
