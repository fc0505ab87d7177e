from attribution import load_runs
from tests.readers.views import column, said


def line(role, text, *calls):
    uses = [{"type": "tool_use", "name": name, "input": arguments} for name, arguments in calls]
    return {"role": role, "message": {"content": [{"type": "text", "text": text}, *uses]}}


def test_a_transcript_has_its_calls_and_subagents_and_no_tags(save):
    folder = "p/agent-transcripts/s"
    save([line("user", "<user_query>Look.</user_query>"), line("assistant", "Empty.")], f"{folder}/subagents/a.jsonl")
    save([{"role": "user", "content": "Not a run."}], "other/mcps/tool.json")
    lines = [
        line("user", "<timestamp>Monday</timestamp>\n<user_query>\nCount them.\n</user_query>"),
        line("assistant", "Asking.\n\n[REDACTED]", ("Task", {"subagent_type": "explore", "prompt": "Look."})),
        {"type": "turn_ended", "status": "error", "error": "No quota"},
    ]
    [run] = load_runs(save(lines, f"{folder}/s.jsonl").parents[3])
    assert (run.format, run.task, run.source_id) == ("cursor", "Count them.", "s")
    assert column(run, "text") == ["Count them.", "Asking.", "Empty.", "No quota"]
    assert (run.steps[2].agent, run.steps[2].parent, run.steps[3].error) == ("explore", 1, "No quota")


def test_a_transcript_may_be_text(read):
    turns = "user:\n<user_query>\nCount.\n</user_query>\n\nassistant:\nLooking.\n[Tool call] Read\n  path: a.txt\n\n"
    run = read(f"{turns}[Tool result] Read\n\nassistant:\nTwo.\n", "s.txt")
    assert said(run) == [("user", "Count."), ("Cursor", 'Looking.\nRead({"path": "a.txt"})'), ("Cursor", "Two.")]


def test_a_stream_joins_its_pieces_once_and_has_results_and_tokens(read):
    def says(text, **more):
        return {
            "type": "assistant",
            "message": {"role": "assistant", "content": [{"type": "text", "text": text}]},
        } | more

    def runs(id, command, result):
        for subtype, fields in (("started", {"args": {"command": command}}), ("completed", {"result": result})):
            yield {"type": "tool_call", "subtype": subtype, "call_id": id, "tool_call": {"shellToolCall": fields}}

    time = {"timestamp_ms": 1_800_000_000_000}
    events = [
        {"type": "system", "subtype": "init", "model": "m"},
        *(says("Build", **time), says("ing.", **time), says("Building.", model_call_id="c", **time)),
        *runs("1", "make", {"failure": {"exitCode": 2, "stderr": "No rule"}}),
        *runs("2", "rg TODO", {"failure": {"exitCode": 1, "stdout": ""}}),
        *(says("Done.", **time), says("Building.Done.")),
        {
            "type": "result",
            "subtype": "success",
            "duration_ms": 2000,
            "usage": {"inputTokens": 3, "cacheReadTokens": 4},
        },
    ]
    run = read([event | {"session_id": "s"} for event in events], "stream.jsonl")
    assert column(run, "text") == ["Building.", "No rule", "", "", "Done."]
    assert column(run, "error") == [None, "Exit code 2\nNo rule", None, None, None]
    assert (run.steps[0].model, run.usage.input_tokens, run.usage.seconds) == ("m", 7, 2)


def test_a_streamed_call_has_only_the_models_arguments(read):
    def started(id, tool, **arguments):
        call = {f"{tool}ToolCall": {"args": arguments | {"toolCallId": id}}}
        return {"type": "tool_call", "subtype": "started", "call_id": id, "tool_call": call}

    events = [
        started("1", "shell", command="make", workingDirectory="", hardTimeout=9, requestId="r"),
        started("2", "mcp", name="wiki-find", args={"word": "stork"}, skipApproval=False),
        started("3", "grep", pattern="stork"),
    ]
    assert list(map(str, read(events, "out.jsonl").steps[0].tool_calls)) == [
        'shell({"command": "make"})',
        'wiki-find({"word": "stork"})',
        'grep({"pattern": "stork"})',
    ]
