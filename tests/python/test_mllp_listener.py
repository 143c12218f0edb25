"""The listener, driven by the client of PyPI's hl7."""

import itertools
import resource
import socket
import threading
import time

import hl7
import pytest
from hl7.client import MLLPClient
from hl7apy.parser import parse_message

from harness import PATIENCE, Daemon, wait_for
from messages import PATIENT, adt, frame, msa

OUT = "QSPACE/ADT"


def listen(daemon, keys="", settings=""):
    daemon.start(f"""{settings}
        [sequencer.adt]
        to = ["{OUT}"]
        duplicates_to = "QSPACE/DUP"
        [sequencer.adt.mllp]
        address = "127.0.0.1:0"
        {keys}
    """)


def connect(daemon):
    client = MLLPClient("127.0.0.1", daemon.port("listening for MLLP"))
    client.socket.settimeout(PATIENCE)
    return client


@pytest.fixture
def client(daemon):
    listen(daemon)
    with connect(daemon) as client:
        yield client
    assert PATIENT not in daemon.log()


def test_messages_are_put_in_order_and_repeats_set_aside(
    daemon: Daemon, client: MLLPClient
) -> None:
    for number in (2, 3, 1, 2):
        reply = client.send_message(adt(f"C{number}", number))
        assert msa(reply) == ("AA", f"C{number}", "", str(number))
    assert daemon.drain(OUT) == [adt(f"C{number}", number) for number in (1, 2, 3)]
    assert daemon.drain("QSPACE/DUP") == [adt("C2", 2)]


def test_acks_are_valid_in_the_senders_version(client: MLLPClient) -> None:
    for version in ("2.3.1", "2.4", "2.5.1", "2.6"):
        reply = client.send_message(adt(version, version=version))
        assert msa(reply)[:2] == ("AA", version)
        header = hl7.parse(reply[1:-2].decode()).segment("MSH")
        addressing = [str(header[field]) for field in (3, 4, 5, 6, 12)]
        assert addressing == ["EHR", "MAIN", "LAB", "NORTH", version]
    # Until 2.3.1, MSH-9 names no structure, and hl7apy cannot validate without one.
    early = parse_message(client.send_message(adt("C", version="2.3"))[1:-2].decode())
    assert (early.msh.msh_9.value, early.msa.msa_2.value) == ("ACK^A01", "C")


def test_enhanced_mode(daemon: Daemon, client: MLLPClient) -> None:
    assert msa(client.send_message(adt("A", "", "AL", "AL")))[:2] == ("CA", "A")
    assert msa(client.send_message(adt("B", "", "NE", "AL")))[:2] == ("AA", "B")
    client.socket.sendall(frame(adt("C", "", "NE", "NE")) + frame(adt("D", "", "ER", "NE")))
    client.socket.sendall(frame(adt("E", "x", "SU", "NE")))
    assert msa(client.send_message(adt("F", "x", "ER", "NE")))[:2] == ("CR", "F")
    assert [body.split(b"|")[9] for body in daemon.drain(OUT)] == [b"A", b"B", b"C", b"D"]


def test_a_sender_can_ask_for_the_number_and_resynchronize(
    daemon: Daemon, client: MLLPClient
) -> None:
    def ask(number):
        header = f"MSH|^~\\&|LAB|NORTH|EHR|MAIN|20260101120000|||Q{number}|P|2.5|{number}\r"
        return msa(client.send_message(header))

    client.send_message(adt("C1", 1))
    assert ask(0) == ("AA", "Q0", "", "2")
    assert ask(-1) == ("AA", "Q-1", "", "-1")
    client.send_message(adt("C50", 50))
    assert daemon.drain(OUT) == [adt("C1", 1), adt("C50", 50)]


def test_deviations_are_taken_byte_for_byte(daemon: Daemon, client: MLLPClient) -> None:
    deviations = [
        lambda body: body.replace(b"\r", b"\n"),
        lambda body: body.replace(b"\r", b"\r\n"),
        lambda body: body.rstrip(),
        lambda body: body + b"NTE|1||one\nMSH|^~\\&|two\x0bthree\r",
        lambda body: body.replace(b"|", b"#").replace(b"^", b"$"),
        lambda body: body.replace(b"Ann", "Zoë".encode("latin-1")),
    ]
    bodies = [change(adt(f"C{number}", number)) for number, change in enumerate(deviations, 1)]
    for number, body in enumerate(bodies, 1):
        assert msa(client.send_message(body)) == ("AA", f"C{number}", "", str(number))
    mark = b"\xef\xbb\xbf"
    assert msa(client.send(mark + frame(adt("C7", 7))))[0] == "AA"
    assert msa(client.send(frame(mark + adt("C8", 8))))[0] == "AA"
    assert daemon.drain(OUT) == [*bodies, adt("C7", 7), adt("C8", 8)]


