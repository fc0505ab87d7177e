"""Which of the rules' matches `heuristic` reports, and how it ranks the steps.

`rules` matches widely, and stored rankers depend on all that it finds. A match is reported only where it tells a
failed run from a passing one, as `python -m benchmarks.rules` measures.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from attribution.core import best_step
from attribution.evidence import rules
from attribution.evidence.index import RunIndex
from attribution.evidence.rules import Suspicion
from attribution.evidence.signals import Signal
from attribution.evidence.step_text import StepText
from attribution.evidence.tool_use import Call
from attribution.evidence.values import value_keys
from attribution.evidence.words import stems

RULE_NAMES = {
    "changed": "changed value",
    "miscalculated": "wrong sum",
    "false_success": "false success",
    "contradiction": "contradiction",
    "weakened_test": "test edited to pass",
    "cut_reply": "reply cut off",
    "off_task": "plan off the task",
    "dropped": "dropped condition",
    "call_loop": "loop of calls",
    "loop": "loop of messages",
    "invented_argument": "argument from nowhere",
    "made_up": "made-up data",
    "no_reply": "no reply",
    "failed_call": "failed call",
    "unsourced": "value with no source",
}
"""What each rule finds, in words."""

_CUT_OFF = re.compile(r"\bcut off at the (?:token limit|limit of tokens)")
_DATA = re.compile(r"\d|\b(?:data\w*|values?|numbers?|figures?|results?|prices?|rows|records)\b", re.IGNORECASE)
_STAND_IN = re.compile(r"simulat|placeholder|made up", re.IGNORECASE)
"""These words have many harmless uses, so they count only in a sentence about data."""
_NOT_INVENTED = re.compile(
    r"(?i:(?<![a-z])(?:test|verif|mark|never\b))|\bmade up of\b|(?<![\w'’./\\-])[b-zB-HJ-Z](?![\w'’./-])"
)
"""Data for a test, or a variable of algebra as in `assume that the price is x`."""


def is_reported(run: RunIndex, suspicion: Suspicion, answer_origin: int | None) -> bool:
    text = run.texts[suspicion.step]
    quoted = suspicion.quotes[0].text if suspicion.quotes else ""
    match suspicion.rule:
        case "made_up":
            return suspicion.weight > 1 and _goes_on_with_made_up_data(run, text, quoted)
        case "failed_call":
            return _was_never_worked_around(run, text) and (answer_origin is None or answer_origin >= text.index)
        case "unsourced":  # in a call, it is left to the rule for arguments
            return quoted in text.step.text and not text.step.tool_calls
        case "contradiction":
            return _denies_a_fact(run, suspicion)
        case "no_reply":  # a call that has no result is a gap in the log
            return not text.step.tool_calls and (bool(quoted) or _owes_an_answer(run, text))
        case "loop":  # of messages, over a quarter of the run; calls have a rule of their own
            is_message = not text.step.tool_calls and not text.thought_end
            return suspicion.weight >= 2.5 and is_message and not run.is_put_to_user(text.index)
        case "dropped":  # any other step may rightly cover only a part of the task
            return suspicion.weight > 2 and _drops_a_demand(run, text, suspicion.reason)
    return True


def with_calls(found: Iterable[Suspicion], signals: Sequence[Signal], calls: Sequence[Call]) -> Iterator[Suspicion]:
    """Add to each match the tool and the argument that it is about, if any."""
    signal_of = {(signal.step, str(signal.kind)): signal for signal in signals}
    by_step = {step: list(made) for step, made in groupby(calls, lambda call: call.step)}
    by_error = {call.error.step: call for call in calls if call.error}
    for suspicion in found:
        signal, own = signal_of.get((suspicion.step, suspicion.rule)), by_step.get(suspicion.step, [])
        call, argument = None, None
        if suspicion.rule == "failed_call":
            call = next((call for call in own if call.failed), None)
        elif signal and signal.kind == "false_success":
            call = by_error.get(signal.cause)
        elif signal and signal.key:
            given = ((call, key, str(value)) for call in own for key, value in call.arguments)
            uses = ((call, key) for call, key, value in given if signal.key in value_keys(value))
            call, argument = next(uses, (None, None))
        yield suspicion._replace(tool=call.call.name, argument=argument or None) if call else suspicion


def cut_replies(run: RunIndex, errors: Sequence[Signal]) -> Iterator[Suspicion]:
    """A reply that stops at the token limit, unless its author goes on at once. The notice may be a step of its own."""
    for error in (error for error in errors if _CUT_OFF.search(error.detail)):
        near = [run.texts[error.step], *run.before(error.step, 2)]
        reply = next((text for text in near if text.step.kind == "agent"), None)
        following = next((text for text in run.after(error.step, 4) if text.is_work), None)
        if reply and not (following and following.agent == reply.agent):
            reason = f"{reply.agent}'s reply is cut off at the token limit, and is never completed."
            end = len(reply.content.rstrip())
            yield Suspicion("cut_reply", reply.index, 3.6, reason, reply.quote(max(0, end - 1), end))


def rank_steps(run: RunIndex, positions: list[float], suspicions: Sequence[Suspicion]) -> list[float]:
    """A probability for each step. The likeliest is one at which a rule fired, or else the guess."""
    chances = rules.step_probabilities(run.steps, positions, suspicions)
    candidates = [suspicion.step for suspicion in suspicions] or [choose_guess(run, positions)]
    best, chosen = best_step(chances), max(candidates, key=chances.__getitem__)
    if chosen != best:  # it moves just ahead, and the others keep their order
        chances[chosen] = 1.1 * chances[best]
        total = sum(chances)
        chances = [chance / total for chance in chances]
    return chances


def first_report(run: RunIndex) -> int | None:
    """The first message in which an agent says what it makes of a tool's result, if possible one that makes no call."""
    result = next((step.index for step in run.steps if step.kind == "tool"), len(run.steps))
    reports = (text for text in run.work if text.index > result and text.prose[text.thought_end :].strip())
    first = next(reports, None)
    if first and first.step.tool_calls:
        first = next((text for text in reports if not text.step.tool_calls), first)
    return first.index if first else None


