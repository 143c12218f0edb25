"""The commands on the operator's pages of the manual, run as they are written."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from harness import PATIENCE
from web import CONSOLE

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("name", ["messages", "queues", "monitoring", "console"])
def test_the_commands_on_a_page_work(daemon, name):
    daemon.start(CONSOLE + "[space.BANK]")
    daemon.put("BANK/PAYMENTS", b"one", b"two", b"three")
    page = (ROOT / f"docs/{name}.md").read_text()
    blocks = re.findall(r"^```sh\n(.*?)^```", page, re.M | re.S)
    if name == "messages":
        daemon.load("BANK/ERRORQ", {"body": "", "failed_in": "PAYMENTS", "failure_reason": "none"})
    path = f"{Path(daemon.program).parent}:{os.environ['PATH']}"
    result = subprocess.run(
        ["sh", "-ex", "-c", "".join(blocks)],
        cwd=daemon.folder,
        env={**daemon.environment, "PATH": path},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert blocks and result.returncode == 0, result.stderr
    for shown in re.findall(r"^```json\n(.*?)^```", page, re.M | re.S):
        assert shown in result.stdout


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in [ROOT / "README.md", ROOT / "examples/README.md", *ROOT.glob("docs/*.md")]:
        prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.S)
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []
