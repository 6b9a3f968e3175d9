"""Records what a release offers to users. Run it with that release's own Python:

RELEASE/.venv/bin/python tests/released/record_surface.py tests/released/COMMIT
"""

import sys
from pathlib import Path

import python_names
import surface
import yaml


def main(folder):
    sys.path.append(str(surface.CHECKOUT))  # For audit/verify.py, which is not installed.
    (folder := folder / "surface").mkdir(parents=True, exist_ok=True)
    for part, tree in surface.describe().items():
        surface.save(folder / f"{part}.yaml", tree)
    names = python_names.record(surface.CHECKOUT)
    (folder / "python.yaml").write_text(yaml.safe_dump(names, width=10_000))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
