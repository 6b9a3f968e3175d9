"""Turns what an operator gives into a server's confinement, and that into a process's."""

import os
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from pathlib import PurePath

from gateway.audit.refusals import RefusalAggregator
from gateway.errors import InvalidInput
from gateway.registry import placeholders
from gateway.registry.confinement import tags as tagging
from gateway.registry.confinement.folders import FolderGuard, real_folder
from gateway.registry.drafts import Draft, about_field
from gateway.registry.server import ConfinementOptions, Definition
from gateway.registry.spec import ServerFields
from gateway.secrets.masking import Masker
from gateway.settings import Settings
from gateway.upstream.confinement.bubblewrap import CannotConfine
from gateway.upstream.confinement.hosts import parse_host
from gateway.upstream.confinement.programs import is_within, links_in, outermost, program_paths
from gateway.upstream.failures import ServerFailure
from gateway.upstream.target import Confinement

_CHOOSE_THE_PROGRAM = {"command", "args", "dir", "url", "confine"}


class Confinements:
    """Checks the folders and hosts that servers are given, and records the hosts they are not."""

    def __init__(self, settings: Settings, refusals: RefusalAggregator | None = None) -> None:
        self._guard = FolderGuard(settings)
        self._refusals = refusals

    def apply(self, draft: Draft, given: ServerFields) -> None:
        """Apply the fields about confinement and tags, once the draft has its command."""
        roots = dict(draft.definition.tag_roots)
        for key, root in given.tag_roots.items():
            roots.pop(key, None)
            if root is not None:
                with about_field("tag_roots"):
                    roots[key] = real_folder(root)
                    self._guard.check(roots[key])
        if (folder := draft.definition.dir) and placeholders.TAG.match(folder):
            with about_field("dir"):
                _check_tagged(folder)
        draft.change(tag_roots=roots, confinement=self._options(draft.definition, given))
        tagging.check_roots(draft.definition, has_new_args=bool(given.args or given.tag_roots))

    def for_process(
        self,
        definition: Definition,
        tags: Mapping[str, str],
        secrets: Collection[str],
        who: Mapping[str, str],
    ) -> Confinement | None:
        """`tags` are real folders, and `who` names the sandbox in records."""
        if (options := definition.confinement) is None:
            return None
        try:
            read = tuple(self._filled(one, tags, is_writable=False) for one in options.read)
            write = tuple(self._filled(one, tags, is_writable=True) for one in options.write)
        except InvalidInput as error:
            raise ServerFailure(definition.name, CannotConfine(error.message).message) from None
        return Confinement(
            read=read,
            write=write,
            program=options.program,
            links=options.links,
            hidden=self._guard.hidden(),
            hosts=tuple(map(parse_host, options.hosts)),
            mask=Masker([*secrets, *map(str.lower, secrets)]).text,
            on_refusal=partial(self._record_refusal, definition.name, who),
        )

    def _options(self, definition: Definition, given: ServerFields) -> ConfinementOptions | None:
        names, before = given.model_fields_set, definition.confinement
        is_implied = given.read_folders or given.write_folders or given.allowed_hosts
        if "confine" in names and not given.confine:
            if is_implied:
                problem = "folders and hosts are for a confined server"
                raise InvalidInput(f"{problem}; confine it, or leave them out", field="confine")
            return None
        if not (before or given.confine or is_implied):
            return None
        kept = before or ConfinementOptions()
        read, write, hosts, program = kept.read, kept.write, kept.hosts, kept.program
        if "read_folders" in names:
            with about_field("read_folders"):
                read = self._folders(given.read_folders, is_writable=False)
        if "write_folders" in names:
            with about_field("write_folders"):
                write = self._folders(given.write_folders, is_writable=True)
        if "allowed_hosts" in names:
            hosts = tuple(dict.fromkeys(str(parse_host(one)) for one in given.allowed_hosts))
        for folder in set(read) & set(write):
            problem = f"{folder} is given both to read and to write"
            raise InvalidInput(f"{problem}; take it out of one list", field="read_folders")
        used = [*given.read_folders, *given.write_folders]
        if definition.executable and (before is None or names & _CHOOSE_THE_PROGRAM):
            paths = program_paths(definition.executable, definition.args, definition.dir)
            program, used = outermost(paths), [*used, *map(str, paths)]
            with about_field("command"):
                for path in program:
                    self._guard.check(path)
        links = kept.links | links_in(path for path in used if path.startswith("/"))
        return ConfinementOptions(read=read, write=write, hosts=hosts, program=program, links=links)

    def _folders(self, texts: Iterable[str], *, is_writable: bool) -> tuple[str, ...]:
        folders = []
        for text in texts:
            if "${" in text:
                folders.append(_check_tagged(text))
            else:
                folders.append(real_folder(text))
                self._guard.check(folders[-1], is_writable=is_writable)
        return tuple(dict.fromkeys(folders))

    def _filled(self, folder: str, tags: Mapping[str, str], *, is_writable: bool) -> str:
        """Checked at each start too, since the gateway's files may have moved."""
        if tag := placeholders.TAG.match(folder):
            folder = os.path.realpath(placeholders.fill_folder(folder, tags))
            if not is_within(folder, [tags[tag[1]]]):
                raise InvalidInput(f'a folder in the tag "{tag[1]}" is a link that leads out of it')
        self._guard.check(folder, is_writable=is_writable)
        return folder

    def _record_refusal(self, server: str, who: Mapping[str, str], host: str) -> None:
        if self._refusals:
            reason = f'server "{server}" is confined, and may not reach {host}'
            fields = {"resource_id": f"{server}:{host}", **who}
            self._refusals.count("host_refusal", reason, {"server": server, "host": host}, fields)


def _check_tagged(folder: str) -> str:
    tag = placeholders.TAG.match(folder)
    rest = folder[tag.end() :] if tag else folder
    is_below = rest[:1] in ("", "/") and ".." not in PurePath(rest).parts
    if not (tag and is_below and rest.isprintable()) or "${" in rest:
        problem = "a folder can hold one placeholder, as in ${tag:KEY} or ${tag:KEY}/src"
        raise InvalidInput(f"{problem}, and then no `..`")
    return folder.rstrip("/")
