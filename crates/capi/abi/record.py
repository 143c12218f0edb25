#!/usr/bin/env python3
"""Holds the C headers and the lists of symbols to recorded.txt, which may only grow.

The compiler says what the headers mean: macros come from its preprocessor, and types and
layouts from the debugging information that it writes.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

ABI = Path(__file__).resolve().parent
INCLUDE = ABI.parents[2] / "include"
HEADERS = [*INCLUDE.glob("*.h"), *ABI.parent.glob("pg/atmiq*.h")]
RECORD = ABI / "recorded.txt"
WORD = re.compile(r"[A-Za-z_]\w*")
KEYWORDS = {
    "structure_type": "struct",
    "union_type": "union",
    "enumeration_type": "enum",
}


@dataclass
class Node:
    tag: str
    attributes: dict = field(default_factory=dict)
    children: list = field(default_factory=list)

    @property
    def name(self):
        return self.attributes.get("name", "")


def run(*command, source=None):
    return subprocess.run(
        command,
        input=source,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
        env={**os.environ, "LC_ALL": "C"},
    ).stdout


def compile_c(source, *flags):
    return run(
        os.environ.get("CC", "cc"),
        f"-I{INCLUDE}",
        *flags,
        "-x",
        "c",
        "-",
        source=source,
    )


def preprocess(source, dialect):
    """Gives our macros, the words in our declarations, and those in the system's."""
    macros, ours, systems, is_ours = {}, set(), set(), False
    for line in compile_c(source, dialect, "-E", "-dD").splitlines():
        if marker := re.match(r'# \d+ "(.*)"', line):
            is_ours = Path(marker[1]) in HEADERS
        elif not line.startswith("#"):
            (ours if is_ours else systems).update(WORD.findall(line))
        elif is_ours and (macro := re.match(r"#define (\w+)(.*)", line)):
            macros[macro[1]] = macro[2].rstrip()
    return macros, ours, systems


def debugging_tree(source, dialect):
    with tempfile.NamedTemporaryFile() as out:
        compile_c(
            source,
            dialect,
            "-w",
            "-c",
            "-g",
            "-fno-eliminate-unused-debug-types",
            "-o",
            out.name,
        )
        dump = run("readelf", "--debug-dump=info", out.name)
    nodes, path = {}, []
    for line in dump.splitlines():
        if start := re.match(r" <(\d+)><(\w+)>:.*\(DW_TAG_(\w+)\)", line):
            node = nodes[f"<0x{start[2]}>"] = Node(start[3])
            path[int(start[1]) :] = [node]
            if len(path) > 1:
                path[-2].children.append(node)
        elif pair := re.match(r"\s+<\w+>\s+DW_AT_(\w+)\s*: (?:\(.*\): )?(.*)", line):
            path[-1].attributes[pair[1]] = pair[2].strip()
    return nodes


class Types:
    def __init__(self, nodes):
        self.nodes = nodes

    def target(self, node):
        return self.nodes.get(node.attributes.get("type"))

    def of(self, node):
        """The type of a member, parameter, typedef or pointer, read from left to right."""
        kind = self.target(node)
        if kind is None:
            return "void"
        if kind.tag in KEYWORDS:
            return f"{KEYWORDS[kind.tag]} {kind.name}".strip()
        if kind.tag == "pointer_type":
            return f"{self.of(kind)} *"
        if kind.tag == "array_type":
            bounds = (child.attributes.get("upper_bound") for child in kind.children)
            return self.of(kind) + "".join(
                f"[{int(last, 0) + 1 if last else ''}]" for last in bounds
            )
        if kind.tag == "subroutine_type":
            parameters = (
                self.of(child) if child.tag == "formal_parameter" else "..."
                for child in kind.children
            )
            return f"{self.of(kind)} ({', '.join(parameters)})"
        return kind.name or f"{self.of(kind)} {kind.tag.removesuffix('_type')}"

    def layout(self, name, kind):
        if "byte_size" in kind.attributes:
            yield f"size {name} {kind.attributes['byte_size']}"
        for child in kind.children:
            if child.tag == "enumerator":
                yield f"constant {child.name} {child.attributes['const_value']}"
                continue
            offset = child.attributes.get("data_member_location", 0)
            yield f"field {name}.{child.name} at {offset}: {self.of(child)}"
            yield from self.unnamed_layout(f"{name}.{child.name}", child)

    def unnamed_layout(self, name, node):
        kind = self.target(node)
        if kind and kind.tag in KEYWORDS and not kind.name:
            yield from self.layout(name, kind)


def facts_of(header, dialect, symbols):
    source = f'#include "{header}"\n'
    macros, ours, systems = preprocess(source, dialect)
    yield from (f"macro {name}{meaning}" for name, meaning in macros.items())
    declared = (
        word for word in sorted(ours) if word in symbols or word.startswith("atmiq_pg_")
    )
    source += "".join(
        f"#undef {name}\n__typeof__({name}) *abi_{name};\n" for name in declared
    )
    types = Types(debugging_tree(source, dialect))
    for node in types.nodes.values():
        is_ours = node.name in ours and node.name not in systems
        if node.tag == "variable" and node.name.startswith("abi_"):
            yield f"declared {node.name.removeprefix('abi_')}: {types.of(types.target(node))}"
        elif node.tag == "typedef" and is_ours:
            yield f"typedef {node.name}: {types.of(node)}"
            yield from types.unnamed_layout(node.name, node)
        elif node.tag in KEYWORDS and is_ours:
            yield from types.layout(f"{KEYWORDS[node.tag]} {node.name}", node)
        elif node.tag == "enumeration_type" and not node.name:
            yield from (f for f in types.layout("", node) if f.split()[1] in ours)


def present_facts():
    lists = {path.stem: path.read_text().split() for path in ABI.glob("*.symbols")}
    symbols = {symbol for names in lists.values() for symbol in names}
    facts = {f"symbol {symbol}" for symbol in symbols}
    facts |= {f"embedded {symbol}" for symbol in lists["native"]}
    plain, tuxedo = (
        {fact for header in HEADERS for fact in facts_of(header, dialect, symbols)}
        for dialect in ("-UATMIQ_TUXEDO", "-DATMIQ_TUXEDO")
    )
    facts |= {f"header {header.name}" for header in HEADERS}
    return facts | plain | {f"with ATMIQ_TUXEDO, {fact}" for fact in tuxedo - plain}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--add", action="store_true", help="record what is new")
    arguments = parser.parse_args()
    recorded, present = set(RECORD.read_text().splitlines()), present_facts()
    for fact in sorted(recorded - present):
        print(f"changed or gone: {fact}", file=sys.stderr)
    if recorded - present:
        sys.exit("Programs built against earlier headers rely on these.")
    if arguments.add:
        RECORD.write_text("".join(f"{fact}\n" for fact in sorted(present)))
    elif new := sorted(present - recorded):
        sys.exit(
            "".join(f"new: {fact}\n" for fact in new)
            + "Run `crates/capi/abi/record.py --add` to make these permanent."
        )


if __name__ == "__main__":
    main()
