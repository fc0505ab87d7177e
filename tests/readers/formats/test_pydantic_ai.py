from tests.readers.views import column


def test_pydantic_ai_has_a_step_for_each_part_of_a_request(read):
    def part(kind, content, **more):
        return {"part_kind": kind, "content": content} | more

    call = {"part_kind": "tool-call", "tool_name": "add", "args": {"a": "x"}, "tool_call_id": "1"}
    run = read(
        [
            {"kind": "request", "parts": [part("system-prompt", "Be exact."), part("user-prompt", "Add.")]},
            {"kind": "response", "parts": [part("thinking", "Easy."), part("text", "Adding."), call]},
            {"kind": "request", "parts": [part("retry-prompt", [{"msg": "not a number"}], tool_name="add")]},
            {"kind": "request", "parts": [part("tool-return", {"sum": 4}, tool_name="add")]},
        ]
    )
    assert (run.format, run.task, column(run, "kind")) == (
        "pydantic_ai",
        "Add.",
        ["system", "user", "agent", "tool", "tool"],
    )
    assert run.steps[2].content == '[thinking] Easy. [/thinking]\nAdding.\nadd({"a": "x"})'
    assert ("not a number" in run.steps[3].error, run.steps[4].text) == (True, '{"sum": 4}')
