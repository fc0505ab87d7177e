"""Invented logs of any length: four shapes of run, and a coding session. Each is as its framework would write it."""

import json
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import count, islice
from random import Random
from typing import Any, NamedTuple
from uuid import UUID

Row = dict[str, Any]

TASK = (
    "Reconcile the warehouse orders with the supplier invoices for the northern depots. Refunds must stay under $500 "
    "an order, without express shipping, and every parcel needs a signed receipt. Report the total in dollars."
)
_GOODS = ("copper pipe", "roof tiles", "oak panels", "floor glue", "steel bolts", "window frames", "cable drums")
_TOWNS = ("Port Alder", "North Haven", "Elm Crossing", "Stone Bridge", "Lake Ferris", "Old Quarry")
_REMARKS = (
    "The receipt is signed and the parcel is available.",
    "The parcel is not available at that depot.",
    "I assume the sample data is close enough here.",
    "That refund stays under $500.",
    "The update completed successfully.",
    "Sorry, the earlier figure seems wrong, so I will check it.",
    "",
)


class _Order:
    def __init__(self, random: Random) -> None:
        self.random = random
        self.id = f"ORD-{random.randrange(10_000, 100_000)}"
        self.goods, self.town = random.choice(_GOODS), random.choice(_TOWNS)
        self.units, self.price = random.randint(2, 40), random.randint(11, 990)

    def request(self) -> str:
        again = self.random.choice(("", " Reconcile it with the supplier invoices for the northern depots."))
        return f"Look into order {self.id}, the {self.goods} for {self.town}.{again}"

    def record(self) -> str:
        if self.random.random() < 0.12:
            return f"Error: HTTP {self.random.choice((404, 429, 503))} while fetching {self.id}"
        due = f"2025-{self.random.randint(1, 12):02}-{self.random.randint(1, 28):02}"
        return json.dumps({"order": self.id, "units": self.units, "price": self.price, "due": due})

    def report(self) -> str:
        """Now and then it has a price or a total wrong."""
        price = self.price + self.random.choice((0,) * 9 + (9,))
        total = self.units * price + self.random.choice((0,) * 19 + (10,))
        return f"{self.id} has {self.goods} at ${price}: {self.units} * {price} = {total}. {self.remark()}".strip()

    def remark(self) -> str:
        return self.random.choice(_REMARKS)


def group_chat(length: int) -> object:
    """Experts take turns and hand code to a terminal, as in AG2."""

    def turns(order: _Order) -> Iterator[tuple[str, str]]:
        planner, coder, checker = order.random.sample(["Buyer", "Accountant", "Auditor", "Dispatcher", "Analyst"], 3)
        yield planner, order.request()
        yield coder, f"I will query the ledger.\n```python\nprint(ledger.find('{order.id}'))\n```"
        record = order.record()
        ending = "1 (execution failed)" if record.startswith("Error") else "0 (execution succeeded)"
        yield "Computer_terminal", f"exitcode: {ending}\nCode output: {record}"
        yield coder, order.report()
        yield checker, f"For the {order.goods} in {order.town} I agree. {order.remark()}"

    said = (turn for order in _orders() for turn in turns(order))
    rows = ({"role": "user", "name": name, "content": text} for name, text in said)
    return [{"role": "user", "name": "Admin", "content": TASK}, *islice(rows, length - 1)]


def orchestrator(length: int) -> object:
    """A lead instructs one worker at a time, and plans anew now and then."""

    def turns(order: _Order) -> Iterator[Row]:
        worker = order.random.choice(("Browser", "Filer", "Coder"))
        if order.random.random() < 0.05:
            yield {"agent": "Lead", "purpose": "replan", "text": f"New plan: start with the depots near {order.town}."}
        yield {"agent": "Lead", "purpose": "routing", "text": f"Next speaker {worker}"}
        yield {"agent": "Lead", "recipient": worker, "text": order.request()}
        if order.random.random() < 0.95:
            yield {"agent": worker, "text": f"The portal shows {order.record()}\n{order.report()}"}

    return {"task": TASK, "steps": list(islice((row for order in _orders() for row in turns(order)), length))}


def tool_loop(length: int) -> object:
    """One agent calls tools, meets errors and tries again, in OpenAI's messages."""
    ids = (f"call_{number}" for number in count())

    def turns(order: _Order) -> Iterator[Row]:
        tool = order.random.choice(("get_order", "get_invoice", "track_parcel"))
        for _ in range(order.random.choice((1, 1, 1, 2, 4))):
            call_id, function = next(ids), {"name": tool, "arguments": json.dumps({"order": order.id})}
            yield {"role": "assistant", "tool_calls": [{"id": call_id, "type": "function", "function": function}]}
            yield {"role": "tool", "tool_call_id": call_id, "content": order.record()}
        yield {"role": "assistant", "content": order.report()}

    rows = (row for order in _orders() for row in turns(order))
    return {"messages": [{"role": "user", "content": TASK}, *islice(rows, length - 1)]}


