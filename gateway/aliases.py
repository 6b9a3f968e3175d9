"""An import hook that keeps released Python names working, by the table in old_names.py."""

import functools
import importlib
import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from gateway.old_names import OLD_NAMES

_PREFIX = "gateway."


def _entries_by_module() -> dict[str, dict[str, str]]:
    """The key "" holds the new place of the module itself."""
    entries: dict[str, dict[str, str]] = defaultdict(dict)
    for old, new in OLD_NAMES.items():
        module, _, name = old.partition(":")
        entries[_PREFIX + module][name] = new
        if not name and "." in module:  # Its package must find it as an attribute.
            entries.setdefault(_PREFIX + module.rpartition(".")[0], {})
    return dict(entries)


_ENTRIES = _entries_by_module()


def install() -> None:
    sys.meta_path.insert(0, _Finder())


def uninstall() -> None:
    """Modules that are imported from now on have only their current names."""
    sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, _Finder)]


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _ENTRIES:
            return None
        loader: Any
        if "" in _ENTRIES[name]:
            loader, is_package = _MovedLoader(), any(m.startswith(f"{name}.") for m in _ENTRIES)
            return ModuleSpec(name, loader, is_package=is_package)
        if spec := PathFinder.find_spec(name, path, target):
            loader = _AliasingLoader(spec.loader)
            spec.loader = loader
        return spec


class _MovedModule(ModuleType):
    """Stands in for a module that has moved. Reads and writes go to its new place."""

    __slots__ = ("_replaced",)

    def __init__(self, name: str) -> None:
        super().__init__(name)
        super().__setattr__("_replaced", {})

    def __getattr__(self, name: str) -> Any:
        return _look_up(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("__") or f"{self.__name__}.{name}" in _ENTRIES:
            super().__setattr__(name, value)  # The import system's own bookkeeping.
            return
        if hasattr(self, name):
            self._replaced.setdefault(name, getattr(self, name))
        setattr(*_locate(self.__name__, name), value)

    def __delattr__(self, name: str) -> None:
        # Mocking libraries take a forwarded name for an inherited one, and undo by deleting.
        if name in self._replaced:
            setattr(*_locate(self.__name__, name), self._replaced.pop(name))
        else:
            delattr(*_locate(self.__name__, name))

    def __dir__(self) -> list[str]:
        entries = _ENTRIES[self.__name__]
        return sorted({*dir(importlib.import_module(_PREFIX + entries[""])), *entries} - {""})


class _MovedLoader:
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _MovedModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """A stand-in has no code of its own."""


class _AliasingLoader:
    """Loads a module that is still in its place, and then adds its old names."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        vars(module)["__getattr__"] = functools.partial(_look_up, module)
        for old, new in _ENTRIES[module.__name__].items():
            path, _, keywords = old.removesuffix(")").partition("(")
            *classes, name = path.split(".")
            owner = functools.reduce(getattr, classes, module)
            if keywords:
                renamed = dict(zip(keywords.split(", "), new.split(", "), strict=True))
                setattr(owner, name, _with_old_keywords(getattr(owner, name), renamed))
            elif classes:
                setattr(owner, name, _member_alias(owner, new))


def _look_up(module: ModuleType, name: str) -> Any:
    """The value of a name that a module does not have itself."""
    if name == "__all__":  # For `import *`.
        names = {*dir(module), *_ENTRIES[module.__name__]}
        return sorted(one for one in names if one.isidentifier() and not one.startswith("_"))
    if "" in _ENTRIES.get(submodule := f"{module.__name__}.{name}", ()):
        return importlib.import_module(submodule)
    return getattr(*_locate(module.__name__, name))


def _locate(module: str, name: str) -> tuple[ModuleType, str]:
    """The module that holds a name now, and what it is called there."""
    entries = _ENTRIES[module]
    if name in entries:
        place, _, name = entries[name].partition(":")
    elif "" in entries and (name == "__file__" or not name.startswith("__")):
        place = entries[""]
    else:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return importlib.import_module(_PREFIX + place), name


def _member_alias(owner: Any, name: str) -> Any:
    if inspect.isfunction(method := getattr(owner, name, None)):
        return method
    return property(lambda self: getattr(self, name), lambda self, to: setattr(self, name, to))


def _with_old_keywords(function: Callable[..., Any], renamed: dict[str, str]) -> Any:
    """The function, taking both the old and the new keywords. It reports its old signature."""

    def call(*args: Any, **given: Any) -> Any:
        for old in renamed.keys() & given.keys() if given else ():
            given[renamed[old]] = given.pop(old)
        return function(*args, **given)

    async def call_async(*args: Any, **given: Any) -> Any:
        return await call(*args, **given)

    signature, old_of = inspect.signature(function), {new: old for old, new in renamed.items()}
    parameters = [p.replace(name=old_of.get(p.name, p.name)) for p in signature.parameters.values()]
    wrapper = call_async if inspect.iscoroutinefunction(function) else call
    vars(functools.wraps(function)(wrapper))["__signature__"] = signature.replace(
        parameters=parameters
    )
    return wrapper
