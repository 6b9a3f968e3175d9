"""Records a release's public Python names, and looks them up as a user's program would.

A record maps each module to its names, such as "Home" and "Home.create", and each name to a text:
"value", "attribute", "class", or a signature such as "async def(path, *, force=)".
"""

import ast
import dis
import enum
import importlib
import inspect
import itertools
from contextlib import suppress
from functools import cache
from inspect import Parameter
from pathlib import Path

_OWN_PACKAGES = ("gateway", "audit")
_SPECIAL_METHODS = {
    *("__call__", "__enter__", "__exit__", "__aenter__", "__aexit__", "__await__"),
    *("__iter__", "__aiter__", "__len__", "__getitem__", "__contains__"),
}
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_BY_NAME = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def record(checkout):
    """Only recording reads source files, to tell a module's own names from its imports."""
    modules = {}
    for path in [*(checkout / "gateway").rglob("*.py"), checkout / "audit/verify.py"]:
        parts = path.relative_to(checkout).with_suffix("").parts
        if "__main__" not in parts and "migrations" not in parts:  # These run when imported.
            module = importlib.import_module(".".join(parts).removesuffix(".__init__"))
            assert Path(module.__file__) == path
            modules[module.__name__] = record_module(module, path.read_text())
    return modules


def record_module(module, source):
    names = {}
    for name in _defined(ast.parse(source).body):
        if (_is_public(name) or name == "__version__") and hasattr(module, name):
            value = getattr(module, name)
            names[name] = _text(value)
            if inspect.isclass(value) and _is_own(value):
                names |= {f"{name}.{key}": text for key, text in _members(value).items()}
                if issubclass(value, BaseException):
                    names[f"{name}.__bases__"] = " ".join(map(_full_name, value.__bases__))
    return names


def losses(modules):
    """Pairs of a full name and what is wrong with it now."""
    for module_name, names in modules.items():
        try:
            module = importlib.import_module(module_name)
        except ImportError:
            yield from ((f"{module_name}.{name}", "its module is lost") for name in names)
            if not names:
                yield module_name, "lost"
            continue
        for name, text in names.items():
            for problem in _problems(module, name, text):
                yield f"{module_name}.{name}", problem


def is_under(name, entry):
    return name == entry or name.startswith(f"{entry}.")


def _problems(module, name, text):
    top, _, member = name.partition(".")
    if not hasattr(module, top):
        return ["lost"]
    value = getattr(module, top)
    if member == "__bases__":
        return [f"no longer a {base}" for base in text.split() if not _is_a(value, base)]
    if member and not inspect.isclass(value):
        return ["its class is lost"]
    if member and not (hasattr(value, member) or member in _attributes(value)):
        return ["lost"]
    if text in ("value", "attribute"):
        return []
    now = _member_text(value, member) if member else _text(value)
    old_kind, new_kind = (one.partition("(")[0] for one in (text, now))
    if old_kind != new_kind or ("(" in text and "(" not in now):
        return [f"was {text}, is {now}"]
    changes = _signature_changes(_parse(text), _parse(now)) if "(" in text else ()
    return [f"{change}: was {text}, is {now}" for change in changes]


def _signature_changes(old, new):
    """What would break a call that the old parameters took."""
    old_places, new_places = ([p for p in some if p.kind in _POSITIONAL] for some in (old, new))
    by_name = {one.name: one for one in new if one.kind in _BY_NAME}
    matched = []
    for one in old:
        if one.kind in _VARIADIC:
            match = next((other for other in new if other.kind == one.kind), None)
            if one.kind == Parameter.VAR_POSITIONAL and len(new_places) > len(old_places):
                yield f"a new parameter comes before *{one.name}"
        elif one.kind == Parameter.POSITIONAL_ONLY:
            match = next(iter(new_places[old_places.index(one) :]), None)
        else:
            match = by_name.get(one.name)
        if match is None:
            yield f"{one.name} is lost"
            continue
        matched.append(match)
        if one in old_places and match not in new_places[old_places.index(one) :][:1]:
            yield f"{one.name} has moved"
        if _is_required(match) and not _is_required(one):
            yield f"{one.name} is newly required"
    yield from (f"{p.name} is newly required" for p in new if p not in matched and _is_required(p))


