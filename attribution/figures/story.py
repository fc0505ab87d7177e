"""The story of a run: a headline, and a chain of a few steps from the task, through the blamed step, to the result."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, pairwise
from typing import Literal, NamedTuple

from attribution.core import BASIS_WORDS, Check, Correction, Run, Step, Verdict, count, one_line, same_agent
from attribution.evidence import Evidence, find_success_claim
from attribution.figures import run_facts
from attribution.figures.lanes_and_style import first_spellings
from attribution.figures.step_details import answer_patch
from attribution.figures.step_excerpts import call_excerpt, excerpt, opening_excerpt, plain, quote_excerpt, spoken
from attribution.figures.story_links import SIGNAL_LINKS, Link, Links
from attribution.methods.checks.locate import last_work, whole

Tone = Literal["plain", "fault", "carried", "warning", "start", "person", "passed", "missing"]
"""`start` is a guess, which is never drawn as a fault, `person` is a correction, and `missing` a call."""

_STATUS_WORDS = {"pending": "Waiting for a reply", "error": "The method failed"}
_PASSED = "Nothing to explain"
_RESTS_ON = {
    "replay": "a repair of this step made the run pass",
    "model": "a model's reading of the log",
    "checks": "from the grader's checks or a passing trial",
    "learned": "a trained model's estimate",
    "rule": "found by a rule",
    "guess": "only a guess",
}
_OUTCOMES: dict[str, tuple[str, Tone]] = {"failed": ("Failed", "fault"), "succeeded": ("Passed", "passed")}
_OTHER_PROBLEMS = re.compile(r" (?:Also:|A check outside the score)")
_SENTENCE_GAP = re.compile(r"(?:(?<=[.!?])|(?<=[.!?]”)) (?=[A-Z“])")
_LONGEST_REASON, _LONGEST_TASK, _LONGEST_LINE = 310, 230, 200
_EVEN_CHANCE = 0.5
_MOST_STEPS, _ENOUGH_STEPS, _MOST_LANES = 7, 5, 4
_TOOLS = "tools"
_APPROVAL = re.compile(
    r"\b(?:looks? (?:good|right|correct|fine)|approved|lgtm|checks out|(?:is|are|been|have|I) (?:verified|confirmed)"
    r"|(?:is|are) (?:indeed )?(?:correct|accurate)|I (?:agree|approve))\b",
    re.IGNORECASE,
)
_DOUBT = re.compile(r"\?|\b(?:if|whether|once|not|ensure|please|let|will|should|to (?:verify|check))\b|n['’]t", re.I)
_CITED = re.compile(r"\b[Ss]tep (\d{1,7})\b")


class Headline(NamedTuple):
    marker: str
    who: str
    reason: str
    by: str
    tone: Tone
    inferred: bool = False
    sure: str = ""
    doubtful: bool = False
    """The method itself thinks another step more likely than not."""
    caveat: str = ""


class Card(NamedTuple):
    title: str
    lines: list[tuple[str, str]]
    """Each is a heading, which may be empty, and a text."""
    step: int | None
    tone: Tone = "plain"


class Node(NamedTuple):
    step: int
    """For a call that is missing, one past the last."""
    lane: str
    tag: str
    text: str
    tone: Tone = "plain"
    inferred: bool = False
    """The tag is a model's judgement. The text is always the log's."""


class Story(NamedTuple):
    headline: Headline
    asked: Card
    nodes: list[Node]
    links: list[Link]
    """One into each node, and a last one into the result."""
    result: Card


def story_of(
    run: Run,
    evidence: Evidence,
    subject: Verdict | Correction | None,
    name: str = "",
    fits: Callable[[Story], bool] = lambda story: True,
) -> Story:
    """No model is asked. If the subject blames no step, the story only tells how the run went.

    `name` is what the verdict is called. Steps are added, the most telling first, for as long as the story `fits`.
    """
    headline, asked = _headline_of(run, subject, name), _task_card(run)
    verdict = subject if isinstance(subject, Verdict) and headline.tone == "fault" else None
    result, missing = _result_card(run, evidence, headline.reason, verdict), _missing_call(run, verdict)
    candidates = _Candidates(run, evidence, subject, headline, asked.step)
    links = candidates.links
    if verdict and verdict.basis not in ("checks", "replay") and not links.reaches_result:
        headline = headline._replace(caveat="No link from this step to the result was found")

    def told(nodes: Iterable[Node]) -> Story:
        steps = sorted(node.step for node in nodes)
        between = (links.between(*pair) for pair in pairwise(steps))
        joined = [links.from_task(asked.step, steps[0]), *between, links.to_result(steps[-1])]
        joined += [Link("observed", "", range(0), True) for _ in missing]
        return Story(headline, asked, [*sorted(nodes), *missing], joined, result)

    chosen: dict[int, Node] = {}
    groups = (
        (candidates.key_steps(), _MOST_STEPS, True),
        (candidates.context(), _MOST_STEPS, False),
        (candidates.trouble(0), _MOST_STEPS, False),
        (candidates.background(), _ENOUGH_STEPS, False),
    )
    for nodes, most, may_break_link in groups:
        for node in nodes:
            if len(chosen) >= most:
                break
            if node.step in chosen or (chosen and node.step == asked.step):
                continue
            tried = [*chosen.values(), node]
            has_room = not chosen or (len({each.lane for each in tried + missing}) <= _MOST_LANES and fits(told(tried)))
            if has_room and (may_break_link or not _breaks_link(links, sorted(chosen), node.step)):
                chosen[node.step] = node
    return told(chosen.values())


# The headline, the task and the result


def _headline_of(run: Run, subject: Verdict | Correction | None, name: str) -> Headline:
    if subject is None:
        if run.outcome == "succeeded":
            return Headline(_PASSED, "", "The run passed.", "", "plain")
        return Headline("No verdict", "", "No method has judged this run.", "", "plain")
    reason = _shortened(subject.reason)
    if isinstance(subject, Correction):
        marker, who = ("Blamed", subject.summary) if subject.call == "blame" else (subject.summary, "")
        return Headline(marker, who, reason, f"A correction by {subject.author}", "person")
    name = name or subject.variant or subject.method
    if subject.status != "ok" or subject.step is None:
        nothing = _PASSED if run.outcome == "succeeded" else BASIS_WORDS["guess"]
        return Headline(_STATUS_WORDS.get(subject.status, nothing), "", reason, name, "plain")
    basis = subject.basis or "rule"
    who, by = f"{subject.agent}, step {subject.step}", ": ".join(filter(None, [name, _RESTS_ON[basis]]))
    if basis == "guess":
        return Headline(BASIS_WORDS[basis], f"Start at {who}", reason, by, "start")
    headline = Headline(BASIS_WORDS[basis], who, reason, by, "fault", basis in ("model", "learned"))
    if (chance := subject.confidence) is None:
        return headline
    return headline._replace(sure=f"{chance:.0%} sure", doubtful=chance < _EVEN_CHANCE)


def _task_card(run: Run) -> Card:
    """Its step is the one that states the task, if any does."""
    opening = run.task.strip()[:80]
    steps = (step.index for step in run.steps[:4] if step.kind != "agent" and opening and opening in step.text)
    task = plain(run.task, 3000)
    questions = [sentence for sentence in _SENTENCE_GAP.split(task) if sentence.endswith("?")]
    if questions and questions[-1] not in task[:_LONGEST_TASK] and len(questions[-1]) < _LONGEST_TASK - 60:
        task = f"{one_line(task, _LONGEST_TASK - len(questions[-1]) - 20)} {questions[-1]}"  # a long task ends with it
    return Card("Asked", [("", one_line(task, 320) or "The log gives no task.")], next(steps, None))


def _result_card(run: Run, evidence: Evidence, reason: str, verdict: Verdict | None) -> Card:
    """Of several failed checks, it shows the one that the reason names first, and names the others."""
    ending, answer, last, failed = evidence.ending, evidence.shown_answer, run.steps[-1], run.failed_checks
    lines = []
    if last.kind == "system" and last.purpose == "stop" and last.error:
        lines.append(("Stopped", plain(last.error, _LONGEST_LINE)))
        failed = [check for check in failed if check.message != last.text]
    elif ending.kind != "finished":
        still = ", which still ends with an answer" * _answers_after_error(evidence)
        lines.append(("", ending.summary[:1].upper() + ending.summary[1:] + still))
    if answer and (answer.stated or not (run.checks or lines)):
        patch = answer_patch(answer.text)
        given = patch["summary"] if patch else plain(answer.text, _LONGEST_LINE)
        lines.append(("Answered" if answer.stated else "Said", given))
    if run.reference:
        lines.append(("Expected", plain(run.reference.strip().replace("\n", " / "), _LONGEST_LINE)))
    if failed and run.outcome != "succeeded":
        first, *others = failed = sorted(failed, key=lambda check: _named_at(check, reason))
        if unwanted := _unwanted_call(run, verdict):
            lines += [("Unwanted call", unwanted), _names_line(failed, "failed check")]
        else:
            lines += [_check_line(run, first, reason), *[_names_line(others, "more failed check")] * bool(others)]
    elif cause := run_facts.grader_failure(run):
        lines.append(("The grader broke", plain(cause, _LONGEST_LINE)))
    elif run.symptom:
        lines.append(("Symptom", plain(run.symptom, _LONGEST_LINE)))
    title, tone = _OUTCOMES.get(run.outcome, ("Ended", "plain"))
    return Card(title, lines or [("", f"Finished at step {ending.step}")], ending.step, tone)


def _answers_after_error(evidence: Evidence) -> bool:
    """Whether one step holds both the error that ended the run and the answer."""
    answer, ending = evidence.answer, evidence.ending
    return bool(answer and answer.stated and answer.step == ending.step and ending.kind in ("error", "provider error"))


def _was_called(run: Run, tool: str) -> bool:
    return any(call.name == tool for step in run.steps for call in step.tool_calls)


def _unwanted_call(run: Run, verdict: Verdict | None) -> str:
    if not (verdict and verdict.signature and verdict.signature.kind == "unwanted call"):
        return ""
    quotes = [quote for quote in verdict.quotes if quote.step < len(run.steps)]
    calls = (call for quote in quotes for call in run.steps[quote.step].tool_calls if str(call).startswith(quote.text))
    return next((call_excerpt(call.name, call.arguments) for call in calls), "")


def _names_line(checks: list[Check], noun: str) -> tuple[str, str]:
    names = dict.fromkeys(run_facts.short_check_name(check.name).rstrip(".") for check in checks)
    return count(len(checks), noun), one_line("; ".join(names), _LONGEST_LINE)


def _shortened(reason: str) -> str:
    """The sentences that fit in a headline. A very long one is cut, so that the next is still seen."""
    text = one_line(_OTHER_PROBLEMS.split(reason, maxsplit=1)[0], 4 * _LONGEST_REASON)
    sentences = _SENTENCE_GAP.split(text)
    if len(text) > _LONGEST_REASON and len(sentences) > 1:
        text = one_line(sentences[0], 170)
        for sentence in (one_line(sentence, 130) for sentence in sentences[1:]):
            if len(text) + len(sentence) >= _LONGEST_REASON:
                break
            text += f" {sentence}"
    return one_line(text, _LONGEST_REASON)


def _named_at(check: Check, reason: str) -> int:
    position = reason.find(check.call.name if check.call else run_facts.short_check_name(check.name)[:50])
    return position if position >= 0 else len(reason)


def _check_line(run: Run, check: Check, reason: str) -> tuple[str, str]:
    if call := check.call:
        never = "Never called by the user" if call.by_user else "Never called"
        heading = "Expected call" if _was_called(run, call.name) else never
        return heading, call_excerpt(call.name, call.arguments, about=reason)
    message = plain((check.message or "").strip().partition("\n")[0].removeprefix("AssertionError: "))
    name = one_line(run_facts.short_check_name(check.name), 70)
    return "Failed check", ": ".join(filter(None, [f"“{name}”" if " " in name else name, message]))


# The steps


def _missing_call(run: Run, verdict: Verdict | None) -> list[Node]:
    """A node that stands for the call, if the verdict is that one was never made."""
    signature = verdict.signature if verdict else None
    if not (verdict and signature and signature.tool and signature.kind in ("missing call", "missing user call")):
        return []
    tag = "one call too few" if _was_called(run, signature.tool) else "never called"
    lane = next((name for name in run.trajectory.speakers if same_agent(name, verdict.agent)), verdict.agent or _TOOLS)
    return [Node(len(run.steps), lane, tag, one_line(signature.tool, 80), "missing")]


def _breaks_link(links: Links, steps: list[int], step: int) -> bool:
    """Whether the step, put between two others, would hide what joins them, or the task to the first."""
    if steps and step < steps[0]:
        return links.from_task(None, steps[0]).carries_fault
    for before, after in pairwise(steps):
        link = links.between(before, after)
        if before < step < after and (link.kind != "order" or links.shared(before, after)):
            return link.carries_fault or "order" in (links.between(before, step).kind, links.between(step, after).kind)
    return False


class _Candidates:
    """The steps that a story could tell, in three groups, and in each the most telling first."""

    def __init__(
        self, run: Run, evidence: Evidence, subject: Verdict | Correction | None, headline: Headline, task: int | None
    ) -> None:
        self._run, self._evidence, self._index, self._steps = run, evidence, evidence.run_index, run.steps
        self._headline, self._task_step = headline, task
        self._spelled = first_spellings(run.trajectory)
        self._marked = subject.step if subject and headline.who and subject.step in range(len(run.steps)) else None
        self._fault = None if headline.tone == "start" else self._marked
        verdict = subject if isinstance(subject, Verdict) and self._fault is not None else None
        reason = subject.reason if subject else ""
        self._quotes = [quote for quote in verdict.quotes if quote.step < len(run.steps)] if verdict else []
        self._about = " ".join([headline.reason, *(quote.text for quote in self._quotes)])
        self.links = Links(evidence, self._fault, reason, verdict)

    def key_steps(self) -> Iterator[Node]:
        """The marked step, the answer, what the verdict rests on, and what became of the fault."""
        headline, answer = self._headline, self._evidence.answer
        if self._marked is not None:
            node = self._node(self._marked, "Start here" if self._fault is None else headline.marker)
            yield node._replace(tone=headline.tone, inferred=headline.inferred)
        if answer and answer.stated and answer.step is not None:
            tag = "error, then answer" if _answers_after_error(self._evidence) else "answers"
            yield self._node(answer.step, tag)._replace(text=plain(answer.text))
        for step in (step for step in self._steps[-3:-1] if step.kind == "system" and step.error):
            yield self._node(step.index, "error")._replace(tone="warning")  # the result tells of the last step
        if self._fault is not None:
            yield from self._grounds(self._fault)
            yield from islice(self._missed_chances(self._fault), 1)
            yield from map(self._node, self._carriers(self._fault))

    def context(self) -> Iterator[Node]:
        """Where the answer came from, the marked step's neighbours, how the run closed, and trouble on the way."""
        for term in self.links.answer_terms[:1]:
            if (first := self.links.first_with(term)) is not None:
                was_folded = any(map(whole(term).search, (text.content for text in self._index.texts[:first])))
                yield self._node(first, "has the answer" if was_folded else "answer first seen", term)
        if self._marked is None:
            yield self._closing_node()
        else:
            yield from map(self._node, self.links.replies_to(self._marked)[:1])
            yield from map(self._node, self._request(self._marked))
            cited = [] if self._fault is None else map(int, _CITED.findall(self._headline.reason))
            yield from (self._node(step) for step in cited if step < len(self._steps))
            yield self._closing_node()
            yield from map(self._node, self._reaction(self._marked))
        yield from self.trouble(self._fault or 0)

    def background(self) -> Iterator[Node]:
        last = last_work(self._evidence).index
        given = [text.index for text in self._index.before(last if self._marked is None else self._marked, 2)]
        first = [text.index for text in self._index.work[:3] if self._index.instructs(text.step)]
        others = [*self.links.replies_to(last)[:1], *given, *self._request(last), *first[:1]]
        yield from (self._node(step) for step in others if _says_something(self._steps[step]))

    def _grounds(self, fault: int) -> Iterator[Node]:
        """The other steps that the verdict quotes, and those that a signal or a finding sets the fault against."""
        for quote in self._quotes:
            is_claim = quote == find_success_claim(self._index.texts[quote.step])
            yield self._warning(quote.step, "claims success", quote.text) if is_claim else self._node(quote.step)
        against = [s.other for s in self.links.signals(fault) if s.kind in SIGNAL_LINKS and s.other is not None]
        used = [finding.source for finding in self.links.graph.findings if finding.step == fault]
        yield from map(self._node, [*against[:1], *used[:1]])

    def _missed_chances(self, fault: int) -> Iterator[Node]:
        """A later step that a model faults for how it used the work, or in which another agent approves."""
        for finding in self.links.graph.findings:
            if finding.kind == "breach" and {finding.source, finding.step} <= set(self.links.path):
                yield self._node(finding.step, "Missed chance")._replace(tone="warning", inferred=True)
        for text in self._index.after(fault, 60):
            if text.is_work and not same_agent(text.agent, self._steps[fault].agent):
                quotes = (quote for found in _APPROVAL.finditer(text.prose) for quote in text.quote(*found.span()))
                approvals = (quote.text for quote in quotes if not _DOUBT.search(quote.text))
                yield from (self._warning(text.index, "Missed chance", words) for words in approvals)

    def _carriers(self, fault: int) -> list[int]:
        """The first and the last step that carry the fault on, then some by other agents."""
        links = self.links
        # A tool that gives back what it was given carries nothing further.
        echoes = links.has(fault, links.faulty_value)
        holders = links.steps_with(links.faulty_value, fault + 1)
        later = links.path[1:] or [step for step in holders if not (echoes and self._steps[step].kind == "tool")]
        later = later or (links.repeats_of(fault)[-1:] if fault in links.originals else [])
        one_each = {self._spelled[self._steps[step].agent]: step for step in reversed(later)}
        return [*later[:1], *later[-1:], *sorted(one_each.values())[:_MOST_LANES], *links.path[1:_MOST_STEPS]]

    def _request(self, step: int) -> list[int]:
        """What the step was told, or else the last thing that it was given."""
        if step in self._index.replies_to:
            return [self._index.replies_to[step]]
        before = [text.index for text in self._index.before(step, 8) if _says_something(text.step)]
        from_user = [other for other in before if self._steps[other].kind == "user" and other != self._task_step]
        return [] if step == self._fault and self.links.left_out else from_user[:1] or before[:1]

    def _reaction(self, step: int) -> list[int]:
        after = (text.step for text in self._index.after(step, 8))
        return [other.index for other in after if other.kind in ("agent", "user") and _says_something(other)][:1]

    def _closing_node(self) -> Node:
        last = last_work(self._evidence)
        if last.is_work and self._run.outcome == "failed" and (claim := find_success_claim(last)):
            return self._warning(last.index, "claims success", claim.text)
        node = self._node(last.index)
        return node._replace(tag=node.tag or ("last action" if last.acts else "last message"))

    def trouble(self, start: int) -> Iterator[Node]:
        """From a step on: what is repeated most, the last error, and the first signal of each grave kind."""
        signals = [s for s in self._evidence.signals if s.step >= start and self._steps[s.step].purpose != "stop"]
        series = Counter(first for step, first in self.links.originals.items() if step >= start)
        for step, _ in series.most_common(1):
            if (times := len(self.links.repeats_of(step))) > 1:
                yield self._node(step, f"repeated {times:,} times")._replace(tone="warning")
        errors = [signal.step for signal in signals if signal.kind == "error"]
        first = {s.kind: s.step for s in reversed(signals) if s.kind in SIGNAL_LINKS and s.kind != "repeat"}
        yield from map(self._node, [*errors[-1:], *first.values()])

    def _warning(self, step: int, tag: str, words: str) -> Node:
        return self._node(step, tag)._replace(text=quote_excerpt(self._steps[step], words), tone="warning")

    def _node(self, index: int, tag: str = "", value: str = "") -> Node:
        step, value = self._steps[index], value or self.links.value_in(index)
        signal = next((signal for signal in self.links.signals(index) if signal.kind != "no_reply"), None)
        said = spoken(step) if step.tool_calls else step.text
        quotes = [quote.text for quote in self._quotes if quote.step == index and quote.text in said]
        if quotes and step.kind == "agent" and said.lstrip().startswith(quotes[0]):
            text = opening_excerpt(step, quotes[0], self._run.task)
        elif quotes and (index == self._fault or not value):
            text = quote_excerpt(step, quotes[0])
        elif signal and signal.kind == "error" and signal.quotes and not tag:
            text = plain(signal.quotes[0].text)
        else:
            shown = value or ("" if step.kind != "agent" or step.tool_calls else self.links.figure_in(index))
            text = excerpt(step, whole(shown) if shown else None, self._about, self._run.task)
        if quotes and value and not whole(value).search(text) and whole(value).search(spoken(step)):
            text = f"{one_line(text, 40)} {excerpt(step, whole(value))}"
        tone: Tone = "carried" if self.links.carries_fault(index) else "warning" if signal and not tag else "plain"
        own = signal.name if signal else "plan" if step.purpose in ("plan", "replan") else ""
        if step.kind == "tool":
            return Node(index, _TOOLS, ", ".join(filter(None, [tag or own, step.agent])), text, tone)
        return Node(index, self._spelled[step.agent], tag or own, text, tone)


def _says_something(step: Step) -> bool:
    return step.purpose != "stop" and bool(step.tool_calls or spoken(step).strip())
