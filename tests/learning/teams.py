"""Made-up runs of two agent systems, with faults that a model can learn and the heuristic cannot see."""

import random

from attribution.core import Label, Run, Step, ToolCall, Trajectory
from attribution.learning.injection import as_log
from attribution.learning.learners import Example
from tests.support import write_json

_THINGS = """amber basket candle dolphin engine forest garden harbour island jacket kettle lantern meadow needle orchard
pencil quarry ribbon saddle tunnel valley window yarn anchor bridge copper desert feather glacier hammer"""
_WORDS = _THINGS.split()
_TEAM = ("Planner", "Scout", "Writer", "Checker")
_HUNCH = "It is just a hunch."


def _sentence(generator):
    return f"The {' '.join(generator.sample(_WORDS, 5))} is here."


def relay(number, tell=True, task=None):
    """Four agents take eight turns. The faulty step is drawn at random, and with `tell` it says that it is a hunch."""
    generator = random.Random(number)
    faulty = generator.randrange(8)
    steps = [
        Step(index=index, agent=_TEAM[index % 4], text=f"{_sentence(generator)} {_HUNCH * (tell and index == faulty)}")
        for index in range(8)
    ]
    trajectory = Trajectory(task=task or f"Describe the {' and the '.join(generator.sample(_WORDS, 4))}.", steps=steps)
    return Example(trajectory, Label(agent=steps[faulty].agent, step=faulty), "relay")


def helpdesk(number):
    """One agent with a tool, for a user. The second call is the fault."""
    generator = random.Random(-number - 1)
    steps = [Step(index=0, agent="user", kind="user", text=_sentence(generator))]
    for turn in range(3):
        call = ToolCall(name="look_up", arguments=f'{{"what": "{generator.choice(_WORDS)} {turn}"}}', id=f"call_{turn}")
        steps.append(Step(index=len(steps), agent="assistant", tool_calls=[call]))
        steps.append(Step(index=len(steps), agent="look_up", kind="tool", call_id=call.id, text=_sentence(generator)))
    steps.append(Step(index=len(steps), agent="assistant", text=_sentence(generator)))
    return Example(Trajectory(task=steps[0].text, steps=steps), Label(agent="assistant", step=3), "helpdesk")


def as_run(example):
    return Run(trajectory=example.trajectory, label=example.label, system=example.system, source="made", format="plain")


def write(folder, examples):
    for number, example in enumerate(examples):
        write_json(folder / f"{number}.json", as_log(as_run(example)))
    return folder
