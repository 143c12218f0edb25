"""The sender, against the server of PyPI's hl7."""

import asyncio
import socket
import threading

import pytest
from hl7.mllp import start_hl7_server

from harness import PATIENCE, Daemon, wait_for
from messages import PATIENT, adt

OUT = "QSPACE/OUT"


class Downstream:
    """Refuses connections until it is started. Then it follows a script, and after that accepts."""

    def __init__(self):
        self.socket = socket.socket()
        self.socket.bind(("127.0.0.1", 0))
        self.received = []
        self.script = []
        self.thread = None
        self.may_answer = threading.Event()

    def start(self, *script):
        """Each step answers one message: with "close", "wait", or codes, as in "AA" or "AA=ID"."""
        self.script = list(script)
        self.socket.listen()
        self.is_done = threading.Event()
        self.thread = threading.Thread(target=asyncio.run, args=[self.serve()])
        self.thread.start()

    def stop(self):
        if self.thread:
            self.is_done.set()
            self.thread.join()
        self.socket.close()

    async def serve(self):
        server = await start_hl7_server(self.converse, sock=self.socket)
        await asyncio.to_thread(self.is_done.wait)
        server.close()

    async def converse(self, reader, writer):
        try:
            while True:
                message = await reader.readmessage()
                self.received.append(str(message).encode())
                for action in (self.script.pop(0) if self.script else "AA").split():
                    if action == "close":
                        return
                    if action == "wait":
                        await asyncio.to_thread(self.may_answer.wait, PATIENCE)
                        continue
                    code, has_id, control_id = action.partition("=")
                    ack = message.create_ack(code)
                    ack["MSA.F3"] = PATIENT
                    if has_id:
                        ack["MSA.F2"] = control_id
                    writer.writemessage(ack)
                    await writer.drain()
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            writer.close()


@pytest.fixture
def downstream(daemon):
    downstream = Downstream()
    yield downstream
    try:
        daemon.stop()
    finally:
        downstream.stop()
    assert PATIENT not in daemon.log()


def send(daemon, downstream, keys=""):
    daemon.start(f"""
        [mllp_sender.lab]
        from = "{OUT}"
        to = "127.0.0.1:{downstream.socket.getsockname()[1]}"
        retry_wait = "10ms"
        max_retry_wait = "40ms"
        {keys}
    """)


def wait_until_empty(daemon):
    wait_for(lambda: daemon.get(OUT, "--peek") is None)


def test_a_backlog_leaves_in_order_once_the_peer_is_up(
    daemon: Daemon, downstream: Downstream
) -> None:
    send(daemon, downstream)
    bodies = [adt(f"C{number}", number) for number in range(1, 9)]
    daemon.put(OUT, *bodies)
    wait_for(lambda: daemon.log().count("again in 40ms") >= 2)
    assert "again in 10ms" in daemon.log() and "again in 20ms" in daemon.log()
    downstream.start("AA", "CA", "AA close", "CA AA")
    wait_until_empty(daemon)
    assert downstream.received == bodies


def test_only_an_ack_that_names_the_message_removes_it(
    daemon: Daemon, downstream: Downstream
) -> None:
    downstream.start("AA=other", "close", "AA= AA=other AA")
    send(daemon, downstream, 'ack_timeout = "1s"')
    daemon.put(OUT, adt("A"), adt("B"))
    wait_until_empty(daemon)
    assert downstream.received == [adt("A")] * 3 + [adt("B")]
    assert 'AA with the control id "other" in MSA-2, as the message has "A"' in daemon.log()


def test_every_message_asks_for_an_ack(daemon: Daemon, downstream: Downstream) -> None:
    downstream.start()
    send(daemon, downstream)
    silent = [("NE", "NE"), ("ER", ""), ("", "NE")]
    answered = [adt("B", 1, "NE", "AL"), adt("C", 1, "SU")]
    daemon.put(OUT, *(adt("A", 1, *conditions) for conditions in silent), *answered)
    wait_until_empty(daemon)
    assert downstream.received == [adt("A", 1, "AL", second) for _, second in silent] + answered


def test_a_second_ack_does_not_pass_for_a_later_message_with_the_same_id(
    daemon: Daemon, downstream: Downstream
) -> None:
    downstream.start("CA AA", "AR")
    send(daemon, downstream, 'on_reject = "park"')
    daemon.put(OUT, adt("A", 1), adt("A", 2))
    assert daemon.get(f"{OUT}.rejected", "--wait", f"{PATIENCE}s") == adt("A", 2)


def test_a_rejection_holds_the_queue_until_an_operator_takes_the_message(
    daemon: Daemon, downstream: Downstream
) -> None:
    send(daemon, downstream)
    daemon.put(OUT, b"not HL7", adt("A"), adt("B"))
    downstream.start("AE", "CR")
    wait_for(lambda: daemon.log().count("holds up the queue") >= 2)
    assert downstream.received == []
    assert daemon.get(OUT) == b"not HL7"
    wait_until_empty(daemon)
    assert downstream.received == [adt("A")] * 3 + [adt("B")]


