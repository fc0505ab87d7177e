from attribution import load_agent_log
from tests.fixtures.teams.scenario import TASK
from tests.readers.views import LOGS, column, folded_texts, said

PANELS = LOGS / "crewai_console" / "panels.txt"
TREE = "🚀 Crew: crew\n└── 📋 Task: 1\n    Status: Executing Task...\n"


def section(agent, **fields):
    body = "".join(f"\x1b[95m## {key.replace('_', ' ')}:\x1b[00m \n{text}\n" for key, text in fields.items())
    return f"\x1b[1m\x1b[95m# Agent:\x1b[00m {agent}\n{body}\n"


def call(agent, tool, arguments, output):
    return section(agent, Using_tool=tool, Tool_Input=arguments, Tool_Output=output)


def panel(title, *lines):
    return "\n".join([f"╭── {title} ──╮", *(f"│  {line:40}  │" for line in lines), "╰────╯\n"])


def test_recorded_panels_give_calls_errors_and_a_delegation():
    run = load_agent_log(PANELS)
    assert (run.format, run.warnings) == ("crewai_console", ())
    assert run.task.endswith(TASK)
    assert column(run, "agent")[3:7] == ["researcher", "accountant", "exchange_rate", "accountant"]
    assert column(run, "parent") == [None] * 4 + [3] * 3 + [None] * 2
    assert [step.error for step in run.steps if step.error] == ["the rate service timed out"]


def test_sections_are_read_without_the_trees_between_them(read):
    failure = "I encountered an error: no menu.\n Tool read accepts these inputs: path"
    parts = [section("Pricer", Task="Add up."), call("Pricer", "read", r'"{\"path\": \"a\"}"', failure)]
    run = read(TREE.join([*parts, section("Pricer", Final_Answer="## Task: none\n12"), ""]), "log.txt")
    assert said(run) == [
        ("crew", "Add up."),
        ("Pricer", 'read({"path": "a"})'),
        ("read", failure),
        ("Pricer", "## Task: none\n12"),
    ]
    assert run.steps[2].error == "I encountered an error: no menu."
    assert folded_texts(run.steps[2]) == ["\n Tool read accepts these inputs: path"]


def test_a_delegation_that_is_printed_last_comes_before_the_coworkers_steps(read):
    delegation = call("Lead", "Delegate work to coworker", '{"task": "Add.", "coworker": "Clerk"}', "12")
    text = section("Lead", Task="Price it.") + section("Clerk", Task="Add.") + section("Clerk", Final_Answer="12")
    run = read(text + delegation, "log.txt")
    assert (run.task, run.steps[1].recipient) == ("Price it.", "Clerk")
    assert column(run, "agent") == ["crew", "Lead", "Clerk", "Delegate work to coworker"]
    assert column(run, "parent") == [None, None, 1, None]


def test_a_call_in_three_panels_and_a_failed_crew(read):
    panels = [
        panel("🤖 Agent Started", "Agent: Pricer", "", "Task: Add up."),
        panel("🔧 Agent Tool Execution", "Agent: Pricer", "", "Thought: Read it.", "", "Using Tool: read"),
        panel("Tool Input", "{", '  "path": "a"', "}"),
        panel("Tool Output", "soup 6", "bread 3"),
        panel("LLM Error", "❌ LLM Call Failed", "Error: RateLimitError"),
        panel("Crew Failure", "Crew Execution Failed", "Name: crew"),
    ]
    run = read("".join(panels), "log.txt")
    assert said(run)[1:] == [
        ("Pricer", 'Read it.\nread({"path": "a"})'),
        ("read", "soup 6\nbread 3"),
        ("system", "RateLimitError"),
    ]
    assert run.outcome == "failed"


def test_each_kickoff_is_a_run_and_only_the_one_that_is_cut_off_is_marked(read_all):
    text = PANELS.read_text("utf-8")
    runs = read_all(text + text[: text.rindex("Final Answer:") + 100], "log.txt")
    assert [run.trajectory.cut_off for run in runs] == [False, True]
