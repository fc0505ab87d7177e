"""Made-up logs of unusual shapes, in the plain format, for browser tests and benchmarks."""

import base64
import random

MARKUP = '<img src="/trap.png"><b>bold</b> ![x](/trap.png) [y](/trap) **stars** $a$ $b$ __init__ -> :red[r] \x1b[31m'
"""Markup of every kind. If any were obeyed, the text would change or the page would ask for `/trap`."""
MARKUP_SHOWN = MARKUP.replace("\x1b", "\\x1b")

_TRACEBACK = 'Traceback (most recent call last):\n  File "timetable.py", line 3\nKeyError: 7'
_WORDS = "harbour ferry ticket museum garden bridge market lantern orchard station village meadow tower canal".split()  # noqa: SIM905


def long_run(steps, size=300, agents=4):
    """A lead and its workers, who say about `size` characters a step."""
    chance = random.Random(steps)
    rows = []
    for index in range(steps):
        worker = f"Worker{index // 2 % (agents - 1)}"
        speaker, receiver = (worker, "Lead") if index % 2 else ("Lead", worker)
        text = f"Turn {index}: " + " ".join(chance.choices(_WORDS, k=size // 7))
        rows.append({"speaker": speaker, "receiver": receiver, "message": text})
    return {"task": f"Talk for {steps} turns among {agents} agents.", "steps": rows}


def markup_run():
    """Markup in every field."""
    call = {"name": MARKUP, "arguments": {"query": MARKUP}}
    return {
        "task": MARKUP,
        "expected_answer": MARKUP,
        "final_answer": MARKUP,
        "agents": {MARKUP: MARKUP},
        "label": {"agent": MARKUP, "step": 0, "reason": MARKUP, "origin": MARKUP},
        "steps": [
            {"speaker": MARKUP, "receiver": MARKUP, "message": MARKUP, "tool_calls": [call], "tool_output": MARKUP},
            {"speaker": "$x$ <a href='/trap'>a</a>", "message": MARKUP, "error": MARKUP},
            {"speaker": MARKUP, "receiver": MARKUP, "message": MARKUP, "tool_calls": [call], "tool_output": MARKUP},
        ],
    }


def unusual_runs():
    image = "data:image/png;base64," + base64.b64encode(random.Random(0).randbytes(2_250_000)).decode()
    name = "An_Agent_With_A_Very_Long_Name_" * 12
    return {
        "markup": markup_run(),
        "one-step": {"task": "Say hello.", "steps": [{"speaker": "Greeter", "message": "Goodbye."}]},
        "no-task": {"steps": [{"speaker": "A", "message": "One."}, {"speaker": "B", "message": ""}]},
        "retry": {
            "task": "Get the ferry times.",
            "steps": [
                {"speaker": "Scout", "message": "I am looking for the ferry times on the harbour site today."},
                {"speaker": "Shell", "kind": "tool", "message": _TRACEBACK, "parent": 0},
                {"speaker": "Scout", "message": "I am looking for the ferry times on the harbour site again."},
            ],
        },
        "many-agents": long_run(120, agents=40),
        "long-names": {
            "task": "Unbroken" * 400,
            "expected_answer": "Answer" * 100,
            "steps": [{"speaker": name + end, "receiver": name, "message": "Word" * 900} for end in "ABAB"],
        },
        "long": long_run(600, size=10_000),
        "image": {"task": "Look.", "steps": [{"speaker": "Camera", "message": f"Here it is: {image} Nice?"}]},
        "surrogate": {"task": "Half \ud83d a face", "steps": [{"speaker": "A\ud83d", "message": "Half \ud83d a face"}]},
    }
