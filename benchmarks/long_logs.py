"""Invented logs of any length, in four shapes of run. Each function returns a log as its framework would write it."""

import json
from collections.abc import Callable, Iterator
from itertools import count, islice
from random import Random
from typing import Any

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
