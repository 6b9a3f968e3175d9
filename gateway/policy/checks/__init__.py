"""Finds the mistakes in rules that parse. docs/policy-checks.md lists them."""

from collections.abc import Mapping

from gateway.policy.checks import flow, names, paths, shadowed
from gateway.policy.checks.registry import RegistryChecker
from gateway.policy.checks.request_env import Declared
from gateway.policy.compile.findings import Finding
from gateway.policy.compile.revision import Compiled, compile_revision, files_in_role
from gateway.policy.testing.cases import parse_cases
from gateway.protocol import Json


def check_revision(
    files: Mapping[str, str], known: Mapping[str, list[Json]] | None = None
) -> Compiled:
    """Compile the files, and add the findings of every check. `known` is each server's tools."""
    compiled = compile_revision(files)
    # While a file of entities/ is unreadable, what it declares would be reported as unknown.
    is_complete = not any(finding.file.startswith("entities/") for finding in compiled.errors)
    declared = Declared(compiled.entities, compiled.profiles, is_complete=is_complete)
    registry = None if known is None else RegistryChecker(known, declared)
    found: list[Finding] = []
    valid = []
    for rule in compiled.rules:
        unknown = list(names.check(rule, declared))
        found += unknown
        if all(finding.severity == "warning" for finding in unknown):
            valid.append(rule)
            found += flow.check(rule, declared)
            found += registry.check(rule) if registry else ()
    found += [*paths.check(valid), *shadowed.check(valid)]
    if registry and is_complete:
        for path, text in files_in_role(files, "profiles").items():
            found += registry.check_profiles(path, text)
    for path, text in files_in_role(files, "tests").items():
        with compiled.collecting():
            parse_cases(path, text)
    compiled.findings = sorted(
        dict.fromkeys(compiled.findings + found),
        key=lambda finding: (finding.severity, finding.file, finding.line),
    )
    return compiled