def _is_required(parameter):
    return parameter.default is Parameter.empty and parameter.kind not in _VARIADIC


def _text(value, *, takes_self=False):
    if inspect.isclass(value):
        with suppress(ValueError, TypeError):
            if _has_own_constructor(value):
                return f"class{_format(inspect.signature(value).parameters.values())}"
        return "class" if _is_own(value) else "value"
    if not (callable(value) and inspect.isroutine(inspect.unwrap(value))):
        return "value"
    try:
        parameters = list(inspect.signature(value).parameters.values())
    except ValueError:
        return "value"
    kind = "async def" if inspect.iscoroutinefunction(value) else "def"
    return f"{kind}{_format(parameters[takes_self:])}"


def _format(parameters):
    """As Python prints it, with no types and no default values."""
    bare = [
        one.replace(annotation=one.empty, default=one.empty if one.default is one.empty else ...)
        for one in parameters
        if _is_public(one.name) or _is_required(one)
    ]
    return str(inspect.Signature(bare)).replace("=Ellipsis", "=")


def _parse(text):
    parameters, kind = [], Parameter.POSITIONAL_OR_KEYWORD
    for word in filter(None, text.partition("(")[2].removesuffix(")").split(", ")):
        name = word.strip("*=")
        if word == "/":
            parameters = [one.replace(kind=Parameter.POSITIONAL_ONLY) for one in parameters]
        elif word.startswith("**"):
            parameters.append(Parameter(name, Parameter.VAR_KEYWORD))
        elif word.startswith("*"):
            parameters += [Parameter(name, Parameter.VAR_POSITIONAL)] if name else []
            kind = Parameter.KEYWORD_ONLY
        else:
            default = ... if word.endswith("=") else Parameter.empty
            parameters.append(Parameter(name, kind, default=default))
    return parameters


def _has_own_constructor(cls):
    """One that is inherited from a library changes with that library's version."""
    if not _is_own(cls) or issubclass(cls, enum.Enum) or getattr(cls, "_is_protocol", False):
        return False
    owner = next(base for base in cls.__mro__ if "__init__" in vars(base))
    is_generated = any(hasattr(cls, mark) for mark in ("__struct_fields__", "__pydantic_fields__"))
    return is_generated or _is_own(owner) or owner is object


def _members(cls):
    names = _attributes(cls) | {name for base in _own_bases(cls) for name in vars(base)}
    names = {name for name in names if _is_public(name) or name in _SPECIAL_METHODS}
    return {name: _member_text(cls, name) for name in names - {"model_config", "model_post_init"}}


def _member_text(cls, name):
    takes_self = inspect.isfunction(inspect.getattr_static(cls, name, None))
    text = _text(getattr(cls, name, None), takes_self=takes_self)
    return text if "def(" in text and name not in _attributes(cls) else "attribute"


@cache
def _attributes(cls):
    """What only instances have: declared fields, and what methods assign to `self`."""
    names = set(getattr(cls, "__members__", ()))
    for base in _own_bases(cls):
        names.update(inspect.get_annotations(base))
        for method in filter(inspect.isfunction, vars(base).values()):
            for before, step in itertools.pairwise(dis.get_instructions(inspect.unwrap(method))):
                loaded = before.argval if isinstance(before.argval, tuple) else (before.argval,)
                if step.opname == "STORE_ATTR" and loaded[-1:] == ("self",):
                    names.add(step.argval)
    return names


def _defined(statements):
    for node in statements:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                names = (one for one in ast.walk(target) if isinstance(one, ast.Name))
                yield from (one.id for one in names if isinstance(one.ctx, ast.Store))
        elif isinstance(node, ast.If | ast.Try | ast.With):
            yield from _defined([*node.body, *getattr(node, "orelse", ())])


def _is_a(cls, full_name):
    module, _, name = full_name.rpartition(".")
    with suppress(ImportError, AttributeError, TypeError):
        return issubclass(cls, getattr(importlib.import_module(module), name))
    return False


def _full_name(cls):
    return f"{cls.__module__}.{cls.__name__}"


def _own_bases(cls):
    return filter(_is_own, getattr(cls, "__mro__", ()))


def _is_own(cls):
    return cls.__module__.partition(".")[0] in _OWN_PACKAGES


def _is_public(name):
    return not name.startswith("_")
