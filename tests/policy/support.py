"""Compiles small policies in this process, and asks them about one tool."""

from gateway.policy import vocabulary
from gateway.policy.compile.revision import compile_revision
from gateway.policy.decide import Request, decide, hidden_because
from gateway.policy.engine.policy import Policy

SANDBOX = vocabulary.sandbox("box")
SERVER = vocabulary.server("srv")


def policy_from(files):
    compiled = compile_revision(files)
    assert not compiled.errors, compiled.errors
    return Policy("revision", compiled)


def policy_of(*rules):
    return policy_from({"policies/main.cedar": "\n".join(rules)})


def declaring(arguments, *rules, **more):
    """A policy with this text as entities/arguments.yaml."""
    files = {"policies/main.cedar": "\n".join(rules), "entities/arguments.yaml": arguments}
    return policy_from(files | more)


def rule(effect, condition="true", action="invokeTool"):
    scope = f'principal, action == MCP::Action::"{action}", resource'
    return f"{effect} ({scope}) when {{ {condition} }};"


def permit(condition="true", action="invokeTool"):
    return rule("permit", condition, action)


def forbid(condition="true", action="invokeTool"):
    return rule("forbid", condition, action)


def approve(condition="true", action="invokeTool"):
    return '@requireApproval("check") ' + permit(condition, action)


def unless_approved(condition="true", action="invokeTool"):
    return '@unlessApproved("check") ' + forbid(condition, action)


def track(annotations, condition="true", resource="resource"):
    scope = f'principal, action == MCP::Action::"track", {resource}'
    return f"{annotations} permit ({scope}) when {{ {condition} }};"


def tool(name="t", server=SERVER, reviewed=True, **hints):
    return vocabulary.tool(server, {"name": name, "annotations": hints}, reviewed=reviewed)


def call(policy, arguments=None, schema=None, resource=None, principal=SANDBOX):
    request = Request(principal, "invokeTool", resource or tool(), arguments or {}, schema)
    return decide(policy, request)


def is_listed(policy, item=None, action="invokeTool", **options):
    return hidden_because(policy, SANDBOX, action, item or tool(), **options) is None
