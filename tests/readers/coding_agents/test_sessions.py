import json

import pytest

from tests.readers.logs import one_run, refusal, said

CHAT = {"responderUsername": "Helper", "requests": [{"agent": "a", "message": "Count.", "response": [{"value": "12"}]}]}
STEPS = [
    {"step_index": 0, "source": "USER_EXPLICIT", "type": "USER_INPUT", "content": "Count."},
    {"step_index": 1, "source": "MODEL", "type": "RUN_COMMAND", "content": "12"},
]


@pytest.mark.parametrize(
    ("log", "tool"), [(CHAT, "VS Code's chat"), ([{"kind": 0, "v": CHAT}], "VS Code's chat"), (STEPS, "Antigravity")]
)
def test_a_session_that_would_be_misread_is_refused_by_its_tools_name(log, tool):
    assert f"is a session of {tool}" in refusal(json.dumps(log))


def test_it_is_read_once_its_keys_are_mapped():
    run = one_run(json.dumps(STEPS), columns={"agent": "type", "text": "content"})
    assert said(run) == [("USER_INPUT", "Count."), ("RUN_COMMAND", "12")]
