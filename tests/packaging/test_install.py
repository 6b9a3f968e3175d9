"""The package works away from its checkout. These tests need a package index, or uv's cache."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.harness.support import needs

ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    """Installs into one environment, so that dependencies are compiled only once."""
    folder = tmp_path_factory.mktemp("installed")
    run(find_uv_bin(), "venv", "--python", sys.executable, "venv", cwd=folder)
    shutil.copy(ROOT / "requirements.lock", folder)

    def install(source):
        options = (
            "--python",
            "venv",
            "-c",
            "requirements.lock",
            "--reinstall-package",
            "cedargate",
        )
        run(find_uv_bin(), "pip", "install", *options, source, cwd=folder)
        return folder / "venv/bin/cedargate"

    return install


def test_the_wheel_runs_the_demo_and_carries_the_starter(install, tmp_path, monkeypatch):
    run(find_uv_bin(), "build", "--wheel", "--out-dir", tmp_path, cwd=ROOT)
    cedargate = install(*tmp_path.glob("*.whl"))
    monkeypatch.setenv("CEDARGATE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("CEDARGATE_KEYS_DIR", str(tmp_path / "home"))
    shown = run(cedargate, "demo", cwd=tmp_path)
    assert "policy denied shop/refund_order" in shown
    assert "over today's budget" in shown
    assert "are intact" in shown
    assert not (tmp_path / "home").exists()

    run(cedargate, "init", "rules", cwd=tmp_path)
    starter = "policies/starter.cedar"
    assert (tmp_path / "rules" / starter).read_text() == (ROOT / starter).read_text()


def test_a_git_url_installs_and_the_demo_can_keep_serving(install, tmp_path):
    git, source = needs("git"), tmp_path / "source"
    for name in ("gateway", "policies", "entities"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    settings = ("-c", "user.name=test", "-c", "user.email=test@invalid", "-c", "commit.gpgsign=no")
    for step in (["init"], ["add", "."], ["commit", "-m", "Source"]):
        run(git, *settings, *step, cwd=source)
    cedargate = install(f"git+{source.as_uri()}")

    command = [cedargate, "demo", "--keep"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as demo:
        try:
            home = (
                next(line for line in demo.stdout if "CEDARGATE_HOME" in line).split("=")[1].strip()
            )
            outside = {k: v for k, v in os.environ.items() if not k.startswith("CEDARGATE_")}
            environment = outside | {"CEDARGATE_HOME": home}
            assert (
                subprocess.check_output([cedargate, "mcp", "ls", "-q"], env=environment)
                == b"shop\n"
            )
        finally:
            demo.send_signal(signal.SIGTERM)
    assert demo.returncode == 0
    assert not Path(home).exists()


def test_the_lock_file_names_no_host():
    assert "://" not in (ROOT / "requirements.lock").read_text()
