"""Writes an expression in Cedar's JSON form as Cedar source text."""

import json

from gateway.policy import expressions
from gateway.policy.context.keys import as_written
from gateway.policy.expressions import Expression

_ARITHMETIC = ("+", "-", "*")
_INFIX = ("||", "&&", "==", "!=", "<", "<=", ">", ">=", "in", *_ARITHMETIC)
_CONSTRUCTORS = ("decimal", "datetime", "duration", "ip")


def cedar_text(expression: Expression) -> str:
    operator, body = expressions.parts(expression)
    if uid := expressions.entity_literal(expression):
        return f"{uid.type}::{_quoted(uid.id)}"
    if operator == "Value":
        return json.dumps(body, ensure_ascii=False)
    if operator == "Var":
        return str(body)
    if operator in ("&&", "||"):
        return f" {operator} ".join(
            _operand(one) if one.keys() & {"&&", "||", "if-then-else"} else cedar_text(one)
            for one in expressions.operands(operator, expression)
        )
    if operator in _INFIX:
        return f" {operator} ".join(
            cedar_text(one)
            if one.keys() & _ARITHMETIC and operator not in _ARITHMETIC
            else _operand(one)
            for one in (body["left"], body["right"])
        )
    if operator in ("!", "neg"):
        return ("!" if operator == "!" else "-") + _operand(body["arg"])
    if operator in (".", "has"):
        name = as_written(body["attr"])
        if operator == "has":
            return f"{_operand(body['left'])} has {name if name.isidentifier() else _quoted(name)}"
        return _operand(body["left"]) + (
            f".{name}" if name.isidentifier() else f"[{_quoted(name)}]"
        )
    if operator == "is":
        within = f" in {_operand(body['in'])}" if "in" in body else ""
        return f"{_operand(body['left'])} is {body['entity_type']}{within}"
    if operator == "like":
        pattern = "".join(
            "*" if isinstance(one, str) else _quoted(one["Literal"])[1:-1].replace("*", "\\*")
            for one in body["pattern"]
        )
        return f'{_operand(body["left"])} like "{pattern}"'
    if operator == "if-then-else":
        return " ".join(f"{word} {cedar_text(body[word])}" for word in ("if", "then", "else"))
    if operator == "Record":
        pairs = (f"{_quoted(key)}: {cedar_text(value)}" for key, value in body.items())
        return "{" + ", ".join(pairs) + "}"
    items = expressions.children(expression)
    texts = list(map(cedar_text, items))
    if operator == "Set":
        return f"[{', '.join(texts)}]"
    if operator in _CONSTRUCTORS:
        return f"{operator}({', '.join(texts)})"
    return f"{_operand(items[0])}.{operator}({', '.join(texts[1:])})"


def _operand(expression: Expression) -> str:
    is_loose = expressions.parts(expression)[0] in (*_INFIX, "has", "is", "like", "if-then-else")
    return f"({cedar_text(expression)})" if is_loose else cedar_text(expression)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