def test_rejected_messages_can_be_parked(daemon: Daemon, downstream: Downstream) -> None:
    downstream.start("AR")
    send(daemon, downstream, 'park_to = "QSPACE/BAD"')
    unframeable = adt("B") + b"NTE|\x1c\r"
    several = adt("D") + adt("E")
    daemon.put(OUT, adt("A"), unframeable, several, adt("C"))
    wait_until_empty(daemon)
    assert downstream.received == [adt("A"), adt("C")]
    assert daemon.drain("QSPACE/BAD") == [adt("A"), unframeable, several]


def test_a_message_in_flight_does_not_delay_a_stop_and_is_sent_again(
    daemon: Daemon, downstream: Downstream
) -> None:
    downstream.start("")
    send(daemon, downstream, 'ack_timeout = "1h"')
    daemon.put(OUT, adt("A"), adt("B"))
    wait_for(lambda: downstream.received)
    daemon.stop()
    assert "WARN" not in daemon.log().partition("serving")[2]
    send(daemon, downstream)
    wait_until_empty(daemon)
    assert downstream.received == [adt("A"), adt("A"), adt("B")]


def test_a_paused_queue_sends_nothing_and_then_one_copy(
    daemon: Daemon, downstream: Downstream
) -> None:
    downstream.start()
    send(daemon, downstream)
    daemon.report("queue", "pause", OUT)
    daemon.put(OUT, adt("A"), adt("B"))
    daemon.stop()
    send(daemon, downstream)
    # A sender that took no notice would have sent it well within this wait.
    assert daemon.get(OUT, "--wait", "500ms") is None
    assert downstream.received == []
    daemon.report("queue", "resume", OUT)
    wait_until_empty(daemon)
    assert downstream.received == [adt("A"), adt("B")]


def test_a_message_that_is_acknowledged_during_a_pause_is_not_sent_again(
    daemon: Daemon, downstream: Downstream
) -> None:
    downstream.start("wait AA")
    send(daemon, downstream)
    daemon.put(OUT, adt("A"), adt("B"))
    wait_for(lambda: downstream.received)
    daemon.report("queue", "pause", OUT)
    downstream.may_answer.set()
    assert daemon.get(OUT, "--wait", "500ms") is None
    assert downstream.received == [adt("A")]
    # It is remembered even if another message gets ahead of it.
    daemon.load(OUT, {"body": adt("C").decode(), "priority": 99})
    daemon.report("queue", "resume", OUT)
    wait_until_empty(daemon)
    assert downstream.received == [adt("A"), adt("C"), adt("B")]


def test_a_rejected_message_that_cannot_be_parked_is_not_sent_again(
    daemon: Daemon, downstream: Downstream
) -> None:
    downstream.start("AR")
    limits = (
        "[space.QSPACE.queue.BAD]\nmax_messages = 1\n[space.QSPACE.queue.OUT]\nmax_rollbacks = 1"
    )
    send(daemon, downstream, f'park_to = "QSPACE/BAD"\n{limits}')
    daemon.put("QSPACE/BAD", b"in the way")
    daemon.put(OUT, adt("A"), adt("B"))
    wait_for(lambda: daemon.log().count("QSPACE/BAD is full") >= 3)
    assert daemon.get("QSPACE/BAD") == b"in the way"
    wait_until_empty(daemon)
    assert (downstream.received, daemon.drain("QSPACE/BAD")) == ([adt("A"), adt("B")], [adt("A")])


def test_an_ack_counts_though_its_id_was_trimmed_or_cut_short(
    daemon: Daemon, downstream: Downstream
) -> None:
    stem = "20260101120000000000"
    downstream.start("AA=A", f"CA={stem} AA={stem}", f"AR={stem}")
    send(daemon, downstream, 'on_reject = "park"')
    bodies = [adt(" A  "), adt(f"{stem}1"), adt(f"{stem}2")]
    daemon.put(OUT, *bodies)
    wait_until_empty(daemon)
    assert (downstream.received, daemon.drain(f"{OUT}.rejected")) == (bodies, bodies[2:])


def test_a_peer_that_never_names_the_message_can_be_trusted(
    daemon: Daemon, downstream: Downstream
) -> None:
    downstream.start("AA=", "AA=x AA=A", "CA= AA=", "AR=x")
    send(daemon, downstream, 'check_ack_id = false\non_reject = "park"')
    bodies = [adt(name) for name in "ABCD"]
    daemon.put(OUT, *bodies)
    wait_until_empty(daemon)
    assert (downstream.received, daemon.drain(f"{OUT}.rejected")) == (bodies, bodies[3:])
