"""What joins two steps of a story: what the log shows of them, what a verdict's graph infers, or only their order."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import islice
from typing import Literal, NamedTuple

from attribution.core import Graph, Verdict, count, one_line
from attribution.evidence import Evidence, Signal, SignalKind, StepText, find_values, pattern_for, stems
from attribution.evidence.values import Value, as_written
from attribution.evidence.words import find_names
from attribution.figures.graphs import blame_path, finding_words
from attribution.methods.checks.calls import made_calls
from attribution.methods.checks.locate import last_work, whole

SIGNAL_LINKS = {
    "changed": "changes its value",
    "false_success": "ignores the error",
    "contradiction": "says the opposite",
    "repeat": "repeats it",
}
"""The signals that set a step against an earlier one."""
_COUNTED: dict[SignalKind, str] = {"error": "error", "repeat": "repeat", "replan": "new plan"}
_QUOTED = re.compile(r"“([^”…]{3,60})”")
_MOST_TERMS, _MOST_NUMBERS, _CLOSING = 6, 30, 300


class Link(NamedTuple):
    kind: Literal["observed", "inferred", "order"]
    words: str
    folded: range
    """The steps that lie between its ends."""
    carries_fault: bool = False


class Links:
    """`fault` is the step that was found to be at fault. For a guess it is None, and only the answer is followed."""

    def __init__(self, evidence: Evidence, fault: int | None, reason: str, verdict: Verdict | None) -> None:
        self._evidence, self._index, self._steps = evidence, evidence.run_index, evidence.trajectory.steps
        self._fault, self._reason = fault, reason
        self._quoted = " ".join(quote.text for quote in verdict.quotes if quote.step == fault) if verdict else ""
        self._is_graded = bool(verdict and verdict.basis == "checks")
        self.graph = (verdict and verdict.graph) or Graph()
        self.path = [] if fault is None else blame_path(evidence, self.graph, fault)
        """From the step at fault on, by the verdict's own graph."""
        self.between = lru_cache(None)(self._between)
        self.has = lru_cache(None)(self._has)
        self.first_with = lru_cache(None)(lambda term: next(self.steps_with(term), None))

    # The values that are followed

    @cached_property
    def answer_terms(self) -> list[str]:
        answer = self._evidence.answer
        terms = answer.terms if answer and answer.stated else ()
        return [term for term in terms if self._is_traceable(term, is_whole_answer=len(terms) == 1)]

    @cached_property
    def faulty_value(self) -> str:
        """One in the step at fault that a signal or the verdict points at, or that begins there and is used again."""
        if (fault := self._fault) is None or fault in self.originals:  # in a loop, no one value is at fault
            return ""
        text, keys = self._index.texts[fault], {signal.key for signal in self.signals(fault)}
        if flagged := [as_written(text.content, value) for value in text.values if value.key in keys]:
            return flagged[0]
        quoted = [as_written(self._quoted, value) for value in find_values(self._quoted)] + find_names(self._quoted)
        quoted = list(filter(self._is_traceable, quoted))[:_MOST_TERMS]
        stressed = [term for term in self.answer_terms if whole(term).search(f"{self._reason} {self._quoted}")]
        stressed += filter(self._is_traceable, _QUOTED.findall(self._reason)[:_MOST_TERMS])
        stressed += [term for term in quoted if term in self._reason]
        if term := next((term for term in stressed if self.has(fault, term)), ""):
            return term
        if self._is_graded:  # its reason names any value that is wrong
            quoted = []
        here = {fault, *self.replies_to(fault)}
        terms = (term for term in [*self.answer_terms, *quoted] if any(self.has(step, term) for step in here))
        return next((t for t in terms if self.first_with(t) in here and any(self.steps_with(t, max(here) + 1))), "")

    @cached_property
    def left_out(self) -> str:
        """Words of the task that the verdict quotes, and that the step at fault does not have."""
        if self._fault is None:
            return ""
        said, task = self._steps[self._fault].content, self._evidence.trajectory.task
        lacking = (words for words in _QUOTED.findall(self._reason) if words in task and words not in said)
        return next((words for words in lacking if stems(words) - stems(said)), "")

    @cached_property
    def originals(self) -> dict[int, int]:
        """For each step that repeats another, the first of their series."""
        originals: dict[int, int] = {}
        for signal in self._evidence.signals:
            if signal.kind == "repeat" and signal.other is not None:
                originals[signal.step] = originals.get(signal.other, signal.other)
        return originals

    def repeats_of(self, step: int) -> list[int]:
        """The later steps of its series."""
        original = self.originals.get(step, step)
        return [other for other, first in self.originals.items() if first == original and other > step]

    def carries_fault(self, step: int) -> bool:
        """Whether a later step repeats the fault, has its value, or has an answer that first stood beside that."""
        if self._fault is None or step <= self._fault:
            return False
        if self._fault in self.originals:
            return self.originals.get(step) == self.originals[self._fault]
        sources = (self.first_with(term) for term in self.answer_terms if self.has(step, term))
        later = (source for source in sources if source is not None and source >= self._fault)
        return any(self.has(other, self.faulty_value) for other in (step, *later))

    @cached_property
    def reaches_result(self) -> bool:
        """Whether the log or the verdict's graph leads from the fault to the answer, or else to the run's end."""
        answer, ends = self._evidence.answer, [last_work(self._evidence).index, self._evidence.ending.step]
        if answer and answer.stated and answer.step is not None:
            ends = [answer.step]
        linked = [] if self._fault is None else [self._fault, *self.path, *self.replies_to(self._fault)]
        return any(end in linked or self.carries_fault(end) for end in ends)

    def figure_in(self, step: int) -> str:
        """The first number that a message brings in and a later step has too, or any new one in the last."""
        texts, is_last = self._index.texts, step == last_work(self._evidence).index
        text = texts[step]
        numbers = (value for value in text.own_values if value.kind == "number" and len(value.key) > 1)
        telling = (value for value in numbers if text.in_prose(value) and (is_last or value.is_distinctive))
        for value in islice(telling, _MOST_NUMBERS):
            is_new = value.key not in self._index.given_keys and not _any_has(texts[:step], value)
            if is_new and (is_last or _any_has(texts[step + 1 :], value)):
                return as_written(text.content, value)
        return ""

    def value_in(self, step: int) -> str:
        return next((term for term in [self.faulty_value, *self.answer_terms] if self.has(step, term)), "")

    def steps_with(self, term: str, start: int = 0) -> Iterator[int]:
        if quick := pattern_for(term):
            found = (text.index for text in self._index.texts[start:] if quick.search(text.content))
            yield from (step for step in found if self.has(step, term))

    def replies_to(self, step: int) -> list[int]:
        """What its calls returned, or how its message was answered. First a quoted call's result, then errors."""
        later = (text.index for text in self._index.after(step, 12 + 2 * len(self._steps[step].tool_calls)))
        replies = [other for other in later if self._index.replies_to.get(other) == step]
        return sorted(replies, key=lambda reply: (reply not in self._quoted_results, not self._steps[reply].error))

    @cached_property
    def _quoted_results(self) -> set[int]:
        """Where the step at fault makes several calls, the results of those that the verdict quotes."""
        if self._fault is None or len(self._steps[self._fault].tool_calls) < 2:
            return set()
        calls = (call for call in made_calls(self._evidence.trajectory) if call.step == self._fault)
        return {call.result.index for call in calls if call.result and call.quote.text in self._quoted}

    def signals(self, step: int) -> list[Signal]:
        return self._evidence.signals_by_step.get(step, [])

    def _has(self, step: int, term: str) -> bool:
        """Of the step that answers, only the answer counts. Folded text counts only in the step at fault."""
        text, answer = self._index.texts[step], self._evidence.answer
        parts = [part for _, part in text.parts]
        if step == self._fault:
            parts = [text.content]
        elif answer and answer.stated and answer.step == step:
            parts = [answer.text]
        return bool(term.strip()) and any(map(whole(term).search, parts))

    def _is_traceable(self, term: str, is_whole_answer: bool = False) -> bool:
        """Whether finding it in two steps is unlikely to be chance, or the task's doing."""
        values = list(find_values(term))
        if len(values) == 1 and len(term) - len(values[0].text) < 2:
            is_code = values[0].kind == "id" and len(term) > 4 and term.isupper()
            distinctive = is_code or (values[0].is_distinctive and values[0].kind != "day")
        else:
            is_word = term.isalpha() and term.islower()
            distinctive = 3 < len(term.strip()) < 80 and (not is_word or (is_whole_answer and bool(stems(term))))
        return distinctive and not whole(term).search(self._evidence.trajectory.task)

    # The links

    def from_task(self, task_step: int | None, step: int) -> Link:
        folded = range(task_step + 1 if task_step is not None and task_step < step else 0, step)
        if step == self._fault and self.left_out:
            return Link("observed", f"leaves out “{one_line(self.left_out, 30)}”", folded, True)
        return self._in_order(folded)

    def to_result(self, step: int) -> Link:
        answer, folded = self._evidence.answer, range(step + 1, len(self._steps))
        if answer and answer.stated and answer.step == step:
            return Link("observed", "", folded, self.carries_fault(step) or step == self._fault)
        return self._in_order(folded)

    def _between(self, source: int, step: int) -> Link:
        """A finding is a model's judgement even where the log shows that the one step used the other."""
        folded, on_path = range(source + 1, step), source in self.path and step in self.path
        for finding in (found for found in self.graph.findings if (found.source, found.step) == (source, step)):
            return Link("inferred", finding_words(finding), folded, finding.kind != "repair")
        if words := self._observed(source, step):
            is_passed_on = self.carries_fault(step) and (source == self._fault or self.carries_fault(source))
            return Link("observed", words, folded, is_passed_on)
        for edge in (edge for edge in self.graph.edges if (edge.source, edge.step) == (source, step)):
            words = "builds on it" if edge.relation == "depends_on" else f"{edge.relation} it"
            return Link("inferred", words, folded, on_path)
        if on_path:
            return Link("inferred", "builds on it indirectly", folded, True)
        if term := self.shared(source, step):
            return Link("order", f"also has “{one_line(term, 26)}”", folded)
        return self._in_order(folded) if folded else Link("order", "then", folded)

    def _observed(self, source: int, step: int) -> str:
        earlier, later, asked = self._steps[source], self._steps[step], self._index.replies_to
        for signal in self.signals(step):
            if signal.other == source and signal.kind in SIGNAL_LINKS:
                return SIGNAL_LINKS[signal.kind]
        if step in (repeats := self.repeats_of(source)):
            return f"repeats it {count(repeats.index(step) + 1, 'time')}"
        is_result = later.kind == "tool" and asked.get(step) == source
        which = "one call " if len(earlier.tool_calls) > 1 and step not in self._quoted_results else ""
        if is_result and any(signal.kind == "error" for signal in self.signals(step)):
            return f"{which}fails"
        if (term := self.shared(source, step)) and (
            verb := f"{which}returns" if is_result else self._verb(term, source)
        ):
            return f"{verb} “{one_line(term, 26)}”"
        if asked.get(step) == source:
            return f"{which}returns" if is_result else "replies"
        if [text.index for text in self._index.before(step, 1)] != [source]:
            return ""
        if words := self._concludes(source, step):
            return f"uses “{one_line(words, 26)}”"
        if earlier.kind == "tool" and source in asked:
            return "reads it" if self._steps[asked[source]].agent == later.agent else ""
        return "replies" if {earlier.kind, later.kind} == {"user", "agent"} else ""

    def shared(self, source: int, step: int) -> str:
        """A followed value that both have. A result that some other call asked for owes nothing to this source."""
        is_for_another = self._steps[step].kind == "tool" and self._index.replies_to.get(step) != source
        if is_for_another or not self._index.branches.is_visible(source, step):
            return ""
        terms = (self.faulty_value, *self.answer_terms)
        return next((term for term in terms if self.has(source, term) and self.has(step, term)), "")

    def _verb(self, term: str, source: int) -> str:
        """That two later steps have the same words shows no link, unless those are a figure that the fault made."""
        if (first := self.first_with(term)) == source:
            return "uses"
        return "keeps" if first == self._fault and not any(map(str.isalpha, term.split())) else ""

    def _concludes(self, source: int, step: int) -> str:
        """An answer too short to follow through the run counts where the message before it closes with it."""
        answer = self._evidence.answer
        if not (answer and answer.stated and answer.step == step and answer.text.strip()):
            return ""
        return answer.text if whole(answer.text).search(self._index.texts[source].prose[-_CLOSING:]) else ""

    def _in_order(self, folded: range) -> Link:
        """Nothing joins the ends, so the words tell what went wrong between them. The result tells of the ending."""
        last = self._evidence.ending.step
        kinds = Counter(each.kind for each in self._evidence.signals if each.step in folded and each.step != last)
        counted = [count(kinds[kind], noun) for kind, noun in _COUNTED.items() if kinds[kind]]
        return Link("order", ", ".join(counted[:2]), folded)


def _any_has(texts: list[StepText], number: Value) -> bool:
    """Only the steps that have its last digits are read for values, so that a long run need not be indexed."""
    digits = number.key.partition(".")[0][-3:]
    digits = digits if digits in number.text else ""
    return any(digits in text.content and number.key in text.keys for text in texts)
