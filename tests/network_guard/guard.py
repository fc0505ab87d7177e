"""Blocks and records the attempts of child processes to reach anything but loopback."""

import os
from pathlib import Path

from tests.support import ROOT


class NetworkGuard:
    """Every Python process that is started with `variables`, and each of its children, loads `sitecustomize.py`."""

    def __init__(self, folder):
        folder.mkdir()
        self._folder = folder
        self.variables = {
            "NETWORK_GUARD_FOLDER": str(folder),
            "PYTHONPATH": os.pathsep.join([str(Path(__file__).parent), str(ROOT)]),
            "NO_PROXY": "*",  # a proxy on loopback would hide where a request goes
            "no_proxy": "*",
        }

    @property
    def attempts(self):
        """What was blocked."""
        return self._lines("attempts")

    @property
    def processes(self):
        """The arguments of each process that was watched."""
        return self._lines("processes")

    def _lines(self, name):
        path = self._folder / name
        return path.read_text("utf-8").splitlines() if path.exists() else []
