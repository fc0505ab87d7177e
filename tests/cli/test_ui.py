"""`misstep ui`: usage errors, and which requests its server accepts."""

import http.client
import socket
import time
from urllib.parse import urlsplit

import pytest

from tests.browser.driver import Dashboard
from tests.support import misstep


def assert_refused(result, *words):
    assert result.returncode == 2
    assert "Traceback" not in result.stderr
    assert "Misstep is at" not in result.stdout
    assert all(word in result.stderr for word in words), result.stderr


def test_a_port_in_use_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert_refused(misstep("ui", "--no-browser", "--port", port), port, "in use", "--port")


@pytest.mark.parametrize("port", ["70000", "eighty"])
def test_an_invalid_port_is_refused(port):
    assert_refused(misstep("ui", "--no-browser", "--port", port), "--port")


def test_with_nothing_readable_no_server_starts(tmp_path):
    (tmp_path / "empty.json").touch()
    assert_refused(misstep("empty.json", "gone.json", "--no-browser", cwd=tmp_path), "empty.json", "gone.json")


def test_a_workspace_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "taken").touch()
    assert_refused(misstep("ui", "--no-browser", env={"MISSTEP_HOME": "taken"}, cwd=tmp_path), "taken")


def ask(port, path, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    connection.request("GET", path, headers=headers)
    response = connection.getresponse()
    connection.close()
    return response


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.slow
def test_the_server_answers_only_to_its_own_name_sets_the_policy_and_ends_with_the_command():
    server = Dashboard()
    port = urlsplit(server.url).port
    upgrade = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
    upgrade["Sec-WebSocket-Key"] = "c2l4dGVlbiBieXRlcyEhIQ=="
    try:
        for host in (f"127.0.0.1:{port}", f"localhost:{port}"):
            page = ask(port, "/", Host=host)
            assert page.status == 200
            assert page.getheader("Content-Security-Policy").startswith("default-src 'self' data: blob: ")
            assert ask(port, "/_stcore/stream", Host=host, Origin=f"http://{host}", **upgrade).status == 101
        foreign = f"rebound.invalid:{port}"
        assert ask(port, "/", Host=foreign).status == 400
        assert ask(port, "/_stcore/stream", Host=foreign, Origin=f"http://{foreign}", **upgrade).status in (400, 403)
        assert ask(port, "/_stcore/stream", Origin=f"http://{foreign}", **upgrade).status == 403
    finally:
        server.process.kill()
        server.process.communicate(timeout=120)
    deadline = time.monotonic() + 60
    while is_listening(port) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not is_listening(port)
