import pytest

from attribution import load_agent_log
from attribution.core import LogError
from tests.readers.formats.views import LOGS, column, folded, said

RULE = "-" * 80
CRASH = 'Traceback (most recent call last):\n  File "run.py", line 9\nopenai.RateLimitError: slow down\n'


def message(source, content, kind="TextMessage", **more):
    return {"source": source, "content": content, "type": kind} | more


def test_agentchat_keeps_thoughts_handoffs_and_code_results(read):
    run = read(
        [
            message("user", ["What is this?", {"type": "image", "data": "AAAA"}], "MultiModalMessage"),
            message("manager", ["coder"], "SelectSpeakerEvent"),
            message("coder", "Run it.", "ThoughtEvent"),
            message("coder", "print(", "ModelClientStreamingChunkEvent"),
            message("coder", "print(x)", "CodeGenerationEvent"),
            {"source": "coder", "type": "CodeExecutionEvent", "result": {"exit_code": 1, "output": "NameError"}},
            message("coder", "Yours.", "HandoffMessage", target="critic"),
        ]
    )
    assert (run.format, run.task) == ("autogen_agentchat", "What is this?\n[image]")
    assert said(run)[2:] == [
        ("coder", "[thinking] Run it. [/thinking]\n\nprint(x)"),
        ("code", "NameError"),
        ("coder", "Yours."),
    ]
    assert (run.steps[1].purpose, run.steps[3].error, run.steps[4].recipient) == ("routing", "exit code 1", "critic")


def test_a_thought_that_nothing_follows_is_kept(read):
    run = read([message("user", "Go."), message("coder", "Hmm.", "ThoughtEvent")])
    assert said(run)[1] == ("coder", "[thinking] Hmm. [/thinking]")


def test_the_older_agentchat_console_is_read_past_its_set_up_output_and_trailer(read):
    turns = {
        "user": "Find x.",
        "MagenticOneOrchestrator": "Run the code.\n[Prompt tokens: 5, Completion tokens: 2]",
        "Executor": "The script ran, then exited with an error (POSIX exit code: 1)\nIts output was:\nBoom",
        "Coder": "FINAL ANSWER: 3\nSCENARIO.PY COMPLETE !#!#",
    }
    log = "Installing a package...\n" * 3000 + "".join(f"{'-' * 10} {n} {'-' * 10}\n{t}\n" for n, t in turns.items())
    run = read(log.replace("\n", "\r\n"), "console_log.txt")
    assert (run.format, run.task, column(run, "agent")) == ("magentic_console", "Find x.", list(turns))
    assert (run.steps[1].text, run.steps[1].recipient, run.steps[2].error) == (
        "Run the code.",
        "Executor",
        "exit code 1",
    )
    assert folded(run.steps[3]) == ["SCENARIO.PY COMPLETE !#!#"]
    assert run.warnings == ("Left out 3,000 lines of output before the first message.",)


@pytest.mark.parametrize("name", ["agentchat/console.txt", "ag2/console.txt", "crewai/log.txt"])
def test_runs_that_were_appended_to_one_file_come_apart(read_all, name):
    runs = read_all((LOGS / name).read_text("utf-8") * 2, "log.txt")
    assert [run.id for run in runs] == [load_agent_log(LOGS / name).id] * 2


@pytest.mark.parametrize("name", ["agentchat/swarm-console.txt", "ag2/console.txt", "crewai/log.txt"])
def test_console_text_that_is_cut_anywhere_loads_up_to_the_cut(read, name):
    text, whole = (LOGS / name).read_text("utf-8"), load_agent_log(LOGS / name)
    for end in range(230, len(text), 23):
        steps = said(read(text[:end], "log.txt"))[:-2]
        assert steps == said(whole)[: len(steps)]


@pytest.mark.parametrize(
    ("name", "cue"),
    [("agentchat/console.txt", "the rate ser"), ("ag2/console.txt", "I converted"), ("crewai/log.txt", "I converted")],
)
def test_a_cut_in_a_message_is_reported(read, name, cue):
    run = read((LOGS / name).read_text("utf-8").partition(cue)[0] + cue, "log.txt")
    assert cue in run.steps[-1].text
    assert "cut off" in run.warnings[0]


