"""The console in a real browser."""

import functools
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from selenium.webdriver.support.select import Select

from branches import commit_while_a_resource_fails, failing_resource, leave_in_doubt
from browser import Browser
from harness import Daemon, wait_for
from messages import adt
from web import CONSOLE

MARKUP = (
    "</pre></script><script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
    '<a href="javascript:ran=1">&amp; ${ran=1}</a><!--'
)


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    browser = Browser(tmp_path_factory.mktemp("profile"))
    yield browser
    browser.driver.quit()


@pytest.fixture
def page(chromium, daemon, request):
    """No test may cause an error in the page's script, or a request to another place."""
    chromium.driver.get("about:blank")
    chromium.requested()
    yield chromium
    chromium.photograph(request.node.name.removeprefix("test_"))
    assert chromium.script_errors() == []
    elsewhere = [
        u for u in chromium.requested() if not u.startswith(("http://127.0.0.1:", "data:"))
    ]
    assert elsewhere == []
    chromium.driver.get("about:blank")


def enter(page, daemon):
    page.driver.get(daemon.report("console")["link"])
    page.see("Queues", "h1")


def failed(body, failed_in, reason):
    return {"body": body, "failures": 3, "failed_in": failed_in, "failure_reason": reason}


def test_the_token_opens_it_and_leaves_the_address_bar(page, daemon):
    daemon.start(CONSOLE)
    daemon.put("QSPACE/SECRETS", b"one")
    console = daemon.report("console")
    page.driver.get(console["url"])
    page.find("form.login input").send_keys("not-the-token\n")
    page.see("That token is wrong", "#trouble")
    assert "SECRETS" not in page.driver.page_source
    page.photograph("login")
    page.find("form.login input").send_keys(console["link"] + "\n")
    assert page.row("QSPACE/SECRETS")[2] == "1"
    page.driver.get(console["link"])
    wait_for(lambda: page.driver.current_url == console["url"] + "#/queues")
    assert page.driver.get_cookies() == []


def test_queues_are_listed_live_and_charted(page, daemon):
    daemon.start(CONSOLE)
    daemon.put("QSPACE/ORDERS", b"one", b"two")
    daemon.report("put", "QSPACE/LATER", "--delay", "1h")
    enter(page, daemon)
    assert page.row("QSPACE/ORDERS")[2:6] == ["2", "2", "0", "0"]
    assert page.row("QSPACE/LATER")[2:6] == ["1", "0", "1", "0"]
    daemon.put("QSPACE/ORDERS", b"three")
    wait_for(lambda: page.row("QSPACE/ORDERS")[2] == "3")
    page.find("input[type=search]").send_keys("ord")
    wait_for(lambda: page.texts("tbody a") == ["QSPACE/ORDERS"])
    assert page.texts(".tiles > *")[0] == "Messages4"
    page.click("QSPACE/ORDERS")
    page.find("svg.chart")
    lines = page.driver.execute_script(
        "return [...document.querySelectorAll('.chart .line')].map((l) => l.getTotalLength())"
    )
    assert len(lines) == 3 and all(length > 0 for length in lines)


def test_markup_stays_text_everywhere(page, daemon):
    name = "<img src=x onerror=ran=1>/#?&%41+"
    daemon.start(CONSOLE)
    daemon.load(
        f"QSPACE/{name}",
        {**failed(MARKUP, name, MARKUP), "corrid": "<b>id</b>", "reply_queue": "<i>R</i>"},
        {"body": "red\x1b[31m \u202egnp.exe"},
    )
    assert daemon.run("publish", name, stdin=b"{}\n").returncode == 0
    enter(page, daemon)
    for link, text in [("Topics", name), ("Errors", MARKUP), (f"QSPACE/{name}", "<b>id</b>")]:
        page.click(link)
        page.see(text)
        assert page.texts("main :is(img, script, i, a[href^=javascript])") == []
    first, second = page.texts("article.message pre")
    assert first.strip() == MARKUP
    assert "\x1b" not in second and "\u202e" not in second and "gnp.exe" in second
    assert page.texts(".failure") == [f"Failed in {name}: {MARKUP}"]
    assert page.driver.execute_script("return window.ran") is None


