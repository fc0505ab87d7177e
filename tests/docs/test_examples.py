"""Every example in the manual works as it is written."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.docs.example_files import write_example_files
from tests.docs.pages import LANGUAGES, MANUAL, Block, blocks
from tests.network_guard.guard import NetworkGuard
from tests.readers.test_huggingface import hub  # noqa: F401
from tests.support import missing
from tests.workspace import postgres

SKIPPED_PROGRAMS = ("pip", "make", "llama-server")
"""Programs that install or serve something. Any other that is not in TOOLS is not found, which fails the example."""
TOOLS = ("cat",)
CLUSTER = """
import sys, distributed
on_loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
with distributed.LocalCluster(n_workers=1, processes=False, **on_loopback) as cluster:
    print(cluster.scheduler_address, flush=True)
    sys.stdin.read()
"""


def runnable(page):
    return [
        block
        for block in blocks(page)
        if not block.skipped and (block.scripts or (block.language == "python" and not block.recorded))
    ]


class ExampleRunner:
    """Runs one page's examples from top to bottom in one folder, with a stand-in on loopback for every service."""

    def __init__(self, folder, model_server, variables, stack):
        self.folder = write_example_files(folder / "checkout")
        self.guard = NetworkGuard(folder / "network-guard")
        self.stack = stack
        self.stand_ins = {
            r"http://127\.0\.0\.1:\d+/v1": lambda _: model_server.url,
            r"hf://\S+": lambda _: "hf://birds/storks",
            r"postgres(ql)?://[^\s\"']+": lambda _: self._database(),
            r"(?<=--dask )\S+": lambda _: self._cluster(),
        }
        self.variables = os.environ | variables | self.guard.variables
        self.variables |= {
            "PATH": str(_programs(folder / "bin")),
            "HOME": str(folder),
            "MISSTEP_API_BASE": model_server.url,
            "MISSTEP_REPLAY_SUSPECTS": "1",  # each trial is a process, and takes a second
            "MISSTEP_REPLAY_TRIALS": "1",
            "GITHUB_STEP_SUMMARY": str(folder / "summary.md"),
        }

    def run(self, block):
        for script in block.scripts:
            for pattern, stand_in in self.stand_ins.items():
                script = re.sub(pattern, stand_in, script)
            # Where a job lets status 1 pass, it must not be what makes the example pass.
            script = script.replace("|| test $? = 1", "")
            printed = " ".join(self._execute(block, shutil.which("bash"), "-exo", "pipefail", "-c", script).split())
            for expected in re.split(r"\n|\.\.\.", block.output):
                assert " ".join(expected.split()) in printed, f"{block.place} does not print {expected}"
        if block.language == "python":
            named = re.match(r"# (\w+\.py)\n", block.text)
            file = self.folder / (named[1] if named else "example.py")
            file.write_text(block.text, "utf-8")
            printed = iter(self._execute(block, sys.executable, file).splitlines())
            for expected in re.findall(r"^ *print\(.*\)  # (.*)", block.text, re.MULTILINE):
                assert expected in printed, f"{block.place} does not print {expected}"

    def _execute(self, block, *command):
        result = subprocess.run(
            command, cwd=self.folder, env=self.variables, input="", capture_output=True, encoding="utf-8", timeout=900
        )
        assert self.guard.attempts == [], block.place
        assert result.returncode == 0, f"{block.place} failed:\n{result.stdout[-1000:]}\n{result.stderr[-3000:]}"
        return result.stdout

    def _database(self):
        if not postgres.find_programs():
            missing(postgres.MISSING)
        return self.stack.enter_context(postgres.serve()).new_database()

    def _cluster(self):
        """In a process of its own, which is watched too, and ends when its input is closed."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        cluster = subprocess.Popen([sys.executable, "-c", CLUSTER], env=self.variables, **pipes)
        return self.stack.enter_context(cluster).stdout.readline().strip()


def _programs(folder):
    folder.mkdir()
    python = shlex.quote(sys.executable)
    scripts = {"python": f'exec {python} "$@"', "misstep": f'exec {python} -m tests.docs.command "$@"'}
    for name, script in (scripts | dict.fromkeys(SKIPPED_PROGRAMS, "")).items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    for name in TOOLS:
        (folder / name).symlink_to(shutil.which(name))
    return folder


@pytest.fixture
def runner(tmp_path, model_server, hub):  # noqa: F811
    with ExitStack() as stack:
        yield ExampleRunner(tmp_path, model_server, hub, stack)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in MANUAL if runnable(page)])
def test_the_examples_run(page, runner):
    for block in runnable(page):
        runner.run(block)


@pytest.mark.parametrize(
    ("language", "text", "output"),
    [
        ("sh", "misstep show gone.json | cat\nmisstep --version", ""),
        ("sh", "unknown-program", ""),
        ("sh", "echo 2 of 30 failed", "2 of ... passed"),
        ("yaml", "jobs: {a: {steps: [{run: 'misstep show run.json gone.json || test $? = 1'}]}}", ""),
        ("python", "print(2 + 2)  # 5", ""),
    ],
)
@pytest.mark.slow
def test_an_example_that_is_wrong_fails(runner, language, text, output):
    with pytest.raises(AssertionError, match="the wrong example"):
        runner.run(Block("the wrong example", language, text, skipped=False, output=output))


def test_every_block_has_a_known_language():
    assert [block.place for page in MANUAL for block in blocks(page) if block.language not in LANGUAGES] == []
