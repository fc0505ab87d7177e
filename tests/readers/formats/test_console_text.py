import pytest

from attribution import load_agent_log
from attribution.core import LogError
from tests.readers.views import LOGS, said

CRASH = 'Traceback (most recent call last):\n  File "run.py", line 9\nopenai.RateLimitError: slow down\n'


@pytest.mark.parametrize("name", ["agentchat/console.txt", "ag2/console.txt", "crewai/log.txt"])
def test_runs_that_were_appended_to_one_file_are_separated(read_all, name):
    runs = read_all((LOGS / name).read_text("utf-8") * 2, "log.txt")
    assert [run.id for run in runs] == [load_agent_log(LOGS / name).id] * 2


@pytest.mark.parametrize("name", ["agentchat/swarm-console.txt", "ag2/console.txt", "crewai/log.txt"])
def test_console_text_that_is_cut_anywhere_loads_up_to_the_cut(read, name):
    text, whole = (LOGS / name).read_text("utf-8"), load_agent_log(LOGS / name)
    for end in range(230, len(text), 23):
        steps = said(read(text[:end], "log.txt"))[:-2]
        assert steps == said(whole)[: len(steps)]


@pytest.mark.parametrize(
    ("name", "marker"),
    [("agentchat/console.txt", "the rate ser"), ("ag2/console.txt", "I converted"), ("crewai/log.txt", "I converted")],
)
def test_a_cut_in_a_message_is_reported(read, name, marker):
    run = read((LOGS / name).read_text("utf-8").partition(marker)[0] + marker, "log.txt")
    assert marker in run.steps[-1].text
    assert "cut off" in run.warnings[0]


@pytest.mark.parametrize(
    ("name", "marker"), [("agentchat/console.txt", "---------- Summary"), ("ag2/console.txt", ">>>>>>>> TERMINATING")]
)
def test_the_programs_traceback_is_not_part_of_the_last_agents_message(read, name, marker):
    *_, last, crash = read((LOGS / name).read_text("utf-8").partition(marker)[0] + CRASH, "log.txt").steps
    assert "Traceback" not in last.text
    assert (crash.kind, crash.error) == ("system", "openai.RateLimitError: slow down")


@pytest.mark.parametrize("name", ["agentchat/console.txt", "ag2/console.txt", "crewai/log.txt"])
@pytest.mark.parametrize("page", ["# Usage\n\nIt prints:\n\n```text\n{}```\n", 'EXPECTED = """\n{}"""\n'])
def test_a_page_or_program_that_quotes_a_log_is_not_one(read, name, page):
    with pytest.raises(LogError, match="plain format"):
        read(page.format((LOGS / name).read_text("utf-8")), "page.txt")