def fan_out(length: int) -> object:
    """A lead starts a subagent for each order, all at once, so that the team grows with the run."""
    orders = {f"Scout_{number}": order for number, order in enumerate(islice(_orders(), length // 4 - 1))}
    steps: list[Row] = [{"agent": "User", "kind": "user", "text": TASK}]
    steps += [{"agent": "Lead", "recipient": ", ".join(orders), "text": "Each of you takes one order."}]
    for name, order in orders.items():
        call = {"name": "get_order", "arguments": json.dumps({"order": order.id}), "id": name}
        steps += [
            {"agent": name, "parent": 1, "text": order.request()},
            {"agent": name, "parent": 1, "text": "", "tool_calls": [call]},
            {"agent": "get_order", "parent": 1, "kind": "tool", "call_id": name, "text": order.record()},
            {"agent": name, "parent": 1, "text": order.report()},
        ]
    steps += [{"agent": "Lead", "text": "All scouts are back."}, {"agent": "Lead", "text": "Final answer: $48,210"}]
    return {"task": TASK, "steps": steps}


class _ToolUse(NamedTuple):
    remark: str
    tool: str
    arguments: dict[str, str]
    output: str
    exit_code: int = 0


def claude_code_session(size: int) -> str:
    """A Claude Code session file of at least `size` bytes. A shorter one is the start of a longer one."""
    lines, written = [], 0
    for row in _claude_code_rows():
        if written >= size:
            break
        lines.append(json.dumps(row, separators=(",", ":")) + "\n")
        written += len(lines[-1])
    return "".join(lines)


def _claude_code_rows() -> Iterator[Row]:
    parent, start = None, datetime(2026, 3, 1, tzinfo=UTC)
    for number, row in enumerate(_claude_code_messages(), 1):
        uuid, time = str(UUID(int=number)), start + timedelta(seconds=2 * number)
        session = {"sessionId": str(UUID(int=0)), "cwd": "/srv/depots", "version": "2.1.0", "gitBranch": "main"}
        yield {
            "parentUuid": parent,
            "isSidechain": False,
            **session,
            **row,
            "uuid": uuid,
            "timestamp": f"{time:%FT%TZ}",
        }
        parent = uuid


def _claude_code_messages() -> Iterator[Row]:
    """Each block of a reply is a line, and a tool's result is saved a second time for the terminal."""
    for number, (order, use) in enumerate(_tool_uses()):
        if number % 40 == 0:
            yield {"type": "user", "message": {"role": "user", "content": order.request() if number else TASK}}
        usage = {"input_tokens": 4, "cache_read_input_tokens": 20_000 + number % 150 * 900, "output_tokens": 180}
        reply = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": "made-up-1", "usage": usage}
        call = {"type": "tool_use", "id": f"toolu_{number}", "name": use.tool, "input": use.arguments}
        for block in ({"type": "text", "text": use.remark}, call):
            yield {"type": "assistant", "message": reply | {"content": [block]}}
        output = f"Exit code {use.exit_code}\n{use.output}" if use.exit_code else use.output
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": output, "is_error": bool(use.exit_code)}
        yield {"type": "user", "message": {"role": "user", "content": [result]}, "toolUseResult": {"stdout": output}}


def _tool_uses() -> Iterator[tuple[_Order, _ToolUse]]:
    """An agent searches, reads, edits and tests. Most outputs are short, and a few have tens of kilobytes."""
    for order in _orders():
        random, name = order.random, order.goods.replace(" ", "_")
        path = f"src/depots/{name}_{random.randrange(30)}.py"
        code = [_line_of_code(random) for _ in range(min(int(random.lognormvariate(4.8, 1)) + 5, 2000))]
        matches = "\n".join(f"{path}:{n}:{line}" for n, line in enumerate(code, 1) if "price" in line)
        yield order, _ToolUse(order.request(), "Bash", {"command": "grep -rn price src"}, matches, int(not matches))
        listing = "\n".join(f"{n:6}\t{line}" for n, line in enumerate(code, 1))
        yield order, _ToolUse(f"I will read {path}. {order.remark()}", "Read", {"file_path": path}, listing)
        edit = {"file_path": path, "old_string": code[2], "new_string": _line_of_code(random)}
        yield order, _ToolUse(order.report(), "Edit", edit, f"The file {path} has been updated successfully.")
        tests = [f"tests/test_{name}.py::test_total_{n} PASSED" for n in range(random.randint(3, 60))]
        if fails := random.random() < 0.3:
            tests.append(f'Traceback (most recent call last):\n  File "{path}", line 3, in total\n{code[2]}')
            tests.append(f"AssertionError: {order.units * order.price} != {order.price}\n1 failed in 1.20s")
        command = {"command": f"python -m pytest -v tests/test_{name}.py"}
        yield order, _ToolUse(f"Now the tests for {order.id}.", "Bash", command, "\n".join(tests), int(fails))


def _line_of_code(random: Random) -> str:
    one, other = random.sample(("price", "units", "refund", "invoice", "parcel", "receipt", "depot", "total"), 2)
    number = random.randrange(1000)
    return random.choice(
        (
            f"def {one}_of_{other}_{number}(order, ledger):",
            f'    {one} = ledger.find(order.{other}, "{random.choice(_TOWNS)}")',
            f"    if {one} > {number} and not order.{other}:",
            f'        raise ValueError(f"The {one} does not match the {other}: {{order.id}}")',
            f"    # The {one} is rounded before the {other} is added.",
            f"    return round({one} * {other}, 2)",
            "",
        )
    )


def _orders() -> Iterator[_Order]:
    random = Random(0)
    while True:
        yield _Order(random)


SHAPES: dict[str, Callable[[int], object]] = {
    "group chat": group_chat,
    "orchestrator": orchestrator,
    "tool loop": tool_loop,
    "fan-out": fan_out,
}
