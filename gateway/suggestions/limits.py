"""The folders, hosts, mail domains, commands and URIs that a rule allows, and its tests of them."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable
from posixpath import commonprefix, dirname
from typing import ClassVar

from gateway.suggestions.quoting import cedar_set, cedar_string, is_one_of, starts_with
from gateway.suggestions.values import Value, Values

MAX_VALUES = 100  # Of one kind in one rule.
_MAX_REMEMBERED = 10_000
_MAX_FLAGS = 100


class Limit(ABC):
    """The values of one kind that some calls used."""

    noun: ClassVar[str]
    exact_field: ClassVar[str] = ""  # What `Value.exact` is in Cedar.
    unused: ClassVar[str]  # A group for a test case that is to be denied.

    def __init__(self) -> None:
        self.groups: set[str] = set()
        self.excluded: set[str] = set()
        self.is_optional = False
        self.is_widened = False
        self.unknown = ""  # If this is set, it says why the kind is not limited.
        self._exact: set[int] = set()  # Hashes, since these can be many and long.

    @property
    def allowed(self) -> set[str]:
        """All that its rule names."""
        return self.groups

    def add(self, value: Value) -> None:
        if len(self._exact) < _MAX_REMEMBERED:
            self._exact.add(hash(value.exact))
        if not self.unknown:
            self._include(value)
            while len(self.groups) > MAX_VALUES:
                self._widen()

    def covers(self, value: Value) -> bool:
        return value.group in self.groups

    def can_exclude(self, value: Value) -> bool:
        """Whether it is sure that no call here had exactly this value."""
        has_room = len(self._exact) < _MAX_REMEMBERED and len(self.excluded) < MAX_VALUES
        # A value that was not kept, as when it is masked, may have been this one.
        is_new = self._exact.isdisjoint((hash(value.exact), hash("")))
        return has_room and bool(value.exact) and is_new

    def condition(self, kind: str) -> str:
        if not self.allowed:
            return f"!(context has {kind})"
        test = self._test_with_exclusions()
        if self.is_optional:
            return f"(!(context has {kind}) || {test})"
        return f"context has {kind} && {test}"

    def example(self, group: str) -> str:
        """A value in this group, for a test case."""
        return group

    def _test_with_exclusions(self) -> str:
        tests = self._tests()
        test = tests[0] if len(tests) == 1 else f"({' || '.join(tests)})"
        if self.excluded:
            test += f" && !{cedar_set(self.excluded)}.contains({self.exact_field})"
        return test

    @abstractmethod
    def _tests(self) -> list[str]:
        """Cedar tests, of which an item must pass one."""

    def _include(self, value: Value) -> None:
        self.groups.add(value.group)

    def _widen(self) -> None:
        self.unknown = f"it used more than {MAX_VALUES}"
        self.groups.clear()


class Folders(Limit):
    """Folders with all that is in them. None is inside another.

    It also has single paths, of calls that failed. Those are never merged into a folder.
    """

    noun, exact_field = "paths", "context.path.text"
    unused = "/not-used/example"

    def __init__(self) -> None:
        super().__init__()
        self._alone: set[str] = set()

    @property
    def allowed(self) -> set[str]:
        return self.groups | self._alone

    def covers(self, value: Value) -> bool:
        return value.exact in self._alone or self._is_inside(value.exact or value.group)

    def _is_inside(self, path: str) -> bool:
        while path not in self.groups and path != "/":
            path = dirname(path)
        return path in self.groups

    def _include(self, value: Value) -> None:
        if self._is_inside(value.group):
            return
        if not value.is_alone:
            start = f"{value.group.rstrip('/')}/"
            self.groups = {one for one in self.groups if not one.startswith(start)} | {value.group}
        elif len(self._alone) < MAX_VALUES:
            self._alone.add(value.group)

    def _widen(self) -> None:
        """The deepest folders give way to their parents."""
        depth = max(one.count("/") for one in self.groups)
        if depth == 1:
            super()._widen()
        self.groups = {dirname(one) if one.count("/") == depth else one for one in self.groups}
        self.is_widened = True

    def _tests(self) -> list[str]:
        tests = []
        if len(self.groups) == 1:
            tests.append(f"context.path.within.contains({cedar_string(min(self.groups))})")
        elif self.groups:
            tests.append(f"context.path.within.containsAny({cedar_set(self.groups)})")
        if alone := [one for one in self._alone if not self._is_inside(one)]:
            tests.append(is_one_of(self.exact_field, alone))
        return tests


class Origins(Limit):
    """Hosts, each with its scheme and port."""

    noun = "hosts"
    unused = "https://not-used.example:443"

    def _tests(self) -> list[str]:
        hosts = defaultdict(list)
        for origin in sorted(self.groups):
            scheme, _, address = origin.partition("://")
            host, _, port = address.rpartition(":")
            hosts[scheme, port].append(host.strip("[]"))
        return [
            f"context.url.scheme == {cedar_string(scheme)} && context.url.port == {port} && "
            + is_one_of("context.url.host", names)
            for (scheme, port), names in hosts.items()
        ]


class MailDomains(Limit):
    """The domains of recipients, without their subdomains."""

    noun, exact_field = "mail domains", "context.email.address"
    unused = "not-used.example"

    def example(self, group: str) -> str:
        return f"test-case@{group}"

    def _tests(self) -> list[str]:
        return [is_one_of("context.email.domain", self.groups)]


class Commands(Limit):
    """Programs or their subcommands, each with its flags."""

    noun = "commands"
    unused = "not-used"

    def __init__(self) -> None:
        super().__init__()
        self.flags: dict[str, frozenset[str] | None] = {}  # None stands for any.

    def covers(self, value: Value) -> bool:
        starts = self.groups & {value.group, value.group.rpartition(" ")[0]}
        return any(_has_all(self.flags[start], value.flags) for start in starts)

    def _include(self, value: Value) -> None:
        super()._include(value)
        known = self.flags.get(value.group, frozenset())
        flags = None if known is None or value.flags is None else known | value.flags
        self.flags[value.group] = None if flags is None or len(flags) > _MAX_FLAGS else flags

    def _tests(self) -> list[str]:
        tests = []
        for start in sorted(self.groups):
            test = f"context.command.prefixes.contains({cedar_string(start)})"
            if flags := self.flags[start]:
                test += f" && {cedar_set(flags)}.containsAll(context.command.flags)"
            elif flags is not None:
                test += " && context.command.flags.isEmpty()"
            tests.append(test)
        return tests


class Uris(Limit):
    """The URIs of resources. Some stand for all that start with them."""

    noun, exact_field = "resources", "resource.uri"
    unused = "not-used://example"

    def __init__(self) -> None:
        super().__init__()
        self.starts: set[str] = set()

    def covers(self, value: Value) -> bool:
        is_listed = value.exact and value.exact in self.groups
        return bool(is_listed) or value.group.startswith(tuple(self.starts))

    def condition(self, kind: str) -> str:
        return self._test_with_exclusions()

    def _include(self, value: Value) -> None:
        if not self.covers(value):
            self.groups.add(value.group)
            self.starts.update([] if value.exact else [value.group])

    def _widen(self) -> None:
        """The URIs of the most used scheme give way to what they all start with."""
        by_scheme = defaultdict(list)
        for uri in self.groups:
            by_scheme[uri.partition(":")[0]].append(uri)
        uris = max(by_scheme.values(), key=len)
        if len(uris) == 1:
            super()._widen()
            return
        start = commonprefix(uris)
        start = start[: start.rfind("/") + 1] or start
        self.groups = self.groups.difference(uris) | {start}
        self.starts = self.starts.difference(uris) | {start}
        self.is_widened = True

    def _tests(self) -> list[str]:
        whole = self.groups - self.starts
        tests = [is_one_of("resource.uri", whole)] if whole else []
        return tests + [starts_with("resource.uri", start) for start in sorted(self.starts)]


_LIMITS: dict[str, type[Limit]] = {
    "path": Folders,
    "url": Origins,
    "email": MailDomains,
    "command": Commands,
    "uri": Uris,
}


class Scope:
    """What some calls of one tool used: a limit for each kind of argument that it takes."""

    def __init__(self) -> None:
        self.calls = 0
        self.limits: dict[str, Limit] = {}

    @property
    def narrowed(self) -> dict[str, Limit]:
        return {kind: one for kind, one in sorted(self.limits.items()) if not one.unknown}

    def add(self, values: Values) -> None:
        self.calls += 1
        for kind in {*values.found, *values.lacking, *values.unknown}:
            limit = self.limits.get(kind) or self.limits.setdefault(kind, _LIMITS[kind]())
            limit.unknown = limit.unknown or values.unknown.get(kind, "")
            limit.is_optional |= kind in values.lacking
            for value in values.found.get(kind, ()):
                limit.add(value)

    def keep_out(self, values: Values) -> bool:
        """Makes sure that a call does not match. False if it is like those that must."""
        items: list[tuple[Limit, Value]] = []
        for kind, limit in self.narrowed.items():
            is_missing = kind in values.lacking and kind not in values.unknown
            if kind in values.unusable or (is_missing and not limit.is_optional):
                return True
            items += [(limit, value) for value in values.found.get(kind, ())]
        if any(not limit.covers(one) or one.exact in limit.excluded for limit, one in items):
            return True
        new = [(limit, one) for limit, one in items if limit.can_exclude(one)]
        for limit, value in new:
            if limit.can_exclude(value):  # It may be full by now.
                limit.excluded.add(value.exact)
        return bool(new)

    def conditions(self) -> Iterable[str]:
        return (limit.condition(kind) for kind, limit in self.narrowed.items())


def _has_all(allowed: frozenset[str] | None, flags: frozenset[str] | None) -> bool:
    return allowed is None or (flags is not None and flags <= allowed)
