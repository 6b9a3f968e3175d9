"""What commands share: groups, common flags such as `--json`, and checks on arguments."""

import functools
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import typer

from gateway.cli.output import say, say_json
from gateway.errors import Conflict, InvalidInput
from gateway.text import check_name, printable

T = TypeVar("T")
Force = Annotated[bool, typer.Option("--force", "-f", help="Do not ask for confirmation.")]
ServerName = Annotated[str, typer.Argument(metavar="NAME", help="The server's name.")]
_AsJson = Annotated[bool, typer.Option("--json", help="Print only JSON.")]
FORMAT = typer.Option("--format", case_sensitive=False, help="json is the same as --json.")
_Format = Annotated[Literal["table", "json"], FORMAT]


@dataclass(frozen=True)
class Report:
    """A command's result: `data` is printed for `--json`, and `lines` otherwise."""

    data: Any
    lines: Sequence[str]
    failed: bool = False


def group(description: str) -> typer.Typer:
    # Plain help starts faster, and a plain traceback shows no local variables, such as tokens.
    return typer.Typer(
        help=description,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def reports(command: Callable[..., Report]) -> Callable[..., None]:
    """Give a command `--json` and `--format`, and print the Report that it returns.

    A command with more formats declares `output_format` itself, and gives its `lines` in that one.
    """
    own = inspect.signature(command).parameters

    @functools.wraps(command)
    def run(*, as_json: bool, output_format: str, **arguments: Any) -> None:
        if as_json and output_format not in ("table", "json"):
            raise typer.BadParameter(f"give --json or --format {output_format}, not both")
        chosen = {"output_format": output_format} if "output_format" in own else {}
        report = command(**arguments, **chosen)
        if as_json or output_format == "json":
            say_json(report.data)
        elif report.lines:
            say(*report.lines)
        if report.failed:
            raise typer.Exit(1)

    keyword = inspect.Parameter.KEYWORD_ONLY
    common = (
        inspect.Parameter("as_json", keyword, default=False, annotation=_AsJson),
        inspect.Parameter("output_format", keyword, default="table", annotation=_Format),
    )
    return _with_parameters(run, [*own.values(), *(one for one in common if one.name not in own)])


def with_flags(
    name: str, flags: Callable[..., Any]
) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Add the parameters of `flags` to a command, and pass it the result of `flags` as `name`."""

    def decorate(command: Callable[..., T]) -> Callable[..., T]:
        shared = inspect.signature(flags).parameters

        @functools.wraps(command)
        def run(**arguments: Any) -> T:
            given = flags(**{key: arguments.pop(key) for key in shared})
            return command(**arguments, **{name: given})

        parameters = [
            one.replace(kind=inspect.Parameter.KEYWORD_ONLY)
            for own in inspect.signature(command).parameters.values()
            for one in (shared.values() if own.name == name else [own])
        ]
        return _with_parameters(run, parameters)

    return decorate


def _with_parameters(
    function: Callable[..., T], parameters: list[inspect.Parameter]
) -> Callable[..., T]:
    vars(function)["__signature__"] = inspect.Signature(parameters)
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return function


def is_for_subcommand(context: typer.Context) -> bool:
    """For a group that is a command too. Its flags before a subcommand would be ignored."""
    values = context.params
    given = (one for one in context.command.params if values[one.name] not in (one.default, ()))
    if (subcommand := context.invoked_subcommand) and (stray := next(given, None)):
        raise typer.BadParameter(f"it cannot come before `{subcommand}`", param_hint=stray.opts[0])
    return subcommand is not None


def only_value(values: Sequence[str] | None, flag: str) -> str | None:
    """For a flag where keeping only the last of several would pass for acting on them all."""
    if values and values[1:]:
        raise typer.BadParameter("give it once; run the command again for each", param_hint=flag)
    return values[0] if values else None


def server_path(name: str) -> str:
    return f"/servers/{check_name('server', name)}"


def confirm(question: str, force: bool) -> None:
    if not force and sys.stdin.isatty():
        typer.confirm(printable(question), abort=True, err=True)


def comma_separated(values: Sequence[str]) -> list[str]:
    return [name for value in values for part in value.split(",") if (name := part.strip())]


def require_new(path: Path, what: str) -> None:
    """Refuse, before any work begins, to overwrite a file that may be the only copy of its data."""
    if os.path.lexists(path):
        raise Conflict(f"{path} exists, and {what} is never overwritten; name a new file")
    if not path.parent.is_dir():
        raise InvalidInput(f"there is no folder {path.parent} for {what}")
