"""Compares two policy folders in a child process, with no gateway.

The command only names this function, so its slow imports are left to the child.
"""

from collections.abc import Mapping

from gateway.errors import InvalidInput
from gateway.policy.engine.policy import Policy
from gateway.revisions import child, folder


def diff_json(base: Mapping[str, str], submission: child.Submission) -> bytes:
    """No server or sandbox is known."""
    from gateway.workbench import jobs
    from gateway.workbench.inventory import Inventory

    files = folder.normalized(base)
    submission.limits.check(files)
    # As with a stored revision, a mistake that only the checks find must not block its repair.
    if (compiled := child.compile_files(files)).errors:
        raise InvalidInput(f"the base cannot be loaded: {compiled.errors[0]}")
    policy = Policy(folder.revision_id(files), compiled)
    return jobs.diff_json(jobs.InForce(policy, files, Inventory({}, {})), submission)
