"""Placeholders, npx packages and URIs. tests/registry and tests/npx hold their round trips."""

import posixpath
import re
from urllib.parse import unquote, urlsplit

from gateway.errors import InvalidInput
from gateway.gate.resolve import is_normal
from gateway.registry.npx.command import parse
from gateway.registry.placeholders import fill, secrets_in, take_literals
from tests.fuzz.support import fuzz, joined, one_of


@fuzz(joined("$", "{", "}", "${", "$${", "${x}", "${config:k}", "Bearer ", "hunter2", ":", "\n"))
def test_a_template_keeps_no_typed_text_and_loses_none(value):
    try:
        template, literals = take_literals("env.A", value)
    except InvalidInput as refusal:
        assert "${" in value
        assert "hunter2" not in refusal.message
        return
    assert re.fullmatch(r"(Bearer )*(\$\{[\w.:]+\})*", template)
    assert set(literals) <= set(secrets_in(template))

    def as_typed(name):
        return literals[name].replace("${", "$${") if name in literals else f"${{{name}}}"

    assert fill(template, as_typed, lambda key: f"${{config:{key}}}") == value


@fuzz(
    one_of("", "a", "a@", "@s/a@"),
    joined("a", "1", "@", "/", ".", ":", "#", " ", "\n", "~", "-", "^", ".tgz", "npm:", most=4),
)
def test_a_package_is_taken_whole_and_only_from_a_registry(start, rest):
    spec = start + rest
    command = parse("npx", ["-p", spec, "run"])
    if command:
        (package,) = command.packages
        assert str(package) == spec
        assert not re.search(r"[:#\n]|^[-.~/]|\.tgz$", spec)
        assert spec.count("/") == spec.startswith("@")
        assert parse("npx", [spec]).packages == command.packages


@fuzz(
    one_of("file:///", "https://h/", "x://h/", "x:", "X:/"),
    joined(
        "a", "/", ".", "..", "%2e", "%2E", "%2F", "%5C", "%61", "%", "\\", "\t", "?", "é", most=5
    ),
)
def test_a_normal_uri_names_the_same_path_once_a_server_resolves_it(start, rest):
    if is_normal(start + rest):
        path = unquote(urlsplit(start + rest).path).replace("\\", "/")
        resolved = posixpath.normpath("/" + path)
        assert list(filter(None, resolved.split("/"))) == list(filter(None, path.split("/")))