@pytest.mark.parametrize(
    ("name", "cue"), [("agentchat/console.txt", "---------- Summary"), ("ag2/console.txt", ">>>>>>>> TERMINATING")]
)
def test_the_programs_crash_is_not_put_in_the_last_agents_mouth(read, name, cue):
    *_, last, crash = read((LOGS / name).read_text("utf-8").partition(cue)[0] + CRASH, "log.txt").steps
    assert "Traceback" not in last.text
    assert (crash.kind, crash.error) == ("system", "openai.RateLimitError: slow down")


def test_the_ag2_console_is_read_through_colours_rules_and_quoted_headers(read):
    output = f"exitcode: 1 (execution failed)\nCode output:\n{RULE}\nKeyError: 1"
    turns = [
        ("boss", "coder", "Sum it."),
        ("coder", "boss", "You wrote:\nboss (to coder):\nSum it."),
        ("boss", "coder", output),
    ]
    log = "".join(f"\x1b[33m{a}\x1b[0m (to {b}):\n\n{text}\n\n{RULE}\nA stray print\n" for a, b, text in turns)
    run = read(log + ">>>>>>>> TERMINATING RUN (1): Maximum turns (2) reached\n", "log.txt")
    assert [(step.agent, step.recipient, step.text) for step in run.steps[:3]] == turns
    assert column(run, "kind") == ["agent", "agent", "tool", "system"]
    assert run.steps[3].text == "Maximum turns (2) reached"


def test_the_ag2_console_of_function_calls_is_read(read):
    call = f"***** Suggested function Call: add *****\nArguments: \n{{}}\n{'*' * 40}"
    result = f'***** Response from calling function "add" *****\n4\n{"*" * 40}'
    turns = [("user", "Add."), ("bot", call), ("user", result)]
    run = read("".join(f"{name} (to chat_manager):\n\n{text}\n\n{RULE}\n" for name, text in turns), "log.txt")
    assert said(run) == [("user", "Add."), ("bot", "add({})"), ("add", "4")]


def test_an_ag2_chat_of_two_without_names_is_told_from_the_side_that_began_it(read):
    calls = [{"id": n, "function": {"name": f"tool_{n}", "arguments": "{}"}} for n in "ab"]
    responses = [{"tool_call_id": n, "role": "tool", "content": n} for n in "ab"]
    run = read(
        [
            {"role": "assistant", "content": "Convert it."},
            {"role": "assistant", "content": None, "tool_calls": calls},
            {"role": "tool", "content": "a\n\nb", "tool_responses": responses},
            {"role": "user", "content": "Done."},
        ]
    )
    assert (run.task, column(run, "agent")) == ("Convert it.", ["user", "assistant", "tool_a", "tool_b", "assistant"])


def test_magentic_roles_carry_the_agent_the_recipient_and_the_purpose(read):
    roles = {"human": "Go.", "Orchestrator (thought)": "Updated Ledger: {}", "Orchestrator (-> Coder)": "Code."}
    run = read({"history": [{"role": role, "content": text} for role, text in roles.items()]})
    assert run.format == "magentic_json"
    assert [(step.agent, step.purpose, step.recipient) for step in run.steps] == [
        *[("human", None, None), ("Orchestrator", "routing", None), ("Orchestrator", None, "Coder")]
    ]


@pytest.mark.parametrize("name", ["agentchat/console.txt", "ag2/console.txt", "crewai/log.txt"])
@pytest.mark.parametrize("page", ["# Usage\n\nIt prints:\n\n```text\n{}```\n", 'EXPECTED = """\n{}"""\n'])
def test_a_page_or_program_that_quotes_a_log_is_not_one(read, name, page):
    with pytest.raises(LogError, match="plain format"):
        read(page.format((LOGS / name).read_text("utf-8")), "page.txt")


def test_colour_codes_that_lost_their_escape_character_are_dropped(read):
    assert said(read(f"[33muser[0m (to bot):\n\nAdd.\n\n{RULE}\n", "log.txt")) == [("user", "Add.")]


def test_a_header_may_follow_the_prompt_for_a_persons_turn(read):
    log = "---------- writer ----------\nA poem.\nEnter your response: ---------- user ----------\nShorter.\n"
    assert said(read(log, "log.txt")) == [("writer", "A poem."), ("user", "Shorter.")]


def test_a_printed_task_result_is_read(read):
    printed = "messages=[TextMessage(source='user', content='Is a=1?', type='TextMessage')] stop_reason='Timeout'\n"
    assert said(read(printed, "out.txt")) == [("user", "Is a=1?"), ("system", "Timeout")]
