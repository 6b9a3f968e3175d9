"""An unknown path, URL or other item of a call, and an argument that would give it.

Facts tie an item's fields together as its parser in policy/kinds does.
"""

import posixpath
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Any

from gateway.policy.kinds import KINDS, Unreadable, command
from gateway.workbench.prover.formulas import (
    Formula,
    Term,
    all_of,
    any_of,
    implies,
    is_constant,
    negate,
)
from gateway.workbench.prover.literals import IPV6_START
from gateway.workbench.prover.regexes import joined
from gateway.workbench.prover.solver import PLAIN, Model, Priority, Solver
from gateway.workbench.prover.texts import Excerpt, Text, given, like, matches, same
from gateway.workbench.prover.values import (
    UnknownJson,
    UnknownSet,
    Value,
    equal,
    exists,
    of_type,
    plain,
)

_Describe = Callable[[Term, Formula], None]

_WORD = "[a-z][a-z0-9]*"
_DOMAIN = rf"({_WORD}\.)*{_WORD}"
_HOST = r"([a-z0-9_-]+\.)*[a-z0-9_:-]+"
_PATH = r"/|(/\.*[^./\\][^/\\]*)+"


class Item:
    """An item of one kind. Its fields are made at first use, since each costs the solver time."""

    unusable: Any = ""  # A value that the parser refuses.

    def __init__(self, solver: Solver, kind: str) -> None:
        self._solver = solver
        self._types = KINDS[kind].fields  # Each field is an attribute of the same name.
        self.is_present = solver.boolean(None)
        solver.prefer(negate(self.is_present), Priority.ABSENT)
        self.argument = solver.string("")

    @property
    def value(self) -> Value:
        return plain("Record", self._field, self.is_present)

    def written(self, model: Model) -> Any:
        """The argument that gives this item."""
        raise NotImplementedError

    def is_given_by(self, argument: Value) -> Formula:
        """Ties it to the same argument as `context.args` has it, where that is simple."""
        return True

    def _field(self, name: str) -> Value:
        kind = self._types.get(name)
        return plain(kind.partition("<")[0], getattr(self, name)) if kind else []

    def _set(
        self, default: str, describe: _Describe | None = None, readable: str = PLAIN
    ) -> UnknownSet:
        return UnknownSet.of_strings(self._solver, default, describe or (lambda *_: None), readable)

    def _used(self, model: Model, name: str, default: Any) -> Any:
        """A field's value in a solution, if any rule has read it."""
        if (field := vars(self).get(name)) is None:
            return default
        return field.elements(model) if isinstance(field, UnknownSet) else model[field]

    def _domains_of(self, host: Term, is_name: Formula = True) -> UnknownSet:
        def describe(domain: Term, is_member: Formula) -> None:
            is_above = given(
                domain, lambda one: any_of(same(host, one), like(host, ["", f".{one}"]))
            )
            self._solver.add(is_member == all_of(is_name, is_above))

        return self._set("example.test", describe)


class Path(Item):
    unusable = "~/file"

    @cached_property
    def text(self) -> Term:
        text = self._solver.string("/file", r"(/\.?[a-zA-Z0-9_][a-zA-Z0-9._-]*)+")
        self._solver.add(like(text, ["/", ""]))
        self._solver.assume(matches(text, _PATH))
        return text

    @cached_property
    def name(self) -> Term:
        return Excerpt(self.text, "/")

    @cached_property
    def extension(self) -> Term:
        """It is in lower case, which no regex can follow. So only an example ties it to `text`."""
        lowered = self._solver.string("/file")
        self._solver.assume(
            same(lowered, self.text), negate(matches(lowered, r".*\.[^./]*[A-Z][^./]*"))
        )
        return Excerpt(lowered, ".", before=r".*/\.*[^./][^/]*", stops="/")

    @cached_property
    def parts(self) -> UnknownSet:
        def has(part: str) -> Formula:
            return (
                bool(part) and "/" not in part and matches(self.text, f".*/{joined([part])}(/.*)?")
            )

        return self._set(
            "file", lambda part, is_member: self._solver.add(is_member == given(part, has))
        )

    @cached_property
    def within(self) -> UnknownSet:
        def is_in(folder: str) -> Formula:
            return folder == "/" or (
                bool(folder) and matches(self.text, f"{joined([folder])}(/.*)?")
            )

        def describe(folder: Term, is_member: Formula) -> None:
            # Where a link leads, `within` also has folders that `text` does not start with.
            starts_so = given(folder, is_in)
            self._solver.add(implies(starts_so, is_member))
            self._solver.assume(implies(is_member, starts_so))
            if isinstance(folder, Text):
                self._solver.assume(implies(is_member, matches(folder, _PATH)))
            elif is_constant(folder) and folder.startswith("/") and folder != "/":
                self._solver.add(implies(is_member, self.within.has(posixpath.dirname(folder))))

        return self._set("/", describe)

    def written(self, model: Model) -> Any:
        return self._used(model, "text", "/file")

    def is_given_by(self, argument: Value) -> Formula:
        (string,) = of_type("String", argument)
        is_uri = given(self.text, lambda text: same(string.value, f"file://{text}"))
        is_uri = all_of(like(string.value, ["file:///", ""]), is_uri)
        self._solver.prefer(negate(is_uri), Priority.READABLE)
        return all_of(string.guard, any_of(same(string.value, self.text), is_uri))


