"""`cedargate policy check` and `policy fmt`, which need no gateway."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from gateway.cli.client import connect
from gateway.cli.commands import Report, reports
from gateway.cli.output import finding_lines, note
from gateway.errors import InvalidInput
from gateway.text import count_of

if TYPE_CHECKING:
    from gateway.settings import Settings

Folder = Annotated[
    Path, Argument(metavar="DIR", help="The folder that holds policies/ and entities/.")
]


@reports
def check(
    folder: Folder,
    strict: Annotated[bool, Option("--strict", help="Fail on warnings too.")] = False,
) -> Report:
    """Report a folder's mistakes, each with its line and a repair. Changes nothing."""
    import msgspec

    from gateway.home import Home
    from gateway.policy.compile.revision import files_in_role
    from gateway.revisions.compiler import check_limits, compile_in_child
    from gateway.revisions.folder import normalized, read_folder
    from gateway.settings import load_settings

    settings = load_settings()
    files = normalized(read_folder(folder, settings))
    if not files_in_role(files, "rules") and not files_in_role(files, "misplaced"):
        raise InvalidInput("there is no .cedar file in policies/; `cedargate init` writes one")
    has_gateway = bool(settings.url or Home(settings.home).serving_url())
    if has_gateway:
        with connect(settings) as api:
            findings = api.post("/policy/check", {"files": files})["findings"]
    else:
        check_limits(files, settings)
        findings = msgspec.to_builtins(compile_in_child(files, check=True).findings)
        note("No gateway is running, so names of servers, tools and arguments were not checked.")
    errors = sum(finding["severity"] == "error" for finding in findings)
    warnings = len(findings) - errors
    return Report(
        {"findings": findings, "errors": errors, "warnings": warnings, "registry": has_gateway},
        [*_lines(findings), f"{count_of(errors, 'error')}, {count_of(warnings, 'warning')}"],
        failed=bool(findings if strict else errors),
    )


@reports
def fmt(
    folder: Folder,
    only_check: Annotated[
        bool, Option("--check", help="Write nothing, and fail if a file would change.")
    ] = False,
) -> Report:
    """Lay out every .cedar file under policies/ with Cedar's formatter."""
    import msgspec

    from gateway.revisions.compiler import format_in_child
    from gateway.settings import load_settings

    files = _read_rules(folder, load_settings())
    formatted = format_in_child(files)
    changed = [name for name, text in formatted.files.items() if text != files[name]]
    for name in () if only_check else changed:
        _rewrite(folder / name, formatted.files[name])
    findings = msgspec.to_builtins(formatted.findings)
    verb = "Would format" if only_check else "Formatted"
    lines = [*(f"{verb} {name}" for name in changed), *_lines(findings)]
    return Report(
        {"changed": changed, "findings": findings},
        lines or [f"{count_of(len(files), 'file')} already formatted"],
        failed=bool(findings or (only_check and changed)),
    )


def _lines(findings: list[dict[str, Any]]) -> list[str]:
    """A line for every finding. `finding_lines` would truncate a long list."""
    return [line for finding in findings for line in finding_lines([finding])]


def _read_rules(folder: Path, settings: "Settings") -> dict[str, str]:
    from gateway.revisions.folder import files_under, read_folder, read_text

    read_folder(folder, settings)  # Raises if it is not a policy folder, or is too large.
    try:
        return {
            path.relative_to(folder).as_posix(): read_text(path)
            for part in sorted(folder.iterdir())
            if part.name.lower() == "policies" and part.is_dir()
            for path in files_under(part)
            if path.suffix.lower() == ".cedar"
        }
    except OSError as error:
        raise InvalidInput(f"cannot read {error.filename}: {error.strerror}") from None


def _rewrite(path: Path, text: str) -> None:
    from gateway.home import write_private

    try:
        target = path.resolve()  # Write through a symbolic link, and keep the link.
        mode = target.stat().st_mode
        write_private(target, text.encode())
        target.chmod(mode)
    except OSError as error:
        raise InvalidInput(f"cannot write {path}: {error.strerror}") from None