def test_frames_may_be_split_and_joined(daemon: Daemon, client: MLLPClient) -> None:
    second = frame(adt("C2", 2))
    assert msa(client.send(frame(adt("C1", 1)) + second[:-1]))[:2] == ("AA", "C1")
    assert msa(client.send(second[-1:]))[:2] == ("AA", "C2")
    assert daemon.drain(OUT) == [adt("C1", 1), adt("C2", 2)]


def test_a_frame_that_ends_without_its_cr_is_answered(daemon: Daemon, client: MLLPClient) -> None:
    bodies = [adt("C1", 1), adt("C2", 2).rstrip(), adt("C3", 3).rstrip()]
    assert msa(client.send(frame(bodies[0])[:-1] + b"\0"))[:2] == ("AA", "C1")
    assert msa(client.send(frame(bodies[1])[:-1]))[:2] == ("AA", "C2")
    client.socket.sendall(frame(bodies[2])[:-1])
    client.socket.shutdown(socket.SHUT_WR)
    assert msa(client.socket.recv(4096))[:2] == ("AA", "C3")
    assert daemon.drain(OUT) == bodies


def test_a_listener_can_acknowledge_what_asks_for_no_ack(daemon: Daemon) -> None:
    listen(daemon, "always_ack = true", "[space.QSPACE.queue.ADT]\nmax_messages = 3")
    with connect(daemon) as client:
        for control_id, number, conditions, code in [
            ("A", "", ("NE", "NE"), "AA"),
            ("B", "", ("ER", "NE"), "AA"),
            ("C", "x", ("SU", "NE"), "AR"),
            ("D", "", ("AL", "NE"), "CA"),
            ("E", "", ("NE", "NE"), "AR"),
        ]:
            reply = client.send_message(adt(control_id, number, *conditions))
            assert msa(reply)[:2] == (code, control_id)


def test_a_field_is_checked_only_while_a_check_uses_it(daemon: Daemon, client: MLLPClient) -> None:
    assert msa(client.send_message(adt("C", "AL")))[0] == "AR"
    path = daemon.folder / "atmiq.toml"
    path.write_text(path.read_text().replace("duplicates_to", 'stream = "none"\nduplicates_to'))
    assert daemon.run("reload").returncode == 0
    assert msa(client.send_message(adt("C", "AL"))) == ("AA", "C", "", "")
    assert daemon.drain(OUT) == [adt("C", "AL")]


def test_a_batch_gets_a_batch_of_acks(daemon: Daemon, client: MLLPClient) -> None:
    inner = adt("C2", 2) + adt("BAD", "x") + adt("C1", 1)
    batch = b"FHS|^~\\&|LAB\rBHS|^~\\&|LAB\r" + inner + b"BTS|3\rFTS|1\r"
    [acks] = hl7.parse_file(client.send_message(batch)[1:-2].decode())
    results = [(ack["MSA.1"], ack["MSA.2"]) for ack in acks]
    assert results == [("AA", "C2"), ("AR", "BAD"), ("AA", "C1")]
    assert client.send_message(b"BHS|^~\\&\rBTS|0\r").endswith(b"\rBTS|0\r\x1c\r")

    short = b"BHS|^~\\&\r" + adt("C3", 3) + b"BTS|2\r"
    assert "BTS-1" in msa(client.send_message(short))[2]
    assert daemon.drain(OUT) == [adt("C1", 1), adt("C2", 2)]


def test_garbage_is_refused_with_its_reason(daemon: Daemon, client: MLLPClient) -> None:
    for sent, reason in [
        (frame(b""), "empty"),
        (frame(PATIENT.encode()), "MSH segment"),
        (frame(b"MSH|^^\\&|LAB\r"), "MSH-2"),
        (frame(adt("")), "MSH-10"),
        (frame(adt("C", PATIENT)), "MSH-13"),
        (frame(adt("C", charset="BIG-5")), "BIG-5"),
        (frame(adt("C").decode().encode("utf-16")), "UTF-16"),
        (adt("C"), "0x0B"),
    ]:
        code, _, text, _ = msa(client.send(sent))
        assert code == "AR" and reason in text
    assert msa(client.send(b"junk" + frame(adt("C1", 1))))[:2] == ("AA", "C1")
    assert daemon.drain(OUT) == [adt("C1", 1)]


