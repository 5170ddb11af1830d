"""Print the path of a working Python 3.13, the functions' runtime, installing one if need be."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

VERSION = "3.13"
CONDA_PREFIX = Path(__file__).resolve().parent.parent / ".tools" / "python313"
CONDA_PYTHON = CONDA_PREFIX / "bin" / "python"
NOT_FOUND = (
    f"Running the functions locally needs Python {VERSION}, and none was found.\n"
    f"Put python{VERSION} or micromamba on the PATH, or set PYTHON313 to an interpreter."
)


def candidates() -> Iterator[str]:
    yield from (str(CONDA_PYTHON), f"python{VERSION}", "python3")
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    yield from map(str, sorted(pyenv.glob(f"versions/{VERSION}.*/bin/python")))


def real_path(command: str) -> str | None:
    """Run the candidate, since a version manager's shim can be on the PATH and still fail."""
    probe = "import ssl, sqlite3, sys, zlib; print('%d.%d' % sys.version_info[:2], sys.executable)"
    try:
        result = subprocess.run([command, "-c", probe], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    version, _, executable = result.stdout.strip().partition(" ")
    return executable if version == VERSION else None


def install_from_conda_forge() -> str | None:
    if not shutil.which("micromamba"):
        return None
    command = ["micromamba", "create", "--quiet", "--yes", "--prefix", str(CONDA_PREFIX)]
    command += ["--override-channels", "--channel", "conda-forge", f"python={VERSION}"]
    subprocess.run(command, stdout=sys.stderr, check=True)
    return real_path(str(CONDA_PYTHON))


def main() -> None:
    if chosen := os.environ.get("PYTHON313"):
        print(real_path(chosen) or sys.exit(f"PYTHON313={chosen} is not a working Python {VERSION}."))
        return
    installed = next(filter(None, map(real_path, candidates())), None)
    print(installed or install_from_conda_forge() or sys.exit(NOT_FOUND))


if __name__ == "__main__":
    main()
