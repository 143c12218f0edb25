"""Leaves transactions unfinished, as a coordinator that dies or a resource that fails does."""

import ctypes
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import CFUNCTYPE, c_char, c_char_p, c_int, c_long, c_void_p
from pathlib import Path

from harness import Daemon

ROOT = Path(__file__).parents[2]
XAER_RMFAIL = -7
TMSUCCESS = 0x04000000
TPEVSERVICE = 1
TPQWAIT = 128


class Xid(ctypes.Structure):
    _fields_ = [("format", c_long), ("gtrid", c_long), ("bqual", c_long), ("data", c_char * 128)]


class Switch(ctypes.Structure):
    _fields_ = [
        ("name", c_char * 32),
        ("flags", c_long),
        ("version", c_long),
        *((name, CFUNCTYPE(c_int, c_char_p, c_int, c_long)) for name in ("open", "close")),
        *(
            (name, CFUNCTYPE(c_int, c_void_p, c_int, c_long))
            for name in ("start", "end", "rollback", "prepare")
        ),
    ]


def as_client(daemon: Daemon, step: str, queue: str, *arguments: str) -> list[str]:
    """The command that runs a function of this file in a process of its own."""
    folder = Path(daemon.program).parent
    found = [*folder.glob("lib/libatmiq.so.1"), *folder.parent.glob("lib/libatmiq.so.1")]
    assert found, "run `make stage PROFILE=dev` first"
    return [sys.executable, __file__, step, str(found[0]), *queue.split("/"), *arguments]


def leave_in_doubt(daemon, queue, gtrid):
    subprocess.run(as_client(daemon, "prepare", queue, gtrid), env=daemon.environment, check=True)


def failing_resource() -> str:
    """The settings of one whose commits fail. Its files are in the current folder."""
    source, library = ROOT / "ctests/libraries/scripted.c", Path("scripted.so").absolute()
    flags = ["-shared", "-fPIC", "-D_GNU_SOURCE", f"-I{ROOT}/include"]
    subprocess.run(["cc", *flags, source, "-o", library], check=True)
    Path("bank.script").write_text(f"commit {XAER_RMFAIL}\n" * 100)
    return f'[resource.bank]\nlibrary = "{library}"\nswitch = "static_switch"\nopen = "bank"\n'


@contextmanager
def commit_while_a_resource_fails(daemon: Daemon, queue: str) -> Iterator[None]:
    with subprocess.Popen(as_client(daemon, "commit", queue), env=daemon.environment) as client:
        try:
            yield
        finally:
            client.kill()


def enqueue(atmi: ctypes.CDLL, space: bytes, queue: bytes) -> None:
    atmi.tpalloc.restype = c_void_p
    body, control = atmi.tpalloc(b"STRING", None, c_long(1)), ctypes.create_string_buffer(1024)
    ctypes.memset(body, 0, 1)
    assert atmi.tpenqueue(space, queue, control, c_void_p(body), c_long(0), c_long(0)) == 0


def prepare(atmi, space, queue, gtrid):
    switch = Switch.in_dll(atmi, "atmiq_xa_switch")
    xid = ctypes.byref(Xid(1, len(gtrid), 1, gtrid + b"1"))
    assert switch.open(b"", 1, 0) == switch.start(xid, 1, 0) == 0
    enqueue(atmi, space, queue)
    assert switch.end(xid, 1, TMSUCCESS) == switch.prepare(xid, 1, 0) == 0


def commit(atmi: ctypes.CDLL, name: bytes, queue: bytes | None = None) -> None:
    """Of a message to a space's queue, or else of an event."""
    assert atmi.tpopen() == atmi.tpbegin(c_long(0), c_long(0)) == 0
    if queue:
        enqueue(atmi, name, queue)
    else:
        assert atmi.tppost(name, None, c_long(0), c_long(0)) >= 0
    atmi.tpcommit(c_long(0))


def dequeue(atmi: ctypes.CDLL, space: bytes, queue: bytes) -> None:
    atmi.tpalloc.restype = c_void_p
    body, length = c_void_p(atmi.tpalloc(b"STRING", None, c_long(1))), c_long()
    control = ctypes.create_string_buffer(bytes(c_long(TPQWAIT)), 1024)
    places = ctypes.byref(body), ctypes.byref(length)
    assert atmi.tpdequeue(space, queue, control, *places, c_long(0)) == 0


def post(atmi: ctypes.CDLL, event: bytes, service: bytes) -> None:
    control = ctypes.create_string_buffer(bytes(c_long(TPEVSERVICE)) + service, 1024)
    assert atmi.tpsubscribe(event, None, control, c_long(0)) != -1
    assert atmi.tppost(event, None, c_long(0), c_long(0)) == 1


if __name__ == "__main__":
    _, step, library, *words = sys.argv
    steps = {"prepare": prepare, "commit": commit, "dequeue": dequeue, "post": post}
    steps[step](ctypes.CDLL(library), *map(str.encode, words))
