import json
import re
import threading
import zlib
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest


class _Embeddings(BaseHTTPRequestHandler):
    """OpenAI's embeddings route. A text's vector counts its words, in 48 bins."""

    def do_POST(self):
        texts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
        self.server.texts += texts
        data = []
        for index, text in enumerate(texts):
            bins = [zlib.crc32(word.encode()) % 48 for word in re.findall(r"\w+", text)]
            data.append({"object": "embedding", "index": index, "embedding": [float(bins.count(n)) for n in range(48)]})
        usage = {"prompt_tokens": 1, "total_tokens": 1}
        self.reply(200, {"object": "list", "model": "bins", "data": data[::-1], "usage": usage})

    def do_GET(self):
        self.reply(403, {"error": "closed"})

    do_HEAD = do_GET

    def reply(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hosted(monkeypatch):
    """An embedder on loopback. `name` is new for each test, so that no vector is remembered from another."""
    with HTTPServer(("127.0.0.1", 0), _Embeddings) as server:
        server.texts, server.url = [], f"http://127.0.0.1:{server.server_port}"
        server.name = f"litellm:openai/bins-{server.server_port}"
        monkeypatch.setenv("OPENAI_API_BASE", f"{server.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "none")
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()
