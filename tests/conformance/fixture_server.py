"""The tools, prompts and resources that the conformance suite asks of a server, on stdio.

With the argument `handshake` it refuses version 2026-07-28, as an older server does.
"""

import asyncio
import base64
import io
import itertools
import json
import sys
import warnings
import wave
from typing import Annotated

import mcp_types as types
from mcp import MCPError
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.mcpserver.prompts import Prompt
from pydantic import Field

STATELESS = "2026-07-28"
PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAA"
    "DUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg=="
)
IMAGE = {"type": "image", "data": PIXEL, "mimeType": "image/png"}
ROOTS = types.ListRootsRequest(params={})
ANSWER_TYPES = {types.ElicitRequest: types.ElicitResult}
ANSWER_TYPES[types.CreateMessageRequest] = types.CreateMessageResult

server = MCPServer("fixture", log_level="CRITICAL")
numbers = itertools.count(1)


def tool(function):
    name = function.__name__
    server.add_tool(function, f"test_{name}", description=name, structured_output=False)


def prompt(function):
    name = function.__name__
    server.add_prompt(Prompt.from_function(function, f"test_{name}", description=name))


def text(words):
    return {"type": "text", "text": words}


def embedded(uri, words):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": words}}


def result(*content):
    return types.CallToolResult.model_validate({"content": content})


def from_user(*content):
    return [{"role": "user", "content": part} for part in content]


def form(message, **fields):
    schema = {"type": "object", "properties": fields}
    params = types.ElicitRequestFormParams(message=message, requested_schema=schema)
    return types.ElicitRequest(params=params)


def word(name):
    return form(f"Your {name}?", **{name: {"type": "string"}})


def sample(words):
    params = {"messages": from_user(text(words)), "maxTokens": 100}
    return types.CreateMessageRequest.model_validate({"params": params})


def need(state=None, **questions):
    return types.InputRequiredResult(input_requests=questions, request_state=state)


def report(ctx, state=None, **questions):
    """The client's answers as text, or the questions while any answer is missing."""
    answers = ctx.input_responses or {}
    if questions.keys() - answers.keys() or ctx.request_state != state:
        return need(state, **questions)
    shown = {key: answers[key].model_dump(mode="json", exclude_none=True) for key in questions}
    return f"{'state-ok' if state else 'answered'}: {json.dumps(shown)}"


async def ask(ctx, question):
    """One question, in the way of the connection's era."""
    if ctx.protocol_version == STATELESS:
        return report(ctx, question=question)
    answer = await ctx.session.send_request(question, ANSWER_TYPES[type(question)])
    return f"answered: {answer.model_dump_json()}"


@tool
def simple_text():
    return "Plain text."


@tool
def image_content():
    return result(IMAGE)


@tool
def audio_content():
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 1, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(8))
    data = base64.b64encode(file.getvalue()).decode()
    return result({"type": "audio", "data": data, "mimeType": "audio/wav"})


@tool
def embedded_resource():
    return result(embedded("test://embedded-resource", "Embedded."))


@tool
def multiple_content_types():
    return result(text("Three kinds."), IMAGE, embedded("test://mixed-content-resource", "Mixed."))


@tool
def error_handling():
    raise ToolError("This tool always fails.")


async def log_three_lines(ctx):
    for step in ("started", "working", "done"):
        await ctx.log("info", step)
        await asyncio.sleep(0.02)
    return "Logged."


@tool
async def tool_with_logging(ctx: Context):
    return await log_three_lines(ctx)


@tool
async def logging_tool(ctx: Context):
    return await log_three_lines(ctx)


@tool
async def tool_with_progress(ctx: Context):
    for done in (0, 50, 100):
        await ctx.report_progress(done, 100)
        await asyncio.sleep(0.02)
    return "Done."


@tool
async def sampling(prompt: str, ctx: Context):
    return await ask(ctx, sample(prompt))


@tool
async def elicitation(message: str, ctx: Context):
    return await ask(ctx, form(message, username={"type": "string"}, email={"type": "string"}))


@tool
async def elicitation_sep1034_defaults(ctx: Context):
    fields = {
        "name": {"type": "string", "default": "John Doe"},
        "age": {"type": "integer", "default": 30},
        "score": {"type": "number", "default": 95.5},
        "status": {
            "type": "string",
            "enum": ["active", "inactive", "pending"],
            "default": "active",
        },
        "verified": {"type": "boolean", "default": True},
    }
    return await ask(ctx, form("Check the defaults.", **fields))


