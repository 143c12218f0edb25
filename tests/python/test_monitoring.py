"""Metrics, as Prometheus's own parser reads them, and logs in JSON."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

from branches import as_client, leave_in_doubt
from harness import Daemon, wait_for
from web import CONSOLE, CONSOLE_TLS, Web

BUSY_SITE = """
[space.QSPACE.queue."@"]
[space.QSPACE.queue.PAYMENTS]
forward_to = "PAY"
[subscription.billing]
topic = "orders"
to = "QSPACE/BILLING"
[sequencer.adt]
to = ["QSPACE/ADT"]
"""


def test_metrics_follow_the_queues(daemon):
    daemon.start(CONSOLE + BUSY_SITE)
    awkward = 'a"b\\n{c},d=é'
    daemon.put(f"QSPACE/{awkward}", b"one", b"two", b"three")
    daemon.get(f"QSPACE/{awkward}")
    daemon.put("QSPACE/PAYMENTS", b"nobody serves this")
    leave_in_doubt(daemon, "QSPACE/LEDGER", "transfer")
    web = Web(daemon)
    metrics = web.metrics()
    of_queue = {"depth": 2, "bytes": 8, "enqueued_total": 3, "dequeued_total": 1}
    for name, value in of_queue.items():
        assert metrics[f"atmiq_queue_{name}", "QSPACE", awkward] == value
    assert metrics["atmiq_queue_failures_total", "QSPACE", "PAYMENTS"] == 0
    assert metrics["atmiq_queue_held_up", "QSPACE", "PAYMENTS", "a server of PAY"] == 1
    assert metrics["atmiq_service_servers", "PAY"] == 0
    assert metrics["atmiq_up",] == metrics["atmiq_transactions_in_doubt",] == 1


def test_a_message_that_was_possibly_delivered_is_counted(daemon: Daemon) -> None:
    settings = CONSOLE + 'handover_timeout = "100ms"'
    daemon.start(settings)
    dequeue = as_client(daemon, "dequeue", "QSPACE/A")
    with subprocess.Popen(dequeue, env=daemon.environment) as reader:
        try:
            wait_for(lambda: [queue for queue in daemon.report("ls") if queue["waiting"]])
            reader.send_signal(signal.SIGSTOP)
            os.waitpid(reader.pid, os.WUNTRACED)
            daemon.put("QSPACE/A", b"on its way")
            daemon.kill()
        finally:
            reader.kill()
    daemon.start(settings)
    web = Web(daemon)
    wait_for(lambda: web.metrics()["atmiq_possibly_delivered_total",] == 1)


def test_a_dropped_event_is_counted(daemon: Daemon) -> None:
    daemon.start(CONSOLE + 'server_grace = "100ms"')
    web = Web(daemon)
    assert web.metrics()["atmiq_dropped_calls_total",] == 0
    subprocess.run(as_client(daemon, "post", "sold/ABSENT"), env=daemon.environment, check=True)
    wait_for(lambda: web.metrics()["atmiq_dropped_calls_total",] == 1)


def test_the_manual_lists_exactly_the_metrics(daemon):
    assert daemon.run("cert", daemon.folder / "tls").returncode == 0
    daemon.start(CONSOLE + CONSOLE_TLS + BUSY_SITE)
    assert daemon.run("publish", "orders", stdin=b"{}\n").returncode == 0
    daemon.put("QSPACE/PAYMENTS", b"nobody serves this")
    served = {name.removeprefix("atmiq_") for name, *_ in Web(daemon, "tls/ca.pem").metrics()}
    manual = (Path(__file__).parents[2] / "docs/monitoring.md").read_text()
    first_cells = re.findall(
        r"^\| ([^|]+)\|", manual.split("## Metrics")[1].split("\n## ")[0], re.M
    )
    assert set(re.findall(r"`(\w+)`", "".join(first_cells))) == served


def test_every_line_of_a_json_log_is_json(daemon):
    daemon.start('log_format = "json"')
    name = 'QSPACE/"quoted" \\'
    daemon.put(name, b"a secret body")
    daemon.report("purge", name, "--yes")
    daemon.stop()
    lines = [json.loads(line) for line in daemon.log().splitlines()]
    assert all({"timestamp", "level", "message"} <= line.keys() for line in lines)
    assert any(line.get("queue") == name and "by" in line for line in lines), lines
    assert "secret" not in daemon.log()


def test_a_start_that_fails_says_so_in_json_too(daemon):
    result = daemon.run(*daemon.configure("max_clients = 'many'"), "--log-format", "json")
    (line,) = map(json.loads, result.stderr.splitlines())
    assert result.returncode == 1 and line["level"] == "ERROR" and "max_clients" in line["message"]