def test_messages_are_browsed_in_pages_and_none_is_taken(page, daemon):
    daemon.start(CONSOLE)
    daemon.load("QSPACE/A", *({"body": f"message {n}"} for n in range(25)))
    daemon.report("put", "QSPACE/A", "--delay", "1h", stdin=adt("C1"))
    enter(page, daemon)
    page.click("QSPACE/A")
    page.see("Page 1")
    bodies = lambda: [text.strip() for text in page.texts("article pre")]  # noqa: E731
    assert bodies() == [f"message {n}" for n in range(20)]
    page.click("Next")
    page.see("Page 2")
    assert bodies()[:5] == [f"message {n}" for n in range(20, 25)]
    page.click("Previous")
    page.see("Page 1")
    Select(page.find("select")).select_by_visible_text("delayed")
    wait_for(lambda: len(bodies()) == 1)
    assert [line[:3] for line in bodies()[0].splitlines()] == ["MSH", "PID"]
    assert daemon.report("queue", "show", "QSPACE/A")["depth"] == 26


def test_an_error_queue_is_replayed_by_cause_by_message_or_whole(page, daemon):
    daemon.start(CONSOLE)
    causes = [
        ("a", "PAY", "code 1"),
        ("b", "PAY", "code 12"),
        ("c", "SHIP", "x"),
        ("d", "SHIP", "y"),
    ]
    daemon.load("QSPACE/ERRORQ", *(failed(*cause) for cause in causes))
    enter(page, daemon)
    page.click("Errors")
    page.click("Replay all")
    assert "QSPACE/ERRORQ" in page.answer(is_yes=False)
    page.photograph("errors")
    page.click("Replay", within="//tr[td='code 1']")
    page.answer(is_yes=True)
    page.see("Replayed 1 message.", "#notice")
    assert daemon.drain("QSPACE/PAY") == [b"a"]

    page.click("QSPACE/ERRORQ")
    page.click("Replay", within="//article[normalize-space(pre)='d']")
    page.answer(is_yes=True)
    page.see("Replayed 1 message.", "#notice")
    assert daemon.drain("QSPACE/SHIP") == [b"d"]

    page.click("Errors")
    page.click("Replay all")
    page.answer(is_yes=True)
    page.see("No queue has given up on a message.")
    assert (daemon.drain("QSPACE/PAY"), daemon.drain("QSPACE/SHIP")) == ([b"b"], [b"c"])


def test_a_queue_is_paused_and_resumed(page, daemon):
    daemon.start(CONSOLE)
    daemon.put("QSPACE/A", b"one")
    enter(page, daemon)
    page.click("QSPACE/A")
    page.click("Pause")
    page.answer(is_yes=True)
    page.see("paused", "h1")
    assert daemon.get("QSPACE/A") is None
    page.click("Resume")
    page.see("Pause", "button")
    assert daemon.get("QSPACE/A") == b"one"


def test_a_transaction_in_doubt_is_shown_until_it_is_settled(page, daemon):
    daemon.start(CONSOLE)
    leave_in_doubt(daemon, "QSPACE/LEDGER", "transfer-17")
    (branch,) = daemon.report("tx", "list")
    enter(page, daemon)
    page.see("In doubt1", ".tile.bad")
    page.click("Transactions")
    row = page.row(branch["id"])
    assert row[1] == "prepared" and "QSPACE/LEDGER +1" in row[4]
    page.photograph("transactions")
    daemon.report("tx", "commit", branch["id"], "--yes")
    wait_for(lambda: "prepared" not in page.texts(".badge"))


