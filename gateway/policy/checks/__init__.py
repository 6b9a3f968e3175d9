"""Finds the mistakes in rules that parse. docs/policy-checks.md lists them."""

from collections.abc import Mapping

from gateway import clock
from gateway.policy.checks import content, expired, flow, kinds, names, paths, shadowed, trackers
from gateway.policy.checks.registry import RegistryChecker
from gateway.policy.checks.request_env import Declared
from gateway.policy.compile.findings import Finding, grouped
from gateway.policy.compile.revision import Compiled, compile_revision, files_in_role, missing_rules
from gateway.policy.content.scanner import Scanner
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
    found: list[Finding] = list(missing_rules(files))
    has_all_rules = not files_in_role(files, "rules").keys() & {one.file for one in compiled.errors}
    found += trackers.check(compiled.rules, declared, is_complete=has_all_rules)
    valid, now, detectors = [], clock.now(), Scanner(compiled.detectors).names
    for rule in compiled.rules:
        unknown = list(names.check(rule, declared))
        unknown += kinds.check(rule, compiled.declarations) if is_complete else ()
        unknown += content.check(rule, detectors) if is_complete else ()
        found += unknown
        if all(finding.severity == "warning" for finding in unknown):
            valid.append(rule)
            found += [*flow.check(rule, declared), *expired.check(rule, now)]
            found += registry.check(rule) if registry else names.check_prefixes(rule)
    found += [*paths.check(valid, compiled.declarations), *shadowed.check(valid)]
    found += registry.check_values(valid) if registry else ()
    if registry and known is not None and is_complete:
        found += kinds.check_declarations(valid, compiled.declarations, known)
        for path, text in files_in_role(files, "profiles").items():
            found += registry.check_profiles(path, text)
    for path, text in files_in_role(files, "tests").items():
        with compiled.collecting():
            parse_cases(path, text)
    found = list(dict.fromkeys(compiled.findings + found))
    compiled.findings = grouped(sorted(found, key=lambda one: (one.severity, one.file, one.line)))
    return compiled