def choose_guess(run: RunIndex, positions: list[float]) -> int:
    """The step to start from when no rule fires: a team's early work, or a lone agent's first report.

    `python -m benchmarks.rules guess` compares the choices.
    """
    if not run.trajectory.agents:  # an error before any reply is not the user's doing
        return next((step.index for step in run.steps if step.error), len(run.steps) - 1)
    if len(run.trajectory.agents) == 1 and (report := first_report(run)) is not None:
        return report
    best = best_step(positions)
    return run.work[1].index if len(run.work) > 1 and _is_greeting(run, best) else best


def _is_greeting(run: RunIndex, step: int) -> bool:
    """An agent speaks to the user before the user has said anything."""
    is_first = all(earlier.kind == "system" for earlier in run.steps[:step])
    return is_first and not run.texts[step].acts and run.is_put_to_user(step)


def _goes_on_with_made_up_data(run: RunIndex, text: StepText, quoted: str) -> bool:
    """An assumption that is put to the user is not acted on."""
    if _NOT_INVENTED.search(quoted) or (_STAND_IN.search(quoted) and not _DATA.search(quoted)):
        return False
    return not run.is_put_to_user(text.index)


def _was_never_worked_around(run: RunIndex, text: StepText) -> bool:
    """After the failure, the user had no say, and no other tool was tried."""
    tools = {call.name for call in text.step.tool_calls}
    tried_another = any(step > text.index and tool not in tools for tool, step in run.last_calls.items())
    return run.last_user_turn < text.index and not tried_another


def _owes_an_answer(run: RunIndex, text: StepText) -> bool:
    """In a group, an agent may have nothing to add. It has if it was addressed, or if it works alone."""
    return text.index in run.replies_to or len(run.trajectory.agents) == 1


def _drops_a_demand(run: RunIndex, text: StepText, reason: str) -> bool:
    """Only words for another agent can drop a condition. What the task has in brackets is an aside."""
    asides = re.findall(r"\([^()]*\)", run.trajectory.task)
    is_aside = any(condition in aside for condition in re.findall("“(.*)”", reason) for aside in asides)
    return not is_aside and (run.directs(text.step) or len(run.trajectory.agents) > 1)


def _denies_a_fact(run: RunIndex, suspicion: Suspicion) -> bool:
    """Agents are meant to disagree, so one's word against another's counts only for the same short statement."""
    if len(suspicion.quotes) < 2:
        return False
    said, source = suspicion.quotes
    given = any(source.text in part for _, part in run.texts[source.step].given_parts)
    return given or (run.shows_results and len(stems(said.text) ^ stems(source.text)) <= 6)