class Url(Item):
    unusable = "example.test"

    def _field(self, name: str) -> Value:
        return (
            plain("ipaddr", (self._address,) * 2, self._has_ip)
            if name == "ip"
            else super()._field(name)
        )

    @cached_property
    def scheme(self) -> Term:
        return self._solver.string("https", _WORD)

    @cached_property
    def host(self) -> Term:
        host = self._solver.string("example.test", _DOMAIN)
        self._solver.assume(matches(host, _HOST))
        return host

    @cached_property
    def port(self) -> Term:
        port = self._solver.integer(443)
        self._solver.add(port >= 0, port < 1 << 16)
        return port

    @cached_property
    def path(self) -> Term:
        text = self._solver.string("/")
        self._solver.add(like(text, ["/", ""]))
        return text

    @cached_property
    def hasQuery(self) -> Formula:
        return self._solver.boolean()

    @cached_property
    def domains(self) -> UnknownSet:
        return self._domains_of(self.host, negate(self._has_ip))

    @cached_property
    def _has_ip(self) -> Formula:
        has_ip = self._solver.boolean()
        is_address = matches(self.host, ".*:.*|[0-9.]+")
        self._solver.add(has_ip == is_address)
        return has_ip

    @cached_property
    def _address(self) -> Term:
        address = self._solver.integer(int(IPv4Address("192.0.2.1")))
        self._solver.add(address >= 0, address < IPV6_START + (1 << 128))
        return address

    def written(self, model: Model) -> Any:
        host = self._used(model, "host", "example.test")
        if self._used(model, "_has_ip", False):
            with suppress(ValueError):
                return self._url(model, ip_address(host))
            address = self._used(model, "_address", 1)
            host = (
                IPv4Address(address) if address < IPV6_START else IPv6Address(address - IPV6_START)
            )
        return self._url(model, host)

    def _url(self, model: Model, host: object) -> str:
        scheme, port = self._used(model, "scheme", "https"), self._used(model, "port", None)
        authority = f"[{host}]" if ":" in str(host) else str(host)
        authority += "" if port is None or (scheme, port) == ("https", 443) else f":{port}"
        query = "?query" if self._used(model, "hasQuery", False) else ""
        return f"{scheme}://{authority}{self._used(model, 'path', '/')}{query}"


class Email(Item):
    unusable = "nobody"

    @cached_property
    def address(self) -> Term:
        address = self._solver.string("someone@example.test", f"someone@{_DOMAIN}")
        self._solver.add(like(address, ["", "@", ""]))
        self._solver.assume(matches(address, f"[a-z0-9._+-]+@{_HOST}"))
        return address

    @cached_property
    def domain(self) -> Term:
        return Excerpt(self.address, "@")

    @cached_property
    def domains(self) -> UnknownSet:
        return self._domains_of(self.domain)

    def written(self, model: Model) -> Any:
        return self._used(model, "address", "someone@example.test")


