"""Compares two policies in this process."""

from gateway.workbench.diff import Comparison
from gateway.workbench.inventory import Inventory
from gateway.workbench.normalized import NormalizedRevision
from tests.policy.support import policy_from


def revision_of(given):
    """Of files, of rules, or of rules and more files."""
    if not isinstance(given, dict):
        rules, more = given if isinstance(given, tuple) else (given, {})
        given = {"policies/main.cedar": rules} | more
    return NormalizedRevision(policy_from(given), given)


def diff_of(old, new):
    return Comparison(revision_of(old), revision_of(new), Inventory({}, {})).diff()
