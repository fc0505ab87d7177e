"""A real model for tests and benchmarks: SmolLM2-135M-Instruct on llama.cpp. It is far too small to judge well."""

import os
import shutil
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from tests.browser.driver import free_port
from tests.support import ROOT

MISSING = (
    "This needs llama.cpp's llama-server. Put it on PATH, or install it in the checkout: "
    "micromamba create -p ./.llama -c conda-forge 'llama.cpp=*=cpu*'"
)


def find_server():
    return shutil.which("llama-server", path=os.pathsep.join([str(ROOT / ".llama/bin"), os.environ["PATH"]]))


def weights():
    """Downloaded and converted on first use."""
    target = ROOT / ".llama" / "smollm2-135m.gguf"
    if not target.exists():
        from huggingface_hub import snapshot_download

        from tests.judges.to_gguf import convert

        files = ["config.json", "tokenizer*.json", "model.safetensors"]
        source = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files)
        target.parent.mkdir(exist_ok=True)
        convert(Path(source), target.with_suffix(".part"))
        target.with_suffix(".part").replace(target)
    return target


@contextmanager
def serve(context=8192, threads=1):
    """Yield the settings that name the running model."""
    port = free_port()
    flags = ["--host", "127.0.0.1", "--port", port, "-c", context, "-np", 1, "-t", threads, "--offline"]
    command = [find_server(), "-m", weights(), *flags]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            _wait_for(server, f"http://127.0.0.1:{port}/health")
            yield {
                "model": "openai/smollm2",
                "api_base": f"http://127.0.0.1:{port}/v1",
                "concurrency": 1,
                "timeout": 900,
            }
        finally:
            server.kill()


def _wait_for(server, address):
    deadline = time.monotonic() + 300
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), build_opener(ProxyHandler({})).open(address, timeout=5):
            return
        time.sleep(0.2)
    raise RuntimeError(f"llama-server did not start (status {server.poll()}).")
