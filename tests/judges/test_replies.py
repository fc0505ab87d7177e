"""What a chat model writes is read leniently, and never guessed at."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from attribution import attribute
from attribution.judges import YES_OR_NO, Choice, PickStep
from attribution.judges.replies import UnreadableReply, read_answer, split_reply
from tests.judges.runs import AGENTS, planted
from tests.judges.server import FAULT, Reply

PICK = PickStep("Which?", range(7))


def read(text, question=PICK):
    return read_answer(split_reply(text, ["q1"])["q1"], question, range(7), AGENTS)


@pytest.mark.parametrize(
    "text",
    [
        "Step: 4. An earlier misstep: 2 was harmless.",
        "step:\u200b4",
        "**Agent:** clerk\n**Step Number:** 4\n**Reason:** it is wrong, unlike step 2.",
        "4",
        '```json\n{"agent": "Clerk", "step": 4}\n```',
        '<think>Maybe {"step": 1}?</think>Sure!\n{"q1": {"top": [{"step": "4", "percent": "70%"}]}} Hope it helps.',
        '{"top": [{"step": 2, "percent": 20}, {"step": 4, "percent": 70}, {"step": 77, "percent": 5}]}',
    ],
)
def test_a_clear_answer_is_read_in_any_wrapping(text):
    assert read(text).label == "4"


@pytest.mark.parametrize(
    "text",
    [
        "I could not decide.",
        "Step: 3-5",
        "Step: 2.7",
        "Step: 3, 5",
        "Step: 3\nStep: 5",
        "Agent: Clerk or Planner\nStep: 4",
        '{"agent": "Nobody", "step": 4}',
        '{"step": 7}',
        '{"step": -1}',
        '{"step": true}',
        '{"step": null}',
        '{"step": 2} or {"step": 4}',
        '{"q1": {"top": []}}',
        '{"q1": {"top": [{"step": 4, "percent": 400}]}}',
        '{"q1": {"top": [{"step": 9, "percent": 80}, {"step": 4, "percent": 10}]}}',
        '{"q1": {"top": [{"step": 4, "percent": 80}, {"step": 2, "per',
    ],
)
def test_an_unclear_answer_is_not_taken_for_its_first_token(text):
    with pytest.raises(UnreadableReply):
        read(text)


def test_the_remaining_probability_is_shared_among_the_steps_not_named():
    chances = read('{"top": [{"step": 4, "percent": 50}, {"step": 1, "percent": 25}]}').steps
    assert chances == {4: 0.5, 1: 0.25, 0: 0.05, 2: 0.05, 3: 0.05, 5: 0.05, 6: 0.05}
    unsure = read('{"top": [{"step": 4, "percent": 2}]}').steps
    assert max(unsure, key=unsure.get) == 4
    assert sum(unsure.values()) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("text", ["Yes.", '{"label": "YES", "percent": 20}', '{"answer": true}', "Answer: yes"])
def test_a_label_is_read_in_any_spelling(text):
    assert read(text, Choice("Is it?", YES_OR_NO)).label == "yes"


KEYS = st.sampled_from(["q1", "top", "step", "percent", "agent", "reason", "mode", "label"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 120) | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
)


@given(JSON)
def test_any_json_gives_a_candidate_or_our_own_error(value):
    try:
        answer = read_answer(value, PICK, range(7), AGENTS)
    except UnreadableReply:
        return
    assert set(answer.steps) <= set(range(7))
    assert sum(answer.steps.values()) == pytest.approx(1, abs=1e-4)


def test_a_fenced_reply_is_read_the_first_time_and_says_that_it_has_no_confidence(model_server):
    model_server.always(Reply('```json\n{"agent": "Clerk", "step": 4}\n```'))
    verdict = attribute(planted(), "all-at-once", **model_server.chat)
    assert (verdict.status, verdict.step, verdict.confidence, len(model_server.requests)) == ("ok", 4, None, 1)
    assert any("no confidence available" in note for note in verdict.notes)
    assert verdict.reason


def test_a_quote_is_given_in_the_logs_own_spelling_or_not_at_all(model_server):
    def quoting(words):
        model_server.rules.clear()
        model_server.answer(
            "decisive", {"reason": "Wrong \ud83d.", "quote": words, "top": [{"step": 4, "percent": 60}]}
        )
        return attribute(planted(), "all-at-once", **model_server.chat)

    assert [(quote.step, quote.text) for quote in quoting("“THE  total is 999”").quotes] == [(4, FAULT)]
    invented = quoting("the total is 1000")
    assert invented.quotes == ()
    assert "the model's quote is not in the log, and was left out" in invented.notes
    assert invented.reason == "Wrong \ufffd."
