"""The console's port, without a browser."""

import json
import ssl
from http.client import HTTPConnection, HTTPSConnection
from typing import NamedTuple

from prometheus_client.openmetrics.parser import text_string_to_metric_families

from harness import PATIENCE

CONSOLE = "console = 0\n"
CONSOLE_TLS = 'console_certificate = "tls/server.pem"\nconsole_key = "tls/server.key"\n'


class Answer(NamedTuple):
    status: int
    headers: dict
    text: str


class Web:
    def __init__(self, daemon, authority: str | None = None):
        """With the file of an authority, it speaks TLS."""
        self.tls = authority and ssl.create_default_context(cafile=daemon.folder / authority)
        self.port = daemon.port("the console is open")
        self.token = daemon.report("console")["token"]
        self.bearer = {"Authorization": f"Bearer {self.token}"}

    def ask(self, path, headers=None, body=None, method=None):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        if self.tls:
            connection = HTTPSConnection("127.0.0.1", self.port, timeout=PATIENCE, context=self.tls)
        try:
            connection.request(method or ("POST" if body else "GET"), path, body, headers or {})
            response = connection.getresponse()
            headers = {name.lower(): value for name, value in response.getheaders()}
            return Answer(response.status, headers, response.read().decode())
        finally:
            connection.close()

    def api(self, path, order=None):
        headers = {**self.bearer, "Content-Type": "application/json"}
        answer = self.ask(f"/api/{path}", headers, order and json.dumps(order))
        return answer.status, json.loads(answer.text)

    def metrics(self):
        """Each sample's value, by its name and the values of its labels."""
        answer = self.ask("/metrics", self.bearer if self.tls else None)
        assert answer.status == 200
        assert answer.headers["content-type"].startswith("application/openmetrics-text")
        return {
            (sample.name, *sample.labels.values()): sample.value
            for family in text_string_to_metric_families(answer.text)
            for sample in family.samples
        }
