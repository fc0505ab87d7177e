import pytest

from attribution import load_runs
from attribution.core import LogError
from tests.readers.views import column, said
from tests.support import ROOT

TURNS = [("User", "Book a room for eight."), ("Planner", "I will check Cedar."), ("Booker", "Cedar is booked.")]


@pytest.mark.parametrize(
    "line",
    [
        "{}: {}\n",
        "{}: {}\n\n",
        "{}:\n{}\n\n",
        "**{}:** {}\n\n",
        "**{}**: {}\n\n",
        "[{}]: {}\n",
        "[{}] {}\n",
        "[10:15:02] {}: {}\n",
        "Step 3 - {}: {}\n",
        "-" * 40 + "\n{}:\n\n{}\n",
        "-" * 40 + "\n{}: {}\n",
        "{}:\n{}\n" + "=" * 40 + "\n",
    ],
)
def test_a_transcript_is_read_however_its_names_are_formatted(read, line):
    run = read("".join(line.format(*turn) for turn in TURNS), "chat.txt")
    assert (run.format, run.task, said(run), run.warnings) == ("plain_transcript", TURNS[0][1], TURNS, ())


def test_labels_and_code_within_a_message_are_not_speakers(read):
    reply = "Here is the plan:\nStep 1: look.\nNote: it is late.\n```yaml\nuser: root\nCoder: x\n```\nCapacity: 8 seats"
    run = read(f"Task: Book a room.\nPlanner: {reply}\nWeb Surfer: Found one.\nPlanner: {reply}\n", "chat.md")
    assert said(run) == [("user", "Book a room."), ("Planner", reply), ("Web Surfer", "Found one."), ("Planner", reply)]


def test_speakers_who_take_turns_need_no_role_names(read):
    run = read(
        "Ana: Shall we take the train?\nBo: No, it is too slow.\nAna: Then we fly.\nCy: I agree with that.", "a.log"
    )
    assert column(run, "agent") == ["Ana", "Bo", "Ana", "Cy"]


@pytest.mark.parametrize(
    "text",
    ["Planner: add it\nCoder: 5\nPlanner: wrong\n", "Ana: hi there\nBo: hello you\nAna: bye", "A: x\nB: y\nA: z"],
)
def test_turns_may_be_terse(read, text):
    assert len(read(text, "chat.txt").steps) == 3


def test_times_and_recipients_are_read(read):
    run = read(
        "2026-01-01 10:00:00 Lead -> Coder: Write the code.\n2026-01-01 10:00:09 Coder (to Lead): Here it is.", "a"
    )
    assert column(run, "recipient") == ["Coder", "Lead"]
    assert (run.steps[1].timestamp - run.steps[0].timestamp).seconds == 9


def test_the_oldest_magentic_one_console_is_a_transcript_with_role_suffixes(read):
    turns = {
        "UserProxy": "Find x.",
        "Orchestrator (thought)": "Initial plan: look.",
        "Orchestrator (-> WebSurfer)": "Go.",
    }
    run = read("".join(f"\n{'-' * 75}\n[2024-11-01T10:00:00.5], {n}:\n\n{t}\n" for n, t in turns.items()), "log.txt")
    assert [(s.agent, s.purpose, s.recipient) for s in run.steps[1:]] == [
        *[("Orchestrator", "plan", None), ("Orchestrator", None, "WebSurfer")]
    ]
    assert run.task == "Find x."


NOT_LOGS = {
    "README.md": "# Team\n\nPlanner: makes the plan for the day.\nCoder: writes all of the code.\n\nNote: it is new.\n",
    "settings.txt": "user: admin\npassword: hunter2\nhost: localhost\nagent: curl\n",
    "prompts.yaml": "system: You are a careful assistant.\nuser: Please add these numbers.\n",
    "server.log": "INFO: The server has started.\nERROR: The disk is full.\nINFO: The server is stopping.\n",
    "CHANGES": "Added: a way to save runs.\nFixed: the page no longer hangs.\nAdded: a darker theme too.\n",
    "faq.txt": "Q: How do I start it?\nA: Run the one command.\nQ: Is it free of charge?\nA: Yes, it really is.\n",
    "mail.txt": "From: Ana\nTo: Bo\nSubject: The train is late again\n\nWe will be there at nine.\n",
    "Makefile": "build: lint test docs\n\tmake all\ntester: build and run\n\tpytest\n",
    "model.txt": "class Turn:\n    user: str\n    assistant: str\ntry:\n    pass\nexcept:\n    pass\ntry:\n    x\n",
    "report.txt": "---------- coverage ----------\nAll lines ran.\n---------- Summary ----------\nIt passed.\n",
    "places.txt": "City: New York\nCountry: US\nCity: Paris\nCountry: France\n",
    "guide.md": "".join(
        f"## {title}\n\nThis part tells you how.\n\n"
        for title in ("Planner", "Setup", "Coder", "Flags", "Planner", "Help", "More")
    ),
    "story.txt": "It was late.\nShe said: we should go home now.\nHe thought: not before the rain stops.\n",
}


@pytest.mark.parametrize("name", NOT_LOGS)
def test_prose_settings_and_code_are_not_transcripts(read, name):
    with pytest.raises(LogError, match="plain format"):
        read(NOT_LOGS[name], name)


@pytest.mark.parametrize("folder", ["attribution", "dashboard", "docs", "tests/readers"])
def test_none_of_the_projects_own_code_and_docs_is_taken_for_a_log(folder):
    with pytest.raises(LogError, match="holds no agent logs"):
        list(load_runs(ROOT / folder))


def test_an_opening_message_is_the_task(read):
    run = read(
        "Message: Count the crates.\nPlanner: Count shed B.\nCounter: There are 41.\nPlanner: Thanks.\n", "a.txt"
    )
    assert (run.task, run.trajectory.agents) == ("Count the crates.", ("Planner", "Counter"))
