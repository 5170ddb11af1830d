"""`redriver demo` needs nothing from the checkout."""

import os
import sys
from pathlib import Path

from scripts.toolchain import ROOT, UV, offline_environment, run


def demo_output(source: str, directory: Path) -> str:
    """Install into an empty environment and run the demo there. Any exit status but 0 raises."""
    environment = offline_environment()
    environment.pop("PYTHONPATH", None)
    venv = directory / "venv"
    run(UV, "venv", "--python", sys.executable, venv, env=environment, cwd=directory)
    # The pins keep someone else's release from failing this test. They add no package.
    install = ["pip", "install", "--python", venv, "--constraints", ROOT / "requirements" / "dev.txt"]
    run(UV, *install, f"redriver[local] @ {source}", env=environment, cwd=directory)
    return run(venv / "bin" / "redriver", "demo", env=environment, cwd=directory).stdout


def test_the_demo_runs_from_the_wheel(tmp_path):
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, env=os.environ)
    (wheel,) = tmp_path.glob("*.whl")
    assert "parked" in demo_output(wheel.as_uri(), tmp_path).lower()


def test_the_demo_runs_from_a_git_url(tmp_path):
    commit = run("git", "rev-parse", "HEAD", env=os.environ).stdout.strip()
    assert "parked" in demo_output(f"git+{ROOT.as_uri()}@{commit}", tmp_path).lower()
