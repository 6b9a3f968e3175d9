"""The unknown principal and resource of a request."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any, get_args

from gateway.builtins import definitions
from gateway.policy import vocabulary
from gateway.policy.context.arguments import LONG_LIMIT
from gateway.policy.vocabulary import (
    PRIMORDIAL,
    PROFILE,
    PROMPT,
    REPOSITORY,
    RESOURCE,
    SANDBOX,
    SERVER,
    TEAM,
    TOOL,
    USER,
    Entity,
    Uid,
)
from gateway.workbench.inventory import Inventory
from gateway.workbench.normalized import NormalizedRevision
from gateway.workbench.prover.directory import Directory
from gateway.workbench.prover.formulas import (
    Formula,
    Term,
    any_of,
    implies,
    is_constant,
    negate,
)
from gateway.workbench.prover.solver import PLAIN, Model, Priority, Solver
from gateway.workbench.prover.texts import given, like, matches, one_of, same
from gateway.workbench.prover.values import (
    UnknownSet,
    Value,
    plain,
)

BUILT_INS = list(Inventory({}, {}).tools)

_NAME = "[a-zA-Z0-9_][a-zA-Z0-9._-]*"
_URI = f"[a-z]+://{PLAIN}"
_FOLDER = "(/[a-zA-Z0-9._-]+)+"
_DEFAULT_IDS = {
    SANDBOX: "some-sandbox",
    USER: "some-user",
    SERVER: "some-server",
    TOOL: "some-tool",
    PROMPT: "some-prompt",
    RESOURCE: "file:///resource",
    PRIMORDIAL: definitions.FIND["name"],
}


class UnknownEntity:
    """A principal or a resource of one type, with any id, attributes and parents."""

    def __init__(
        self,
        solver: Solver,
        kind: str,
        revisions: Sequence[NormalizedRevision],
        *,
        is_new: bool = False,
    ) -> None:
        """With `is_new`, it is a sandbox that is about to be made."""
        self._solver, self.kind = solver, kind
        self.id = solver.string(_DEFAULT_IDS[kind], _URI if kind == RESOURCE else PLAIN)
        is_name = kind in (SANDBOX, SERVER)
        solver.assume(matches(self.id, _NAME) if is_name else negate(same(self.id, "")))
        self.attributes: dict[str, Value] = {}
        self.ids: dict[str, Term] = {kind: self.id}  # Its own, and those of its single parents.
        self.sets: dict[str, UnknownSet] = {}  # The ids of its other parents, by type.
        self.tags: dict[str, Value] = {}  # A sandbox's own.
        self._templates: dict[str, Value] = {}
        if kind != USER:
            self.attributes["uri" if kind == RESOURCE else "name"] = plain("String", self.id)
        if kind in (SANDBOX, USER):
            self.sets[TEAM] = UnknownSet.of_strings(solver, "some-team")
        if kind in (TOOL, RESOURCE, PROMPT):
            self.ids[SERVER] = self._string("server", "some-server")
            solver.assume(matches(self.ids[SERVER], _NAME))
        if kind == TOOL:
            for name in (name for name, one in vocabulary.ATTRIBUTES[TOOL].items() if one is bool):
                self._boolean(name, name in ("destructive", "openWorld", "reviewed"))
        elif kind == PRIMORDIAL:
            solver.prefer(one_of(self.id, BUILT_INS), Priority.REALISTIC)
        elif kind == SERVER:
            self._add_server_attributes()
        elif kind == SANDBOX:
            self._add_sandbox_attributes(
                [name for one in revisions for name in one.policy.profiles], is_new
            )
        if kind == USER:
            solver.add(negate(same(self.id, "")))
        self.directories = {
            one: Directory(solver, one, name, revisions) for one, name in self.ids.items()
        }

    def own_tag(self, name: str) -> Value:
        if name not in self.tags:
            self.tags[name] = plain("String", self._solver.string("/tag"), self._solver.boolean())
        return self.tags[name]

    def filled_in(self, template: str) -> Value:
        """A tag of a sandbox's profile, as `Profile.tags_for` gives it."""
        if template not in self._templates:
            self._templates[template] = self._fill_in(template)
        return self._templates[template]

    def _fill_in(self, template: str) -> Value:
        names = [
            one if f"{{{key}}}" in template else "unused"
            for key, one in (("sandbox", self.id), ("user", self.ids[USER]))
        ]
        if len(pieces := re.split(r"\{\w+\}", template)) == 1:
            return plain("String", template)
        text = self._solver.string("")

        def is_for(sandbox: str, user: str) -> Formula:
            return same(text, template.format(sandbox=sandbox, user=user))

        self._solver.add(
            like(text, pieces), given(names[0], lambda one: given(names[1], partial(is_for, one)))
        )
        return plain(
            "String", text, negate(any_of(*(matches(one, r"\.?\.?|.*/.*") for one in names)))
        )

    def to_entity(self, model: Model) -> Entity:
        name, own = model[self.id], _values_in(model, self.attributes)
        teams = self.sets[TEAM].elements(model) if TEAM in self.sets else []
        if self.kind == USER:
            return vocabulary.user(name, teams)
        if self.kind == SANDBOX:
            tags = _values_in(model, self.tags)
            sandbox = vocabulary.sandbox(
                name,
                own["profile"],
                own["mode"],
                agent=own["agent"],
                user=own["user"],
                teams=teams,
                repositories=own["repositories"],
                tags=tags,
            )
            return (
                vocabulary.new_sandbox(sandbox, own["origin"], own.get("lifetime"))
                if "origin" in own
                else sandbox
            )
        if self.kind == SERVER:
            return _server(name, own)
        if self.kind == PRIMORDIAL:
            return vocabulary.primordial(name)
        server = vocabulary.server(own["server"])
        return Entity(Uid(self.kind, name), tuple(own.items()), (server.uid,), server)

    def _add_sandbox_attributes(self, profiles: list[str], is_new: bool) -> None:
        solver = self._solver
        self.ids[PROFILE] = self._choice("profile", *dict.fromkeys(profiles))
        self.ids[USER] = self._string("user", "")
        self._choice("mode", "dynamic", "static")
        self._string("agent", "")

        def is_lower_case(name: Term, is_member: Formula) -> None:
            solver.add(implies(is_member, not is_constant(name) or name == name.lower()))

        self.sets[REPOSITORY] = self._set("repositories", "owner/repository", is_lower_case)
        if is_new:
            self._choice("origin", *get_args(vocabulary.Origin))
            lifetime = solver.integer(3600)
            solver.add(lifetime > 0, lifetime < LONG_LIMIT)
            solver.prefer(lifetime < 1 << 31, Priority.READABLE)
            self.attributes["lifetime"] = plain("Long", lifetime, solver.boolean())

    def _add_server_attributes(self) -> None:
        solver = self._solver
        kind = self._choice("type", *vocabulary.SERVER_TYPES)
        is_remote = one_of(kind, ("remote-dcr", "remote-no-dcr"))
        self.attributes["requiresNetwork"] = plain("Bool", is_remote)
        url, command = self._string("identityURL", "", _URI), self._string("command", "")
        solver.prefer(same(command, "") == is_remote, Priority.REALISTIC)
        solver.prefer(implies(is_remote, like(url, ["https://", ""])), Priority.REALISTIC)
        self._boolean("requiresOAuth", False)
        self._set("args", "argument")
        is_confined = self._boolean("confined", False)
        solver.assume(implies(is_confined, negate(is_remote)))

        def needs_confinement(_: Term, is_member: Formula) -> None:
            solver.add(implies(is_member, is_confined))

        for name in ("readFolders", "writeFolders", "foldersWithin"):
            self._set(name, "/folder", needs_confinement, _FOLDER)
        self._set("allowedHosts", "example.test", needs_confinement)

    def _string(self, name: str, default: str, readable: str = PLAIN) -> Term:
        return self._attribute(name, "String", self._solver.string(default, readable))

    def _choice(self, name: str, *options: str) -> Term:
        return self._attribute(name, "String", self._solver.choice(*options))

    def _boolean(self, name: str, default: bool) -> Formula:
        return self._attribute(name, "Bool", self._solver.boolean(default))

    def _set(self, name: str, *described: Any) -> Any:
        return self._attribute(name, "Set", UnknownSet.of_strings(self._solver, *described))

    def _attribute(self, name: str, kind: str, value: Any) -> Any:
        self.attributes[name] = plain(kind, value)
        return value


def _values_in(model: Model, values: dict[str, Value]) -> dict[str, Any]:
    cases = {name: case for name, (case,) in values.items() if model[case.guard]}
    return {
        name: one.value.elements(model) if one.type == "Set" else model[one.value]
        for name, one in cases.items()
    }


def _server(name: str, own: dict[str, Any]) -> Entity:
    read, write = own["readFolders"], own["writeFolders"]
    if holder := max(own["foldersWithin"], key=len, default=""):  # It follows from the folders.
        read, write = (
            [one if one.startswith(holder) else holder for one in some] for some in (read, write)
        )
        read = read if read or write else [holder]
    confinement = vocabulary.confinement(read, write, own["allowedHosts"], read + write)
    return vocabulary.server(
        name,
        own["type"],
        own["identityURL"],
        requires_oauth=own["requiresOAuth"],
        command=own["command"],
        args=own["args"],
        confinement=confinement if own["confined"] else None,
    )
