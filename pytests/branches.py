"""Leaves a branch in doubt, as a coordinator that dies after prepare does."""

import ctypes
import subprocess
import sys
from ctypes import CFUNCTYPE, c_char, c_char_p, c_int, c_long, c_void_p
from pathlib import Path

TMSUCCESS = 0x04000000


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


def leave_in_doubt(daemon, queue, gtrid):
    folder = Path(daemon.program).parent
    found = [*folder.glob("lib/libatmiq.so.1"), *folder.parent.glob("lib/libatmiq.so.1")]
    assert found, "run `make stage PROFILE=dev` first"
    command = [sys.executable, __file__, found[0], *queue.split("/"), gtrid]
    subprocess.run(command, env=daemon.environment, check=True)


def prepare(library, space, queue, gtrid):
    atmi = ctypes.CDLL(library.decode())
    atmi.tpalloc.restype = c_void_p
    switch = Switch.in_dll(atmi, "atmiq_xa_switch")
    xid = ctypes.byref(Xid(1, len(gtrid), 1, gtrid + b"1"))
    body, control = atmi.tpalloc(b"STRING", None, c_long(1)), ctypes.create_string_buffer(1024)
    ctypes.memset(body, 0, 1)
    assert switch.open(b"", 1, 0) == switch.start(xid, 1, 0) == 0
    assert atmi.tpenqueue(space, queue, control, c_void_p(body), c_long(0), c_long(0)) == 0
    assert switch.end(xid, 1, TMSUCCESS) == switch.prepare(xid, 1, 0) == 0


if __name__ == "__main__":
    prepare(*(word.encode() for word in sys.argv[1:]))
