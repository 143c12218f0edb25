"""Another build of atmiq to measure against."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from system import ROOT, BenchError

RELEASE = "7dc3939"


def installation(name: str, keep_in: Path) -> Path:
    """`name` is an installation, or a commit, which is built once."""
    if Path(name, "bin/atmiq").is_file():
        return Path(name).resolve()
    find = ["git", "-C", str(ROOT), "rev-parse", "--verify", "--end-of-options"]
    found = subprocess.run(
        [*find, f"{name}^{{commit}}"], capture_output=True, check=False
    )
    if found.returncode != 0:
        raise BenchError(f"the baseline {name} is neither an installation nor a commit")
    commit = found.stdout.decode().strip()
    prefix = keep_in / f"baseline-{commit[:12]}"
    if not (prefix / "complete").exists():
        print(f"Building {name} in {prefix}", file=sys.stderr)
        with tempfile.TemporaryDirectory(prefix="baseline-", dir=keep_in) as source:
            archive = subprocess.check_output(["git", "-C", ROOT, "archive", commit])
            subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
            make = ["make", "-C", source, "install", f"PREFIX={prefix}"]
            environment = os.environ | {"CARGO_TARGET_DIR": f"{source}/target"}
            subprocess.run(make, env=environment, stdout=2, check=True)
        (prefix / "complete").touch()
    return prefix
