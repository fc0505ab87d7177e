"""A real dashboard and a real browser, for tests, benchmarks and screenshots."""

import os
import re
import shutil
import socket
import subprocess

from tests.support import COMMAND

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]


def find_chromium():
    names = (os.environ.get("CHROMIUM", ""), "chromium", "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


def launch(playwright):
    return playwright.chromium.launch(executable_path=find_chromium(), args=_QUIET)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Dashboard:
    """`misstep ui` on a free port, until `stop`."""

    def __init__(self, *arguments, command=COMMAND, env=None, cwd=None):
        self.process = subprocess.Popen(
            [*command, "ui", *map(str, arguments), "--no-browser", "--port", str(free_port())],
            stdout=subprocess.PIPE,
            encoding="utf-8",
            env=env,
            cwd=cwd,
        )
        for line in self.process.stdout:
            if found := re.search(r"Misstep is at (\S+)", line):
                self.url = found[1]
                return
        raise RuntimeError(f"The dashboard ended with status {self.process.wait()} before it was ready.")

    def stop(self):
        self.process.terminate()
        self.process.communicate(timeout=60)


def settle(page):
    """Wait until Streamlit has finished running the page's script."""
    page.wait_for_timeout(300)
    page.wait_for_selector("[data-testid=stApp][data-test-script-state=notRunning]", state="attached")
