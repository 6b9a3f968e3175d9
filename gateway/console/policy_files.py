"""How the console lists the files of a revision."""


def file_order(path: str) -> tuple[bool, bool, str]:
    """A sort key that puts rule files first, since readers want those most."""
    return not path.endswith(".cedar"), path.startswith("policies/tests/"), path
