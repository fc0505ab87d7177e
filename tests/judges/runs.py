"""Runs with a fault that the scripted server knows."""

from attribution.core import Run
from tests.judges.server import FAULT
from tests.support import trajectory, write_json

AGENTS = ("Planner", "Clerk", "Checker")
TASK = "Add up the invoices. Report the total in euros."


def _word(number):
    return "".join("bcdfghjklm"[int(digit)] + "a" for digit in str(number))


def lines(length, fault, padding=0, name=""):
    filler = " The ledger lists invoices by supplier and by month." * padding
    texts = [f"I went through the {name} folder of {_word(index)}.{filler}" for index in range(length)]
    if fault is not None:
        texts[fault] = f"I think {FAULT}.{filler}"
    return [(AGENTS[index % 3], text) for index, text in enumerate(texts)]


def run_of(*steps, task=TASK, **fields):
    return Run(trajectory=trajectory(*steps, task=task), source="run.json", format="plain", system="plain", **fields)


def planted(length=7, fault=4, padding=0, name="", **fields):
    return run_of(*lines(length, fault, padding, name), **fields)


def planted_file(path, length=7, fault=4, **metadata):
    steps = [{"speaker": agent, "message": text} for agent, text in lines(length, fault, name=path.stem)]
    return write_json(path, {"task": TASK, "steps": steps} | metadata)
