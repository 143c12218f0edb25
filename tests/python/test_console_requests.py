"""What the console's port answers, and to whom."""

import socket
import stat

import pytest

from harness import PATIENCE, Daemon, wait_for
from web import CONSOLE, Web

READS = ["status", "queues", "queue?queue=QSPACE/A", "messages?queue=QSPACE/A", "errors"]
READS += ["transactions", "topics", "sequencers", "clients"]
TOKEN = "correct-horse-battery"


def test_it_is_off_unless_configured(daemon):
    daemon.start(CONSOLE)
    daemon.stop()
    daemon.start()
    result = daemon.run("console")
    assert result.returncode == 1 and b"the console is off" in result.stderr
    assert daemon.log().count("the console is open") == 1


def test_all_but_metrics_and_health_needs_the_token(daemon):
    daemon.start(CONSOLE)
    daemon.put("QSPACE/A", b"private")
    web = Web(daemon)
    assert "address=127.0.0.1:" in daemon.log() and web.token not in daemon.log()
    wrong = [{}, {"Cookie": f"token={web.token}"}, {"Authorization": web.token}]
    wrong += [
        {"Authorization": f"Bearer {token}"} for token in ("", web.token[:-1], web.token + "0")
    ]
    for headers in wrong:
        for path in ["/", "/other", "/metrics/../api/status", *(f"/api/{read}" for read in READS)]:
            answer = web.ask(path, headers)
            assert answer.status == 401 and "QSPACE" not in answer.text, path
        for order in ("pause", "replay", "release"):
            assert web.ask(f"/api/{order}", headers, '{"queue": "QSPACE/A"}').status == 401
    assert [web.api(read)[0] for read in READS] == [200] * len(READS)
    assert web.ask("/healthz")[::2] == (200, "ok\n")
    assert "frame-ancestors 'none'" in web.ask("/").headers["content-security-policy"]


def test_metrics_on_loopback_refuse_another_sites_name(daemon):
    daemon.start(CONSOLE)
    web = Web(daemon)
    assert web.ask("/metrics", {"Host": f"localhost:{web.port}"}).status == 200
    assert web.ask("/metrics", {"Host": "rebound.example"}).status == 403
    assert web.ask("/metrics", {"Host": "proxy.example", **web.bearer}).status == 200


def test_bad_requests_are_told_why_and_harm_nothing(daemon):
    daemon.start(CONSOLE)
    web = Web(daemon)
    for path, status, cause in [
        ("queue?queue=QSPACE/NONE", 404, "NONE"),
        ("messages?queue=NOWHERE/A", 404, "NOWHERE"),
        ("messages?queue=QSPACE", 400, "SPACE/QUEUE"),
        ("messages?queue=QSPACE/A&after=zz", 400, "the page before"),
    ]:
        answer = web.api(path)
        assert answer[0] == status and cause in answer[1]["error"], answer
    assert web.ask("/api/pause", web.bearer, method="GET").status == 405
    assert web.ask("/healthz", {"Padding": "x" * 17_000}).status == 431
    with socket.create_connection(("127.0.0.1", web.port), PATIENCE) as peer:
        peer.sendall(b"\x16\x03\x01 not HTTP\r\n\r\n")
        assert peer.recv(100).startswith(b"HTTP/1.1 400")
    assert daemon.report("ls") == []


def test_a_token_lasts_only_if_it_has_a_file(daemon):
    tokens = []
    for settings in ["", "", 'console_token_file = "token"', 'console_token_file = "token"']:
        daemon.start(CONSOLE + settings)
        tokens.append(Web(daemon).token)
        daemon.stop()
    assert len(set(tokens)) == 3 and tokens[2] == tokens[3]
    for name in ("token", "socket.console"):
        assert stat.S_IMODE((daemon.folder / name).stat().st_mode) == 0o600


@pytest.mark.parametrize("encoding", ["ascii", "utf-8-sig", "utf-16"])
def test_a_token_file_is_read_as_editors_save_it(daemon, encoding):
    (daemon.folder / "token").write_bytes(f"{TOKEN} \r\n\r\n".encode(encoding))
    daemon.start(CONSOLE + 'console_token_file = "token"')
    web = Web(daemon)
    assert web.token == TOKEN and web.api("status")[0] == 200


def test_a_weak_token_or_a_taken_port_stops_the_start(daemon):
    (daemon.folder / "token").write_text("short\n")
    result = daemon.run(*daemon.configure(CONSOLE + 'console_token_file = "token"'))
    assert result.returncode == 1 and b"at least 16" in result.stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = daemon.run(*daemon.configure(f"console = {taken.getsockname()[1]}"))
    assert result.returncode == 1 and b"the console cannot listen" in result.stderr


@pytest.mark.parametrize("removed", [["socket.console"], ["socket", "socket.console"]])
def test_the_link_outlasts_a_cleaner_of_temporary_folders(
    daemon: Daemon, removed: list[str]
) -> None:
    daemon.start(CONSOLE)
    link = daemon.report("console")
    for name in removed:
        (daemon.folder / name).unlink()
    wait_for(lambda: b"#token=" in daemon.run("console").stdout)
    assert daemon.report("console") == link
    assert (daemon.folder / "socket.console").stat().st_mode & 0o777 == 0o600