def test_size_limits(daemon: Daemon) -> None:
    listen(daemon, "max_frame_size = 4000", "max_message_size = 1000")
    with connect(daemon) as client:
        code, control_id, text, _ = msa(client.send_message(adt("A") + b"NTE|" + b"x" * 200_000))
        assert (code, control_id) == ("AR", "A") and "4000 bytes" in text
        assert msa(client.send_message(adt("B") + b"NTE|" + b"x" * 2000))[:2] == ("AE", "B")
        assert msa(client.send_message(adt("C")))[0] == "AA"
    assert daemon.drain(OUT) == [adt("C")]


def test_a_full_sequencer_says_to_send_again(daemon: Daemon) -> None:
    listen(daemon, settings="[space.QSPACE.queue.ADT]\nmax_messages = 1")
    with connect(daemon) as client:
        assert msa(client.send_message(adt("C1", 1)))[0] == "AA"
        for accept, expected in [("", "AR"), ("AL", "CE")]:
            code, control_id, text, _ = msa(client.send_message(adt("C2", 2, accept)))
            assert (code, control_id) == (expected, "C2") and f"{OUT} is full" in text
        assert daemon.drain(OUT) == [adt("C1", 1)]
        assert msa(client.send_message(adt("C2", 2)))[0] == "AA"
    assert daemon.drain(OUT) == [adt("C2", 2)]


def test_a_message_that_asks_for_no_ack_waits_for_room(daemon: Daemon) -> None:
    listen(daemon, settings="[space.QSPACE.queue.ADT]\nmax_messages = 1")
    bodies = [adt(f"C{number}", number, "NE", "NE") for number in (1, 2, 3)]
    with connect(daemon) as client:
        client.socket.sendall(b"".join(map(frame, bodies)))
    wait_for(lambda: "is full" in daemon.log())
    assert [daemon.get(OUT, "--wait", f"{PATIENCE}s") for _ in bodies] == bodies


def test_a_failed_write_gets_no_positive_ack(daemon: Daemon) -> None:
    listen(daemon)
    limit = (daemon.process.pid, resource.RLIMIT_FSIZE)
    with connect(daemon) as client:
        assert msa(client.send_message(adt("C1", 1)))[0] == "AA"
        # Every file of the store is already longer than this.
        usual = resource.prlimit(*limit, (4096, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
        code, control_id, text, _ = msa(client.send_message(adt("C2", 2)))
        assert (code, control_id) == ("AR", "C2") and "send it again" in text
        resource.prlimit(*limit, usual)
        wait_for(lambda: msa(client.send_message(adt("C2", 2)))[0] == "AA")
    assert daemon.drain(OUT) == [adt("C1", 1), adt("C2", 2)]


def test_connections_are_limited_and_idle_ones_closed(daemon: Daemon) -> None:
    listen(daemon, 'max_connections = 1\nidle_timeout = "1s"')
    with connect(daemon) as first, connect(daemon) as second:
        assert second.socket.recv(1) == b""
        assert first.socket.recv(1) == b""
    wait_for(lambda: "max_connections is 1" in daemon.log())
    with connect(daemon) as third:
        assert msa(third.send_message(adt("C")))[0] == "AA"


def test_only_allowed_addresses_are_served(daemon: Daemon) -> None:
    listen(daemon, 'allow = ["127.0.0.2"]')
    with connect(daemon) as stranger:
        assert stranger.socket.recv(1) == b""
    address = ("127.0.0.1", daemon.port("listening for MLLP"))
    with socket.create_connection(address, PATIENCE, ("127.0.0.2", 0)) as known:
        known.sendall(frame(adt("C")))
        assert msa(known.recv(4096))[0] == "AA"


def test_a_port_that_is_taken_stops_the_start(daemon: Daemon) -> None:
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        result = daemon.run(*daemon.configure(f'[sequencer.adt]\nmllp = "{address}"'))
    assert (result.returncode, result.stdout) == (1, b"")
    assert f"sequencer adt cannot listen at {address}".encode() in result.stderr


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_what_was_acknowledged_outlives_the_daemon(daemon: Daemon, ending: str) -> None:
    listen(daemon)
    replies = []

    def feed(client):
        for number in itertools.count(1):
            try:
                reply = client.send_message(adt(f"C{number}", number))
            except ConnectionError:
                return
            if not reply:
                return
            replies.append(reply)
            time.sleep(0.001)

    with connect(daemon) as client, connect(daemon):
        feeder = threading.Thread(target=feed, args=[client])
        feeder.start()
        wait_for(lambda: len(replies) >= 5)
        getattr(daemon, ending)()
        feeder.join()
    assert all(b"\rMSA|AA|" in reply for reply in replies)
    listen(daemon)
    stored = daemon.drain(OUT)
    assert stored == [adt(f"C{number}", number) for number in range(1, len(stored) + 1)]
    assert len(stored) - len(replies) in (0, 1)