def test_messages_that_wait_for_a_resource_are_released(
    page: Browser, daemon: Daemon, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.chdir(daemon.folder)
    daemon.start(CONSOLE + failing_resource())
    with commit_while_a_resource_fails(daemon, "QSPACE/LEDGER"):
        enter(page, daemon)
        page.click("Transactions")
        page.click("Release")
        assert "may not find its rows" in page.answer(is_yes=False)
        assert daemon.get("QSPACE/LEDGER") is None
        page.click("Release")
        page.answer(is_yes=True)
        page.see("Released.", "#notice")
        assert daemon.get("QSPACE/LEDGER") is not None
        wait_for(lambda: page.texts("main button") == [])


def test_publications_alone_are_released_too(
    page: Browser, daemon: Daemon, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.chdir(daemon.folder)
    daemon.start(CONSOLE + "[topic.news]\n" + failing_resource())
    with commit_while_a_resource_fails(daemon, "news"):
        enter(page, daemon)
        page.click("Transactions")
        page.see("1 publication", "td div")
        page.click("Release")
        page.answer(is_yes=True)
        page.see("Released.", "#notice")
        assert [topic["topic"] for topic in daemon.report("topics")] == ["news"]


def test_lag_gaps_and_missing_servers_are_shown(page, daemon):
    daemon.start(
        CONSOLE
        + """
        [space.QSPACE.queue."@"]
        [space.QSPACE.queue.BILLING]
        max_messages = 1
        [space.QSPACE.queue.PAYMENTS]
        forward_to = "PAY"
        [subscription.billing]
        topic = "orders"
        to = "QSPACE/BILLING"
        [sequencer.adt]
        to = ["QSPACE/ADT"]
        on_gap = "hold"
        """
    )
    assert daemon.run("publish", "orders", stdin=b"{}\n" * 4).returncode == 0
    assert daemon.run("sequencer", "load", "adt", "-", stdin=adt("C4", 4)).returncode == 0
    daemon.put("QSPACE/PAYMENTS", b"nobody serves this")
    enter(page, daemon)
    page.see("waits for a server of PAY", ".badge")
    page.click("Topics")
    wait_for(lambda: page.row("billing")[3] == "3")
    page.photograph("topics")
    page.click("Sequencers")
    page.see("1 to 3")
    page.photograph("sequencers")
    page.click("Clients")
    assert page.row("PAY")[:2] == ["PAYno server", "QSPACE/PAYMENTS"]


def test_it_says_when_the_daemon_is_gone_and_goes_on_when_it_is_back(page, daemon):
    settings = 'console_token_file = "token"\n'
    daemon.start(CONSOLE + settings)
    port = daemon.port("the console is open")
    enter(page, daemon)
    daemon.kill()
    page.see("The daemon does not answer", "#trouble")
    daemon.start(f"console = {port}\n{settings}")
    daemon.put("QSPACE/BACK", b"one")
    page.row("QSPACE/BACK")
    wait_for(lambda: page.texts("#trouble") == [""])


CROSS_SITE = """
const [url, done] = arguments;
const body = JSON.stringify({ queue: "QSPACE/A", paused: true });
const headers = { "Content-Type": "application/json" };
const tries = [
  fetch(url + "api/pause", { method: "POST", body, mode: "no-cors", credentials: "include" }),
  fetch(url + "api/pause", { method: "POST", body, headers, credentials: "include" }),
  fetch(url + "api/messages?queue=QSPACE/A", { credentials: "include" }),
  fetch(url + "metrics"),
];
Promise.allSettled(tries).then((all) => done(all.map((one) => one.status)));
"""


def test_another_site_can_neither_act_nor_read(page, daemon, tmp_path):
    daemon.start(CONSOLE)
    daemon.put("QSPACE/A", b"one")
    enter(page, daemon)
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        page.driver.get(f"http://127.0.0.1:{site.server_port}/")
        outcomes = page.driver.execute_async_script(CROSS_SITE, daemon.report("console")["url"])
        site.shutdown()
    assert outcomes == ["rejected"] * 4
    assert all("CORS" in error["message"] for error in page.script_errors())
    assert daemon.get("QSPACE/A") == b"one"
