import json
import re
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from attribution import attribute
from attribution.core import Label, Run, ToolCall
from attribution.evidence import Evidence
from attribution.learning.injection import FAULTS, as_log, plant
from tests.readers.logs import one_run
from tests.support import labelled_samples, trajectory

SEARCH = ToolCall(name="find_rooms", arguments='{"city": "Avelin", "max_price": 250}', id="call_a81f")
SUCCEEDED = Run(
    trajectory=trajectory(
        ("user", "Book a room in Avelin for under $250 a night, for two nights.", {"kind": "user"}),
        ("Planner", "Find a room in Avelin for two nights, under $250 a night.", {"recipient": "Finder"}),
        ("Finder", "Searching now.", {"tool_calls": [SEARCH]}),
        ("find_rooms", '{"hotel": "Gull", "price": 186}', {"kind": "tool", "call_id": "call_a81f"}),
        ("Finder", "The Gull has a room at $186, which is under $250."),
        ("Planner", "Two nights come to 2 x $186 = $372."),
        ("Writer", "Your stay is all arranged. The total is $372."),
        task="Book a room in Avelin for under $250 a night, for two nights.",
    ).model_copy(update={"final_answer": "$372"}),
    source="sound",
    format="plain",
    system="booking",
    outcome="succeeded",
)


def planted(fault, seed=0, run=SUCCEEDED):
    return plant(run, Evidence(run.trajectory), fault, seed)


def read_back(run):
    return one_run(json.dumps(as_log(run)), "planted.json")


def test_a_wrong_value_is_carried_through_sums_into_the_answer():
    run = next(run for seed in range(50) if (run := planted("wrong-value", seed)).label.step == 4)
    price = int(re.search(r"at \$(\d+)", run.steps[4].text)[1])
    assert price != 186
    assert run.steps[:4] == SUCCEEDED.steps[:4]
    assert run.steps[5].text == f"Two nights come to 2 x ${price} = ${2 * price}."
    assert run.steps[6].text.endswith(f"${2 * price}.")
    assert (run.trajectory.final_answer, run.reference) == (f"${2 * price}", "$372")
    assert attribute(run, "heuristic").step == 4


def test_a_dropped_requirement_is_also_removed_from_later_messages_and_calls():
    run = next(run for seed in range(50) if (run := planted("dropped-requirement", seed)).label.step == 1)
    assert run.steps[1].text == "Find a room in Avelin for two nights."
    assert json.loads(run.steps[2].tool_calls[0].arguments) == {"city": "Avelin"}
    assert [step.index for step in run.steps if "250" in step.content] == [0]
    assert "250" in run.task


def test_an_ignored_error_blames_the_agent_that_goes_on():
    run = planted("ignored-error")
    assert (run.label.agent, run.label.step) == ("Finder", 4)
    assert [error.step for error in Evidence(run.trajectory).errors] == [3]
    assert "186" not in run.steps[3].text
    assert run.steps[4:] == SUCCEEDED.steps[4:]


def test_a_repeated_call_gets_its_own_result_and_the_run_loses_its_end():
    run = next(run for seed in range(50) if (run := planted("repeated-step", seed)).steps[run.label.step].tool_calls)
    call, result = run.steps[4], run.steps[5]
    assert (run.label.step, call.content) == (4, SUCCEEDED.steps[2].content)
    assert result.call_id == call.tool_calls[0].id != SEARCH.id
    assert len(run.steps) <= len(SUCCEEDED.steps)
    assert run.trajectory.final_answer is None
    assert not any("372" in step.text for step in run.steps)


def test_an_early_stop_closes_in_the_runs_own_words_without_what_was_still_unknown():
    run = planted("early-stop")
    assert run.label.step == len(run.steps) - 1 < 6
    assert (run.steps[-1].agent, run.steps[-1].text) == ("Writer", "Your stay is all arranged.")


def test_a_fault_is_planted_before_the_labelled_one_which_stays_acceptable():
    run = planted("wrong-value", run=SUCCEEDED.model_copy(update={"label": Label(agent="Planner", step=5)}))
    assert run.label.step < 5
    assert run.label.other_steps == (5,)


@pytest.mark.parametrize("fault", FAULTS)
def test_planted_samples_read_back_whole_and_carry_no_marker(fault):
    pairs = [(run, made) for run in labelled_samples() for seed in range(3) if (made := planted(fault, seed, run))]
    assert len({made.label.step for _, made in pairs}) > 2
    new_words = []
    for run, made in pairs:
        read = read_back(made)
        assert (read.id, read.label, read.system) == (made.id, made.label, run.system)
        for back, step in zip(read.steps, made.steps, strict=True):
            assert back.model_dump(exclude={"spans"}) == step.model_dump(exclude={"spans"})
            assert set(back.spans) >= set(step.spans)
        assert not read.warnings
        assert read.id != run.id
        assert read.trajectory.task_key == run.trajectory.task_key
        assert read.label.origin == "injected"
        words = [set(re.findall(r"[a-z]{3,}", " ".join(s.content for s in r.steps).lower())) for r in (made, run)]
        new_words.append(words[0] - words[1])
    assert not set.intersection(*new_words)
    assert fault == "ignored-error" or not any(new_words)


_PIECES = st.sampled_from(
    [
        "$1,250.50",
        "007",
        "0.25",
        "AB-1234",
        "12 x 0 = 0",
        "12 / 0 = 12",
        "under 40 kg",
        ". ",
        "```",
        "\n",
        " and ",
        "٣٤٥",
        "word",
        "12 + 30 = 42 ",
    ]
)
_STEPS = st.tuples(
    st.sampled_from(["A", "B"]),
    st.lists(_PIECES, max_size=8).map(" ".join),
    st.fixed_dictionaries(
        {"kind": st.sampled_from(["agent", "agent", "tool", "user"])},
        optional={"tool_calls": st.just([SEARCH]), "purpose": st.just("routing"), "recipient": st.just("B")},
    ),
)


@settings(max_examples=150)
@given(st.lists(_STEPS, min_size=1, max_size=7), st.integers(0, 9))
def test_any_run_gets_a_label_that_names_an_agents_step_or_no_fault(steps, seed):
    run = SUCCEEDED.model_copy(update={"trajectory": trajectory(*steps, task="It must be under 40 kg.")})
    for made in filter(None, (planted(fault, seed, run) for fault in FAULTS)):
        blamed = made.steps[made.label.step]
        assert (blamed.agent, blamed.kind) == (made.label.agent, "agent")
        assert made.id != run.id
        assert read_back(made).id == made.id


def test_the_times_of_repeated_steps_do_not_give_them_away():
    starts = [datetime(2026, 3, 1, tzinfo=UTC) + timedelta(minutes=step.index) for step in SUCCEEDED.steps]
    times = [{"timestamp": start, "end": start + timedelta(seconds=30)} for start in starts]
    steps = tuple(step.model_copy(update=own) for step, own in zip(SUCCEEDED.steps, times, strict=True))
    timed = SUCCEEDED.model_copy(update={"trajectory": SUCCEEDED.trajectory.model_copy(update={"steps": steps})})
    run = read_back(planted("repeated-step", run=timed))
    assert {step.end - step.timestamp for step in run.steps} == {timedelta(seconds=30)}
