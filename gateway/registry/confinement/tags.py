"""`${tag:KEY}`: a sandbox's tag that names a folder, and the root that it must lie in."""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from gateway.errors import InvalidInput
from gateway.registry import placeholders
from gateway.registry.server import Definition
from gateway.upstream.confinement.programs import is_within
from gateway.upstream.failures import ServerFailure


def check_roots(definition: Definition, *, has_new_args: bool) -> None:
    """In the arguments of an older server, `${tag:KEY}` is text, and stays that."""
    if definition.shared and definition.tag_roots:
        problem = "a shared server has one process for all, so it cannot use a sandbox's tag"
        raise InvalidInput(f"{problem}; leave out --shared", field="tag_roots")
    for key in definition.tag_roots:
        if not re.fullmatch(placeholders.NAME, key):
            problem = 'a tag\'s key may hold only letters, digits, ".", "-" and "_"'
            raise InvalidInput(problem, field="tag_roots")
    in_args = [key for arg in definition.args for key in placeholders.TAG.findall(arg)]
    elsewhere = [
        *chain(*map(placeholders.TAG.findall, _folders(definition))),
        *chain(*map(placeholders.tags_in_template, definition.templates.values())),
    ]
    for key in (*(in_args if has_new_args else ()), *elsewhere):
        if definition.url:
            raise InvalidInput(f"${{tag:{key}}} goes with a local server", field="headers")
        if key not in definition.tag_roots:
            problem = f"${{tag:{key}}} needs the folder that such a tag must be in"
            raise InvalidInput(f"{problem}; add --tag-root {key}=DIR", field="tag_roots")
    for key in definition.tag_roots.keys() - {*in_args, *elsewhere}:
        problem = f"{key} has a tag root, but no folder, argument or variable holds ${{tag:{key}}}"
        advice = f"in a shell, put that in single quotes, or edit with --unset-tag-root {key}"
        raise InvalidInput(f"{problem}; {advice}", field="tag_roots")


def resolve(definition: Definition, tags: Mapping[str, str]) -> dict[str, str]:
    """The real folder that each of the server's tags names. A message may reach the agent."""
    folders = {}
    for key, root in definition.tag_roots.items():
        if (value := tags.get(key)) is None:
            problem = f'needs the tag "{key}", which this sandbox lacks'
            raise ServerFailure(definition.name, f"{problem}; create it with --tag {key}=DIR")
        is_path = value.startswith("/") and value.isprintable()
        folders[key] = os.path.realpath(value) if is_path else ""
        need = f'needs this sandbox\'s tag "{key}" to be {root} or a folder inside it'
        if not is_within(folders[key], [root]):
            cause = "it leads elsewhere" if is_path else "it is not an absolute path"
            raise ServerFailure(definition.name, f"{need}, but {cause}")
        if not os.path.isdir(folders[key]):  # noqa: PTH112 (Path.is_dir raises on a long name)
            raise ServerFailure(definition.name, f"{need}, but no such folder exists")
    return folders


@contextmanager
def stand_ins(definition: Definition) -> Iterator[dict[str, str]]:
    """An empty folder for each tag, to list a server that no sandbox has asked for."""
    if not definition.tag_roots:
        yield {}
        return
    with tempfile.TemporaryDirectory(prefix="cedargate-", ignore_cleanup_errors=True) as parent:
        folders = {key: os.path.realpath(f"{parent}/tag-{key}") for key in definition.tag_roots}
        for folder in (*folders.values(), *filter(placeholders.TAG.match, _folders(definition))):
            Path(placeholders.fill_folder(folder, folders)).mkdir(parents=True, exist_ok=True)
        yield folders


def _folders(definition: Definition) -> tuple[str, ...]:
    given = definition.confinement.folders if definition.confinement else ()
    return (*given, definition.dir or "")
