"""Debian's Chromium, headless, which can reach nothing but loopback."""

import json
import os
from pathlib import Path

from selenium import webdriver
from selenium.webdriver.common.by import By

from harness import wait_for

FLAGS = [
    "--headless",
    "--window-size=1280,900",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

# One step in the page, since it redraws while it is read.
TEXTS = "return [...document.querySelectorAll(arguments[0])].map((node) => node.textContent)"
ROWS = """return [...document.querySelectorAll("main tbody tr")]
    .map((row) => [...row.cells].map((cell) => cell.textContent))"""


class Browser:
    def __init__(self, profile):
        options = webdriver.ChromeOptions()
        options.binary_location = "/usr/bin/chromium"
        # Chromium will not start its sandbox as root.
        as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
        for flag in [*FLAGS, *as_root, f"--user-data-dir={profile}"]:
            options.add_argument(flag)
        options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
        self.driver = webdriver.Chrome(options, webdriver.ChromeService("/usr/bin/chromedriver"))

    def texts(self, selector):
        return self.driver.execute_script(TEXTS, selector)

    def see(self, text, selector="main"):
        wait_for(lambda: any(text in found for found in self.texts(selector)))

    def row(self, start):
        """The cells of the first row that begins so."""
        rows = lambda: self.driver.execute_script(ROWS)  # noqa: E731
        return wait_for(lambda: next((row for row in rows() if row[0].startswith(start)), None))

    def find(self, selector):
        return wait_for(lambda: self.driver.find_elements(By.CSS_SELECTOR, selector))[0]

    def click(self, label, within=""):
        path = f"{within}//*[self::a or self::button][not(@disabled)][.='{label}']"
        wait_for(lambda: self.driver.find_elements(By.XPATH, path))[0].click()

    def answer(self, is_yes):
        """Answers the page's question, and gives it."""
        question = self.driver.switch_to.alert
        text = question.text
        question.accept() if is_yes else question.dismiss()
        return text

    def script_errors(self):
        log = self.driver.get_log("browser")
        return [line for line in log if line["level"] == "SEVERE" and line["source"] != "network"]

    def requested(self):
        """Each URL that was asked for since the last call."""
        log = self.driver.get_log("performance")
        events = (json.loads(line["message"])["message"] for line in log)
        sent = (event for event in events if event["method"] == "Network.requestWillBeSent")
        return [event["params"]["request"]["url"] for event in sent]

    def photograph(self, name):
        if folder := os.environ.get("ATMIQ_SCREENSHOTS"):
            assert self.driver.save_screenshot(Path(folder) / f"{name}.png")
