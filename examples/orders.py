"""Turns an order into an invoice, exactly once, through XATMI and ctypes. With a daemon running:

LD_LIBRARY_PATH=$(pkg-config --variable=libdir atmiq) python3 orders.py
"""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, c_char, c_char_p, c_int, c_long, c_ulong, c_void_p

TPQWAIT = 128


class TPQCTL(ctypes.Structure):
    """As in <atmi.h>."""

    _fields_ = [
        ("flags", c_long),
        ("deq_time", c_long),
        ("priority", c_long),
        ("diagnostic", c_long),
        ("diagmsg", c_char * 256),
        ("msgid", c_char * 32),
        ("corrid", c_char * 32),
        ("replyqueue", c_char * 16),
        ("failurequeue", c_char * 16),
        ("cltid", c_char * 96),
        ("urcode", c_long),
        ("appkey", c_long),
        ("delivery_qos", c_long),
        ("reply_qos", c_long),
        ("exp_time", c_long),
    ]


# With these, ctypes passes by reference where it must, and cuts no pointer to an int.
atmi = ctypes.CDLL("libatmiq.so.1")
QUEUE = (c_char_p, c_char_p, POINTER(TPQCTL))
atmi.tpenqueue.argtypes = [*QUEUE, c_void_p, c_long, c_long]
atmi.tpdequeue.argtypes = [*QUEUE, POINTER(c_void_p), POINTER(c_long), c_long]
atmi.tpalloc.argtypes, atmi.tpalloc.restype = [c_char_p, c_char_p, c_long], c_void_p
atmi.tpfree.argtypes, atmi.tpfree.restype = [c_void_p], None
atmi.tpbegin.argtypes = [c_ulong, c_long]
atmi.tpcommit.argtypes = atmi.tpabort.argtypes = [c_long]
atmi.tpstrerror.restype = c_char_p
atmi._exget_tperrno_addr.restype = POINTER(c_int)


class XatmiError(Exception):
    """The failure of this thread's last call."""

    def __init__(self) -> None:
        self.tperrno: int = atmi._exget_tperrno_addr()[0]
        super().__init__(atmi.tpstrerror(self.tperrno).decode())


def check(result: int) -> None:
    if result == -1:
        raise XatmiError


def enqueue(queue: str, body: bytes) -> None:
    buffer = atmi.tpalloc(b"CARRAY", None, len(body))
    if not buffer:
        raise XatmiError
    try:
        ctypes.memmove(buffer, body, len(body))
        check(atmi.tpenqueue(b"QSPACE", queue.encode(), TPQCTL(), buffer, len(body), 0))
    finally:
        atmi.tpfree(buffer)


def dequeue(queue: str) -> bytes:
    buffer, length, ctl = c_void_p(), c_long(), TPQCTL(flags=TPQWAIT)
    check(atmi.tpdequeue(b"QSPACE", queue.encode(), ctl, buffer, length, 0))
    try:
        return ctypes.string_at(buffer, length.value)
    finally:
        atmi.tpfree(buffer)


@contextmanager
def transaction(seconds: int) -> Iterator[None]:
    check(atmi.tpbegin(seconds, 0))
    try:
        yield
    except BaseException:
        atmi.tpabort(0)
        raise
    check(atmi.tpcommit(0))


def main() -> None:
    check(atmi.tpopen())
    enqueue("ORDERS", b"order 17")
    # An exception or a crash in here puts the order back, and no invoice appears.
    with transaction(30):
        invoice = b"invoice for " + dequeue("ORDERS")
        enqueue("INVOICES", invoice)
    print("committed:", invoice.decode())


if __name__ == "__main__":
    try:
        main()
    except XatmiError as error:
        sys.exit(f"orders: {error}")
