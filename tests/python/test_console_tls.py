"""The console beyond loopback, and the dates of each certificate that the daemon shows."""

import shutil
import socket
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from harness import PATIENCE, Daemon
from web import CONSOLE, CONSOLE_TLS, Web

EVERYWHERE = 'console = "0.0.0.0:0"\n'
PAIR = 'certificate = "tls/server.pem"\nkey = "tls/server.key"\n'
DAY = 24 * 3600
USES = {
    "console": CONSOLE_TLS,
    "network": f'[network]\nlisten = "tls://127.0.0.1:0"\nclient_ca = "tls/ca.pem"\n{PAIR}',
    "sequencer.adt.mllp.tls": '[sequencer.adt]\nto = ["QSPACE/ADT"]\n'
    f'[sequencer.adt.mllp]\naddress = "127.0.0.1:0"\n[sequencer.adt.mllp.tls]\n{PAIR}',
    "mllp_sender.ehr.tls": '[mllp_sender.ehr]\nfrom = "QSPACE/OUT"\nto = "127.0.0.1:PORT"\n'
    f"[mllp_sender.ehr.tls]\n{PAIR}",
}


@pytest.fixture
def tls(daemon: Daemon) -> Path:
    assert daemon.run("cert", daemon.folder / "tls").returncode == 0
    return daemon.folder / "tls"


def sign(tls: Path, first_day: int, last_day: int) -> bytes:
    """A certificate for the daemon's key. Its days are counted from now."""
    dates = [datetime.now(UTC) + timedelta(days=day) for day in (first_day, last_day)]
    start, end = (date.strftime("%Y%m%d%H%M%SZ") for date in dates)
    (tls / "index").write_text("")
    (tls / "ca.conf").write_text(
        "[ca]\ndefault_ca=it\n[it]\ndatabase=index\nnew_certs_dir=.\nrand_serial=yes\n"
        "default_md=sha256\npolicy=any\nx509_extensions=own\n[any]\ncommonName=supplied\n"
        "[own]\nsubjectAltName=IP:127.0.0.1\n"
    )
    script = (
        "openssl req -new -key server.key -subj /CN=daemon -out request && openssl ca -batch "
        "-notext -config ca.conf -cert ca.pem -keyfile ca.key -in request "
        f"-startdate {start} -enddate {end}"
    )
    return subprocess.run(script, shell=True, cwd=tls, check=True, stdout=subprocess.PIPE).stdout


def days_left(web: Web, key: str) -> int:
    return round(web.metrics()["atmiq_certificate_remaining_seconds", key] / DAY)


def test_beyond_loopback_it_does_not_start_without_tls(daemon: Daemon, tls: Path) -> None:
    for settings, options, cause in [
        (EVERYWHERE, [], b"needs TLS; set console_certificate"),
        ('console = "[::]:0"', [], b"needs TLS"),
        (CONSOLE, ["--console", "0.0.0.0:0"], b"needs TLS"),
        (EVERYWHERE + 'console_key = "tls/server.key"', [], b"go together"),
        (EVERYWHERE + CONSOLE_TLS.replace("server.key", "ca.key"), [], b"is not the key of"),
    ]:
        result = daemon.run(*daemon.configure(settings), *options)
        assert result.returncode == 1 and cause in result.stderr, result.stderr
    assert not (daemon.folder / "data").exists()


def test_beyond_loopback_all_but_health_needs_the_token(daemon: Daemon, tls: Path) -> None:
    daemon.start(EVERYWHERE + CONSOLE_TLS)
    daemon.put("QSPACE/PRIVATE", b"body")
    web = Web(daemon, "tls/ca.pem")
    assert daemon.report("console")["url"] == f"https://localhost:{web.port}/"
    for headers in [{}, {"Host": "localhost"}, {"Authorization": f"Bearer {web.token}0"}]:
        for path in ["/", "/metrics", "/api/queues"]:
            answer = web.ask(path, headers)
            assert answer.status == 401 and "PRIVATE" not in answer.text, path
    assert web.ask("/healthz")[::2] == (200, "ok\n")
    assert web.metrics()["atmiq_queue_depth", "QSPACE", "PRIVATE"] == 1
    assert web.api("queues")[0] == 200

    with socket.create_connection(("127.0.0.1", web.port), PATIENCE) as peer:
        peer.sendall(f"GET /metrics HTTP/1.0\r\nAuthorization: Bearer {web.token}\r\n\r\n".encode())
        assert b"HTTP" not in peer.recv(100)


@pytest.mark.parametrize("key", USES)
def test_a_certificate_out_of_its_dates_is_refused(daemon: Daemon, tls: Path, key: str) -> None:
    own, sound = tls / "server.pem", sign(tls, -1, 30)
    expired, early = sign(tls, -2, -1), sign(tls, 1, 2)
    unfit = [(expired, "expired at"), (early, "is not valid until"), (sound + expired, "expired")]
    with socket.create_server(("127.0.0.1", 0)) as peer:
        settings = CONSOLE + USES[key].replace("PORT", str(peer.getsockname()[1]))

        def is_refused(*arguments: str) -> None:
            for certificate, cause in unfit:
                own.write_bytes(certificate)
                result = daemon.run(*arguments)
                said = f"{key}: a certificate in {own} {cause}"
                assert result.returncode == 1 and said in result.stderr.decode(), result.stderr

        is_refused(*daemon.configure(settings))
        own.write_bytes(sound)
        daemon.start(settings)
        web = Web(daemon, "tls/ca.pem" if key == "console" else None)
        assert days_left(web, key) == 30 and "expires soon" not in daemon.log()

        is_refused("reload")
        # For MLLP the metric is of the file.
        assert days_left(web, key) == (0 if "mllp" in key else 30)
        own.write_bytes(sign(tls, -1, 3))
        daemon.report("reload")
        assert days_left(web, key) == 3 and "expires soon" in daemon.log()
        daemon.stop()


def test_a_reload_that_is_refused_does_not_count_as_a_renewal(daemon: Daemon, tls: Path) -> None:
    daemon.start(CONSOLE + USES["network"])
    (tls / "server.pem").write_bytes(sign(tls, -1, 30))
    daemon.configure(CONSOLE + "max_clients = 5\n" + USES["network"])
    assert b"needs a restart" in daemon.run("reload").stderr
    assert days_left(Web(daemon), "network") == 365


def test_the_console_takes_up_a_renewal_once_it_is_whole(daemon: Daemon, tls: Path) -> None:
    daemon.start(CONSOLE + CONSOLE_TLS)
    new = daemon.folder / "new"
    assert daemon.run("cert", new, "--valid-for", "50d").returncode == 0
    shutil.copy(new / "server.pem", tls)
    assert days_left(Web(daemon, "tls/ca.pem"), "console") == 365
    shutil.copy(new / "server.key", tls)
    assert days_left(Web(daemon, "new/ca.pem"), "console") == 50
    assert daemon.log().count("keeps the certificate that it has") == 1
