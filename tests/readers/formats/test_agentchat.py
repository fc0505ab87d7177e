from tests.readers.views import column, folded_texts, said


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
    assert folded_texts(run.steps[3]) == ["SCENARIO.PY COMPLETE !#!#"]
    assert run.warnings == ("Left out 3,000 lines of output before the first message.",)


def test_magentic_roles_give_the_agent_the_recipient_and_the_purpose(read):
    roles = {"human": "Go.", "Orchestrator (thought)": "Updated Ledger: {}", "Orchestrator (-> Coder)": "Code."}
    run = read({"history": [{"role": role, "content": text} for role, text in roles.items()]})
    assert run.format == "magentic_json"
    assert [(step.agent, step.purpose, step.recipient) for step in run.steps] == [
        *[("human", None, None), ("Orchestrator", "routing", None), ("Orchestrator", None, "Coder")]
    ]


def test_a_header_may_follow_the_prompt_for_user_input(read):
    log = "---------- writer ----------\nA poem.\nEnter your response: ---------- user ----------\nShorter.\n"
    assert said(read(log, "log.txt")) == [("writer", "A poem."), ("user", "Shorter.")]


def test_a_printed_task_result_is_read(read):
    printed = "messages=[TextMessage(source='user', content='Is a=1?', type='TextMessage')] stop_reason='Timeout'\n"
    assert said(read(printed, "out.txt")) == [("user", "Is a=1?"), ("system", "Timeout")]
