"""What a model was sent, held against the steps so far. Most of it is history; the rest becomes new steps."""

import re
from collections.abc import Sequence
from datetime import datetime

from attribution.core import Kind, ToolCall, listing
from attribution.readers.draft import Row
from attribution.readers.spans.transcript import Branch, Call, Quotation, Transcript, call_keys, text_key

PROMPT = "prompt"
"""The speaker of text that the program, not a person, put before a model."""

_OBSERVATION = re.compile(r"\s*(?:Call id: .*\n)?(?:Observation:|Error:\n|exitcode: |<returncode>)")
_RETOLD_CALLS = re.compile(r"Calling tools:\n")
_LABELS = re.compile(r"(?:[^\n]{0,60}:)?[\W_]*")


class Hearing:
    """One call's input. Messages match steps in order, so one that comes once more than it has steps is new."""

    def __init__(self, transcript: Transcript, agent: str, branch: Branch, time: datetime | None) -> None:
        self.transcript = transcript
        self.agent = agent
        self.branch = branch
        self.time = time
        self.seen: dict[int, None] = {}
        self._after_step = self._after_call = -1
        self._calls: dict[str, Call] = {}
        self._open: list[Call] = []
        self._follows_a_reply = False

    def hear(self, given: Sequence[Row]) -> tuple[int, ...]:
        """Return the steps that the model was given."""
        messages = [
            row for row in given if row.kind != "system" and (row.text.strip() or row.tool_calls or row.call_id)
        ]
        keys = [text_key(message.text) for message in messages]
        for position, message in enumerate(messages):
            if message.kind == "tool":
                self._result(message, keys[position])
            elif not self._known_calls(message) and not self._known_text(keys[position], len(messages) == 1):
                if message.kind == "agent":
                    self._reply(message, keys)
                else:
                    more = position + 1 < len(messages) and messages[position + 1].kind == "user"
                    self._request(message, first=position == 0, followed=more)
        for system in (row for row in given if row.kind == "system"):
            self._see(*(step for quoted in self.transcript.quotations(system.text) for step in quoted.steps))
        return tuple(sorted(self.seen))

    def _see(self, *steps: int, verbatim: bool = False) -> None:
        self.seen |= dict.fromkeys(steps)
        self._after_step = max([self._after_step, *steps])
        self._follows_a_reply = verbatim and self.transcript.rows[steps[-1]].kind == "agent"

    def _known_calls(self, message: Row) -> bool:
        known = [(made, call) for made in message.tool_calls if (call := self._find_call(made))]
        for made, call in known:
            self._expect(made, call)
            self._see(call.step)
        return bool(known)

    def _find_call(self, made: ToolCall) -> Call | None:
        index = self.transcript.by_call
        for key in call_keys(made):
            number = index.first_after(key, self.branch, self._after_call)
            number = index.last(key, self.branch) if number is None else number
            if number is not None:
                self._after_call = number
                return self.transcript.calls[number]
        return None

    def _expect(self, made: ToolCall, call: Call) -> None:
        self._calls[made.id or ""] = call
        if self._open and self._open[-1].step != call.step:
            self._open.clear()
        self._open.append(call)

    def _known_text(self, key: str, alone: bool) -> bool:
        index, rows = self.transcript.by_text, self.transcript.rows
        step = index.first_after(key, self.branch, self._after_step)
        if step is None:
            step = index.last(key, self.branch)
            if step is None or step in self.seen:
                return False
        if alone and step > 0 and rows[step].kind == "user" and self.branch.replies.get(self.agent, 0) > step:
            return False  # only the newest input is logged, and the user has said the same again
        self._see(step, verbatim=text_key(rows[step].text) == key)
        return True

    def _result(self, message: Row, key: str) -> None:
        transcript = self.transcript
        call = self._answered(message)
        if call is None:
            if not self._known_text(key, alone=False):
                self._add(message.agent, "tool", message.text, error=message.error)
        elif call.result is None:
            self._see(transcript.answer(call, Row("", "tool", message.text, error=message.error, timestamp=self.time)))
        else:
            result = transcript.rows[call.result]
            result.text, result.error = result.text or message.text, result.error or message.error
            if transcript.by_text.last(key, call.branch) is None:
                transcript.also_reads(call.result, message.text, call.branch)
            self._see(call.result)

    def _answered(self, message: Row) -> Call | None:
        call = self._calls.get(message.call_id) if message.call_id else None
        if not call and (number := self.transcript.by_call.last((message.call_id,), self.branch)) is not None:
            call = self.transcript.calls[number]
        if not call and self._open:
            call = next((other for other in self._open if other.made.name == message.agent), self._open[0])
        if call in self._open:
            self._open.remove(call)
        return call

    def _reply(self, message: Row, keys: list[str]) -> None:
        """A model's words that no span has: its own last reply reworded, or a turn that was not traced."""
        transcript = self.transcript
        own = self.branch.replies.get(self.agent)
        name = self.agent if message.agent == "assistant" else message.agent
        quoted = transcript.quotations(message.text)
        if own is not None and name == self.agent and self._rewords(message, own, keys):
            reply = transcript.rows[own]
            if not reply.text and not reply.tool_calls:
                reply.text = message.text
                self._add_calls(own, message)
            transcript.also_reads(own, message.text, self.branch)
            self._see(own, *(step for quotation in quoted for step in quotation.steps))
            _, found, observed = message.text.rpartition("\nObservation:")
            if found and "Observation:" not in reply.text and len(transcript.rows) == own + 1:
                self._add("observation", "tool", observed.strip())
        elif quoted and not message.tool_calls:
            self._tell(PROMPT, "system", message, quoted)
        else:
            self._add_calls(self._add(name, "agent", message.text), message)

    def _rewords(self, message: Row, own: int, keys: list[str]) -> bool:
        if _RETOLD_CALLS.search(message.text):
            return True
        return own > self._after_step and text_key(self.transcript.rows[own].text) not in filter(None, keys)

    def _add_calls(self, step: int, message: Row) -> None:
        calls = self.transcript.add_calls(step, message.tool_calls, self.branch)
        for made, call in zip(message.tool_calls, calls, strict=True):
            self._expect(made, call)

    def _request(self, message: Row, first: bool, followed: bool) -> None:
        """The role `user` also marks tool output, other agents' words and the program's own prompts."""
        rows, own = self.transcript.rows, self.branch.replies.get(self.agent)
        quoted = self.transcript.quotations(message.text)
        goes_on = first and (not rows or (own is not None and own == self.branch.last))
        if own is not None and _OBSERVATION.match(message.text):
            self._tell("observation", "tool", message, quoted)
        elif message.agent.casefold() not in ("user", "human"):
            self._tell(message.agent, "agent" if rows else "user", message, quoted)
        elif self.branch.parent is None and not quoted and not followed and (goes_on or self._follows_a_reply):
            self._add("user", "user", message.text)
        else:
            self._tell(PROMPT, "system", message, quoted)

    def _tell(self, speaker: str, kind: Kind, message: Row, quoted: list[Quotation]) -> None:
        """Add what is new in a message, with a pointer in place of each step that it quotes."""
        text, transcript = message.text, self.transcript
        steps = tuple(dict.fromkeys(step for quotation in quoted for step in quotation.steps))
        edges = [0, *(edge for quotation in quoted for edge in quotation[:2]), len(text)]
        between = [text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True)]
        self._see(*steps)
        if quoted and all(_LABELS.fullmatch(line) for part in between for line in part.splitlines()):
            transcript.may_be_quoted(text, steps)
            return
        row = Row(speaker, kind, between[0], recipient=self.agent if kind == "system" else None, timestamp=self.time)
        for quotation, rest in zip(quoted, between[1:], strict=True):
            pointer = f"[{'step' if len(quotation.steps) == 1 else 'steps'} {listing(quotation.steps, 3)}]"
            row.text += pointer + rest
        unanswered = next((call for call in self._asked() if call.result is None), None) if kind == "tool" else None
        step = transcript.answer(unanswered, row) if unanswered else transcript.add(row, self.branch)
        transcript.by_text.add(text_key(text), self.branch, step)
        transcript.may_be_quoted(text, (*steps, step))
        self._see(step)

    def _asked(self) -> list[Call]:
        """The calls of the agent's last reply."""
        own = self.branch.replies.get(self.agent)
        return self.transcript.calls_of.get(own, []) if own is not None else []

    def _add(self, speaker: str, kind: Kind, text: str, error: str | None = None) -> int:
        step = self.transcript.add(Row(speaker, kind, text, error=error, timestamp=self.time), self.branch)
        self._see(step, verbatim=True)
        return step
