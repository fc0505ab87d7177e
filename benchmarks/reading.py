"""Reading grows in step with a log: ten times the bytes take at most 12 times the time and the memory.

Time is the best CPU time of several rounds. In each, the small log is read ten times, so that both sizes meet as much
of the machine's noise. Memory is the peak that Python allocates while reading.
"""

import csv
import gc
import io
import json
import tracemalloc
from collections.abc import Callable
from functools import partial

from attribution.readers import load_agent_log
from benchmarks.timing import Report, large_against_small

TURNS = 300
LIMIT = 12


def words(turn: int) -> str:
    return f"Turn {turn:06}: " + " ".join(f"room {turn + n:06} costs {n % 90 + 10} euros." for n in range(16))


def message_list(turns: int) -> str:
    messages: list[object] = [{"role": "user", "content": "Find a room."}]
    for turn in range(turns):
        call = {"id": f"c{turn:06}", "function": {"name": "rate", "arguments": json.dumps({"room": f"{turn:06}"})}}
        messages.append({"role": "assistant", "name": f"agent{turn % 4}", "content": words(turn), "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": f"c{turn:06}", "content": words(turn + 1)})
    return json.dumps(messages)


def span(number: int, parent: int | None, attributes: dict[str, str]) -> dict[str, object]:
    start = 1_700_000_000_000_000_000 + number * 10**9
    return {
        "traceId": "ab" * 16,
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": "span",
        "startTimeUnixNano": str(start),
        "endTimeUnixNano": str(start + 10**8),
        "attributes": [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()],
    }


def chat(role: str, *texts: str) -> str:
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]} for text in texts])


def span_tree(turns: int) -> str:
    spans = [span(1, None, {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "lead"})]
    for turn in range(turns):
        first = 2 + turn * 3
        call = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": chat("user", f"Ask {turn:06}")}
        tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "rate"}
        spans += [
            span(first, 1, {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": f"agent{turn % 4}"}),
            span(first + 1, first, call | {"gen_ai.output.messages": chat("assistant", words(turn))}),
            span(first + 2, first, tool | {"gen_ai.tool.call.result": words(turn + 1)}),
        ]
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans[::-1]}]}]})


def ag2_console(turns: int) -> str:
    return "".join(f"agent{turn % 4} (to chat_manager):\n\n{words(turn)}\n\n{'-' * 80}\n" for turn in range(turns * 2))


def agentchat_console(turns: int) -> str:
    return "".join(f"---------- TextMessage (agent{turn % 4}) ----------\n{words(turn)}\n" for turn in range(turns * 2))


def table(turns: int) -> str:
    out = io.StringIO()
    csv.writer(out).writerows(
        [("step", "agent", "text"), *((f"{n:06}", f"agent{n % 4}", words(n)) for n in range(turns * 2))]
    )
    return out.getvalue()


LOGS: dict[str, Callable[[int], str]] = {
    "Message list": message_list,
    "Message list, cut off": lambda turns: message_list(turns)[:-40],
    "Span tree": span_tree,
    "AG2 console": ag2_console,
    "AgentChat console": agentchat_console,
    "CSV": table,
}


def peak_megabytes(data: bytes) -> float:
    gc.collect()
    tracemalloc.start()
    load_agent_log(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main() -> None:
    report = Report()
    for name, write in LOGS.items():
        small, large = write(TURNS).encode(), write(TURNS * 10).encode()
        steps = len(load_agent_log(large).steps)
        growth = len(large) / len(small)
        report.check(
            f"{name}: {len(large) / 1e6:.1f} MB, {growth:.2f} times the bytes, {steps:,} steps", steps >= TURNS * 19
        )
        times = large_against_small(partial(load_agent_log, large), partial(load_agent_log, small))
        report.ratio(f"{name}, time", *times, LIMIT)
        report.ratio(f"{name}, memory", peak_megabytes(large), peak_megabytes(small), LIMIT, "MB")
    report.finish()


if __name__ == "__main__":
    main()
