"""MLLP over TLS in both directions, against Python's ssl."""

import socket
import ssl
from pathlib import Path

import pytest

from harness import PATIENCE, Daemon, wait_for
from messages import adt, frame, msa
from test_console_tls import sign

QUEUE = "QSPACE/ADT"


@pytest.fixture
def tls(daemon):
    """The folder of the daemon's certificates. Those of another authority are in ../other."""
    for name in ("tls", "other"):
        assert daemon.run("cert", daemon.folder / name, "--client", "lab").returncode == 0
    return daemon.folder / "tls"


def read_frame(connection):
    data = b""
    while not data.endswith(b"\x1c\r"):
        part = connection.recv(65536)
        if not part:
            raise ConnectionResetError
        data += part
    return data


def listen(daemon, keys=""):
    daemon.start(f"""
        [sequencer.adt]
        to = ["{QUEUE}"]
        [sequencer.adt.mllp]
        address = "127.0.0.1:0"
        tls = {{ certificate = "tls/server.pem", key = "tls/server.key" {keys} }}
    """)


def connect(daemon):
    return socket.create_connection(("127.0.0.1", daemon.port("listening for MLLP")), PATIENCE)


def exchange(daemon, context, message):
    with context.wrap_socket(connect(daemon), server_hostname="localhost") as connection:
        connection.sendall(frame(message))
        code = msa(read_frame(connection))[0]
        connection.unwrap().close()
        return code


def client(tls, certificates=None):
    context = ssl.create_default_context(cafile=tls / "ca.pem")
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    if certificates:
        context.load_cert_chain(certificates / "lab.pem", certificates / "lab.key")
    return context


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_the_listener_speaks_tls(daemon, tls, version):
    listen(daemon)
    context = client(tls)
    context.maximum_version = version
    message = adt("C1", 1) + b"NTE|1||" + b"x" * 300_000 + b"\r"
    assert exchange(daemon, context, message) == "AA"
    with connect(daemon) as plain:
        plain.sendall(frame(adt("C2", 2)))
        wait_for(lambda: "does not speak TLS" in daemon.log())
    assert daemon.drain(QUEUE) == [message]


def test_an_unfit_certificate_leaves_the_last_good_one_in_use(daemon: Daemon, tls: Path) -> None:
    listen(daemon)
    other = daemon.folder / "other"
    for number, unfit in enumerate([sign(tls, -2, -1), (other / "server.pem").read_bytes()], 1):
        (tls / "server.pem").write_bytes(unfit)
        assert exchange(daemon, client(tls), adt(f"C{number}", number)) == "AA"
    assert daemon.log().count("mllp.tls keeps the certificate that it has") == 2
    (tls / "server.key").write_bytes((other / "server.key").read_bytes())
    assert exchange(daemon, client(other), adt("C3", 3)) == "AA"


def test_the_listener_can_require_a_certificate(daemon, tls):
    listen(daemon, ', client_ca = "tls/ca.pem"')
    for certificates, cause in [(None, "has no certificate"), (tls / "../other", "not signed by")]:
        with pytest.raises(OSError):
            exchange(daemon, client(tls, certificates), adt("refused", 1))
        wait_for(lambda cause=cause: cause in daemon.log())
    assert exchange(daemon, client(tls, tls), adt("C1", 1)) == "AA"
    assert daemon.drain(QUEUE) == [adt("C1", 1)]


def test_the_sender_checks_its_peer_and_proves_itself(daemon, tls):
    def accept(certificates):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tls / "ca.pem")
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_cert_chain(certificates / "server.pem", certificates / "server.key")
        connection, _ = listener.accept()
        connection.settimeout(PATIENCE)
        return context.wrap_socket(connection, server_side=True)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE)
        daemon.start(f"""
            [mllp_sender.lab]
            from = "{QUEUE}"
            to = "127.0.0.1:{listener.getsockname()[1]}"
            retry_wait = "10ms"
            tls = {{ ca = "tls/ca.pem", certificate = "tls/lab.pem", key = "tls/lab.key" }}
        """)
        daemon.put(QUEUE, adt("C1"))
        with pytest.raises(OSError):
            accept(tls / "../other")
        wait_for(lambda: "is not signed by a trusted authority" in daemon.log())
        with accept(tls) as connection:
            assert connection.getpeercert()["subject"] == ((("commonName", "lab"),),)
            assert read_frame(connection) == frame(adt("C1"))
            connection.sendall(frame(b"MSH|^~\\&|||||||ACK|A1|P|2.5\rMSA|AA|C1\r"))
            wait_for(lambda: daemon.get(QUEUE, "--peek") is None)


def test_a_missing_file_stops_the_start(daemon):
    settings = f'[mllp_sender.lab]\nfrom = "{QUEUE}"\nto = "127.0.0.1:1"\ntls.ca = "absent.pem"'
    result = daemon.run(*daemon.configure(settings))
    assert result.returncode == 1
    assert b"mllp_sender.lab.tls" in result.stderr and b"absent.pem" in result.stderr