@tool
async def elicitation_sep1330_enums(ctx: Context):
    plain = {"type": "string", "enum": ["option1", "option2", "option3"]}
    titled = [{"const": f"value{n}", "title": f"Choice {n}"} for n in (1, 2, 3)]
    fields = {
        "untitledSingle": plain,
        "titledSingle": {"type": "string", "oneOf": titled},
        "legacyEnum": {"type": "string", "enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
        "untitledMulti": {"type": "array", "items": plain},
        "titledMulti": {"type": "array", "items": {"anyOf": titled}},
    }
    return await ask(ctx, form("Choose.", **fields))


@tool
def missing_capability(ctx: Context):
    if not (ctx.client_capabilities and ctx.client_capabilities.sampling):
        raise MCPError(-32021, "This needs sampling.", {"requiredCapabilities": {"sampling": {}}})
    return "The client can sample."


@tool
def header_parameter(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]):
    return region


@tool
def streaming_elicitation(ctx: Context):
    return report(ctx, user_name=word("name"))


@tool
async def trigger_tool_change(ctx: Context):
    server.add_tool(lambda: "New.", f"added_{next(numbers)}", description="An added tool.")
    await ctx.notify_tools_changed()
    return "Changed."


@tool
async def trigger_prompt_change(ctx: Context):
    name = f"added_{next(numbers)}"
    server.add_prompt(Prompt.from_function(lambda: "New.", name, description="An added prompt."))
    await ctx.notify_prompts_changed()
    return "Changed."


@tool
def input_required_result_elicitation(ctx: Context):
    return report(ctx, user_name=word("name"))


@tool
def input_required_result_sampling(ctx: Context):
    return report(ctx, capital_question=sample("Name the capital of France."))


@tool
def input_required_result_list_roots(ctx: Context):
    return report(ctx, client_roots=ROOTS)


@tool
def input_required_result_request_state(ctx: Context):
    return report(ctx, "asked", confirm=form("Go on?", ok={"type": "boolean"}))


@tool
def input_required_result_tampered_state(ctx: Context):
    return report(ctx, "asked", confirm=form("Go on?", ok={"type": "boolean"}))


@tool
def input_required_result_multiple_inputs(ctx: Context):
    return report(
        ctx, "asked", user_name=word("name"), greeting=sample("Greet."), client_roots=ROOTS
    )


@tool
def input_required_result_multi_round(ctx: Context):
    if ctx.request_state is None:
        return need("first", step1=word("name"))
    return report(ctx, "second", step2=word("color"))


@tool
def input_required_result_capabilities(ctx: Context):
    questions = {"sampling": sample("Greet."), "elicitation": word("name"), "roots": ROOTS}
    declared = [name for name in questions if getattr(ctx.client_capabilities, name, None)]
    return report(ctx, **{name: questions[name] for name in declared})


@prompt
def input_required_result_prompt(ctx: Context):
    return report(ctx, user_context=word("context"))


@prompt
def simple_prompt():
    return "A plain prompt."


@prompt
def prompt_with_arguments(arg1: str, arg2: str):
    return f"First {arg1}, then {arg2}."


@prompt
def prompt_with_embedded_resource(resourceUri: str):
    return from_user(embedded(resourceUri, "Embedded."), text("Read it."))


@prompt
def prompt_with_image():
    return from_user(IMAGE, text("Describe it."))


@server.resource("test://static-text", description="Text.", mime_type="text/plain")
def static_text():
    return "Some text."


@server.resource("test://static-binary", description="An image.", mime_type="image/png")
def static_binary():
    return base64.b64decode(PIXEL)


@server.resource("test://watched-resource", description="For subscriptions.")
def watched():
    return "Watched."


@server.resource("test://template/{id}/data", description="By id.", mime_type="application/json")
def by_id(id: str):
    return json.dumps({"id": id})


@server.completion()
async def complete(ref, argument, context):
    return types.Completion(values=[argument.value + "s"])


async def acknowledge(ctx, params):
    return types.EmptyResult()


async def serve_handshake_only():
    from mcp.server.runner import serve_loop
    from mcp.server.stdio import stdio_server

    async with stdio_server() as (reader, writer):
        await serve_loop(server._lowlevel_server, reader, writer, lifespan_state=None)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # Logging and sampling are deprecated, and still scored.
    for method, params in {
        "resources/subscribe": types.SubscribeRequestParams,
        "resources/unsubscribe": types.UnsubscribeRequestParams,
        "logging/setLevel": types.SetLevelRequestParams,
    }.items():
        server._lowlevel_server.add_request_handler(method, params, acknowledge)
    if sys.argv[1:] == ["handshake"]:
        asyncio.run(serve_handshake_only())
    else:
        server.run()