class Command(Item):
    unusable = "echo $(id)"

    @cached_property
    def program(self) -> Term:
        program = self._solver.string("program")
        self._solver.add(self.words.has(program))
        return program

    @cached_property
    def prefixes(self) -> UnknownSet:
        known: list[tuple[list[str], Formula]] = []

        def describe(prefix: Term, is_member: Formula) -> None:
            if not (is_constant(prefix) and (words := _words_of(prefix))):
                return self._solver.assume(negate(is_member))
            starts_so = same(self.program, words[0])
            self._solver.add(is_member == starts_so if len(words) == 1 else True)
            for other, is_other in known:
                if any(a != b for a, b in zip(words, other, strict=False)):
                    self._solver.add(negate(all_of(is_member, is_other)))
            known.append((words, is_member))
            fields = command.record(words)
            names = ("prefixes", "words", "flags")
            implied = (getattr(self, name).has(one) for name in names for one in fields[name])
            return self._solver.add(implies(is_member, all_of(*implied)))

        return self._set("program", describe)

    @cached_property
    def words(self) -> UnknownSet:
        return self._set("word")

    @cached_property
    def flags(self) -> UnknownSet:
        def describe(flag: Term, is_member: Formula) -> None:
            self._solver.assume(implies(is_member, like(flag, ["-", ""])))
            if is_constant(flag):  # As `-rf` gives `-r` and `-f`.
                others = command.record(["", flag.replace("\0", "")])["flags"]
                self._solver.assume(implies(is_member, all_of(*map(self.flags.has, others))))

        return self._set("--flag", describe, f"--{_WORD}")

    def written(self, model: Model) -> Any:
        start = max(map(_words_of, self._used(model, "prefixes", ())), key=len, default=None)
        words = start or [self._used(model, "program", "program")]
        for word in (*self._used(model, "words", ()), *self._used(model, "flags", ())):
            words += [] if word in words else [word]
        return shlex.join(words)


def _words_of(prefix: str) -> list[str]:
    """Empty if no command has this prefix."""
    with suppress(ValueError, Unreadable):
        if (words := shlex.split(prefix)) and command.record(words)["prefixes"][-1] == prefix:
            return words
    return []


class Sql(Item):
    unusable = "not sql"

    @cached_property
    def kind(self) -> Term:
        return self._solver.choice("select", "delete", "update", "insert", "other")

    @cached_property
    def readOnly(self) -> Formula:
        is_read_only, is_query = self._solver.boolean(True), same(self.kind, "select")
        self._solver.add(implies(is_read_only, is_query))
        self._solver.prefer(implies(is_query, is_read_only), Priority.REALISTIC)
        return is_read_only

    @cached_property
    def tables(self) -> UnknownSet:
        return self._set("secrets", readable=f"t_{_WORD}")

    @cached_property
    def functions(self) -> UnknownSet:
        return self._set("random", readable=f"f_{_WORD}")

    def written(self, model: Model) -> Any:
        tables = [
            re.sub(r"^.*[^a-z0-9_.].*$", r'"\g<0>"', one) for one in self._used(model, "tables", ())
        ]
        values = ", ".join(f"{name}(1)" for name in self._used(model, "functions", ())) or "1"
        query = f"select {values}" + (f" from {', '.join(tables)}" if tables else "")
        target = next(iter(tables), "t")
        has_more = len(tables) > 1 or values != "1"
        where = f" where exists ({query})" if has_more else ""
        return {
            "select": query + ("" if self._used(model, "readOnly", True) else " for update"),
            "delete": f"delete from {target}{where}",
            "update": f"update {target} set c = 1{where}",
            "insert": f"insert into {target} {query}",
            "other": f"create table {target} as {query}" if tables else "commit",
        }[self._used(model, "kind", "select")]


class PlainItem(Item):
    unusable: Any = {"key": "value"}  # noqa: RUF012

    def __init__(self, solver: Solver, kind: str) -> None:
        super().__init__(solver, kind)
        self._json = UnknownJson(solver, types=())
        solver.add(self.is_present == exists(self._json.value))

    @property
    def value(self) -> Value:
        return self._json.value

    def written(self, model: Model) -> Any:
        return self._json.to_json(model)

    def is_given_by(self, argument: Value) -> Formula:
        return equal(self._solver, self.value, argument)


ITEMS: dict[str, type[Item]] = {
    "path": Path,
    "url": Url,
    "email": Email,
    "command": Command,
    "sql": Sql,
    "item": PlainItem,
}
