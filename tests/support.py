"""What tests of every package share."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from attribution.core import Step, Trajectory

ROOT = Path(__file__).resolve().parents[1]
SAMPLES = ROOT / "sample_logs"
COMMAND = [sys.executable, "-c", "from attribution.cli import main; main()"]


def missing(message):
    """A test cannot run without some program: tell a user how to get it, and never let CI pass without it."""
    if os.environ.get("CI"):
        pytest.fail(message, pytrace=False)
    pytest.skip(message)


def misstep(*arguments, stdin=None, env=None, cwd=None):
    """Run the command in a process of its own."""
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        env=os.environ | (env or {}),
        cwd=cwd,
        timeout=900,
    )


def records(result):
    """What `--json` printed."""
    return [json.loads(line) for line in result.stdout.splitlines()]


def trajectory(*steps, task="Do the task."):
    """Each step is (agent, text), or (agent, text, more fields)."""
    made = [Step(index=i, agent=step[0], text=step[1], **dict(*step[2:])) for i, step in enumerate(steps)]
    return Trajectory(task=task, steps=made)


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value), "utf-8")
    return path
