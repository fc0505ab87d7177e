"""Replay functions. Child processes import them from here."""

import os
import time

from tests.judges.server import FAULT


def honest(trajectory, step, message):
    """Succeeds once the fault is gone."""
    texts = [message if earlier.index == step else earlier.text for earlier in trajectory.steps]
    print("chatter from the user's system")
    log = [{"speaker": earlier.agent, "message": text} for earlier, text in zip(trajectory.steps, texts, strict=True)]
    return not any(FAULT in text for text in texts), log


def raises(trajectory, step, message):
    raise RuntimeError("no database")


def hangs(trajectory, step, message):
    time.sleep(600)


def crashes(trajectory, step, message):
    os._exit(3)


def babbles(trajectory, step, message):
    return "probably"


async def always_succeeds(trajectory, step, message):
    return True
