#!/usr/bin/env python3
"""Prints the licences of the crates that are linked into atmiq, each distinct text once."""

import json
import os
import subprocess
import sys
from pathlib import Path

NAMES = ("LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE", "UNLICENSE")


def cargo(*arguments: str) -> str:
    program = os.environ.get("CARGO", "cargo")
    command = [program, *arguments, "--locked", "--all-features"]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def main() -> None:
    tree = cargo("tree", "--edges=normal,no-proc-macro", "--prefix=none")
    linked = {tuple(line.split()[:2]) for line in tree.splitlines()}
    metadata = cargo("metadata", "--format-version=1", "--filter-platform=host-tuple")

    lines = ["Linked in: Rust's standard library (MIT OR Apache-2.0), and these.", ""]
    users: dict[str, list[str]] = {}
    for crate in json.loads(metadata)["packages"]:
        name, version = crate["name"], crate["version"]
        if crate["source"] is None or (name, f"v{version}") not in linked:
            continue
        lines.append(f"{name} {version}: {crate['license']}")
        for path in sorted(Path(crate["manifest_path"]).parent.iterdir()):
            if path.is_file() and path.name.upper().startswith(NAMES):
                text = path.read_text(encoding="utf-8", errors="replace").strip("\n")
                users.setdefault(text, []).append(name)
    for text, names in users.items():
        lines += ["", "=" * 80, ", ".join(names), "", text]
    sys.stdout.buffer.write("\n".join([*lines, ""]).encode())


if __name__ == "__main__":
    main()
