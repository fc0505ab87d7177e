"""Records and blocks all that would leave loopback. Python loads it at start-up if its folder is on PYTHONPATH."""

import ipaddress
import os
import socket
import sys
from pathlib import Path

_FOLDER = Path(os.environ["NETWORK_GUARD_FOLDER"])
_FOREIGN_PORT = os.environ.get("NETWORK_GUARD_FOREIGN_PORT")


def _record(name, line):
    with (_FOLDER / name).open("a", encoding="utf-8") as file:
        file.write(f"{line!r}\n" if "\n" in line else f"{line}\n")


def _block(attempt):
    _record("attempts", attempt)
    raise PermissionError(f"The tests do not allow this: {attempt}")


def _check(event, host, port=None):
    host = os.fsdecode(host or "localhost")
    try:
        local = ipaddress.ip_address(host).is_loopback
    except ValueError:
        local = host == "localhost"
    if not local or str(port) == _FOREIGN_PORT:
        _block(f"{event} {host}:{port}")


def _watch(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.sendmsg") and isinstance(arguments[1], tuple):
        _check(event, *arguments[1][:2])
    elif event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        _check(event, *arguments[:2])
    elif event == "socket.getnameinfo":
        _check(event, *arguments[0][:2])
    elif event == "import" and arguments[0].startswith("onnxruntime") and os.getenv("ORT_DISABLE_TELEMETRY") != "1":
        _block("import onnxruntime, with its telemetry on")  # which is native code, and raises no audit events


def _audited_first(event, method):
    """These methods look a host's name up before they raise their event."""

    def audited(self, *arguments):
        sys.audit(event, self, arguments[-1])
        return method(self, *arguments)

    return audited


socket.socket.connect = _audited_first("socket.connect", socket.socket.connect)
socket.socket.connect_ex = _audited_first("socket.connect", socket.socket.connect_ex)
socket.socket.sendto = _audited_first("socket.sendto", socket.socket.sendto)
sys.modules["uvloop"] = None  # its sockets raise no events, so asyncio's own loop is used
sys.addaudithook(_watch)
_record("processes", " ".join(sys.orig_argv[1:]))
