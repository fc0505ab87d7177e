import json

import pytest

from attribution.core import ToolCall
from attribution.readers.coding_agents import harness


def shell(command):
    return ToolCall(name="shell", arguments=json.dumps({"command": command}))


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("grep -r TODO .", ""),
        ("cd src && rg 'a;b|c' .", "\n"),
        ("bash -lc 'ps aux | grep server'", ""),
        ("grep -c TODO a.py b.py", "a.py:0\nb.py:0"),
        ("ls; git grep TODO", "a.py"),
    ],
)
def test_a_search_with_no_match_is_no_error(command, output):
    assert harness.command_error(shell(command), 1, output) is None


@pytest.mark.parametrize(
    ("command", "code", "output"),
    [
        ("grep TODO gone.py", 2, "grep: gone.py: No such file"),
        ("make && grep ok log", 1, "The build broke"),
        ("cat gone.py | grep TODO", 1, "cat: gone.py: No such file"),
        ("grep a b; false", 1, ""),
        ("python -c 'print(1 | grep )'", 1, ""),
    ],
)
def test_any_other_exit_code_is_an_error(command, code, output):
    assert harness.command_error(shell(command), code, output) == f"Exit code {code}\n{output}".strip()


@pytest.mark.parametrize(
    ("result", "is_empty"),
    [
        ("Exit code 1", True),
        ("Wall time: 0.1 seconds\nProcess exited with code 1\nOutput:\n", True),
        ("Output: (empty)\nExit Code: 1\nProcess Group PGID: 7", True),
        ("<exited with exit code 1>", True),
        ("Exit code 1\nNo such folder", False),
        ("Exit code 2", False),
    ],
)
def test_a_search_with_no_match_is_known_from_its_results_text(result, is_empty):
    call = ToolCall(name="shell", arguments='{"command": "cd src && rg TODO"}')
    assert harness.reports_no_match(call, result) is is_empty


def test_a_command_may_be_a_list_of_words():
    call = ToolCall(name="shell", arguments='{"command": ["bash", "-lc", "rg TODO"]}')
    assert harness.found_nothing(harness.command_of(call), 1, "")


def test_injected_context_is_told_from_the_users_words():
    text = '<rules kind="a">Be brief.</rules>\n<ask> Sort it. </ask>'
    assert harness.without_tagged(text, "rules") == "<ask> Sort it. </ask>"
    assert harness.inside_tag(text, "ask") == "Sort it."
