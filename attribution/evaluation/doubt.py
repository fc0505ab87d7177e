"""Where a person's call is worth most."""

from collections import Counter
from collections.abc import Sequence

from attribution.core import count
from attribution.evaluation import hits
from attribution.evaluation.cases import Blame

_UNSURE = 0.5


def disagreement(answers: Sequence[Blame]) -> float:
    """The share of pairs of answers that blame different steps."""
    pairs = len(answers) * (len(answers) - 1)
    agreeing = sum(votes * (votes - 1) for votes in Counter(answer.step for answer in answers).values())
    return 1 - agreeing / pairs if pairs else 0.0


def doubt(answers: Sequence[Blame], label: Blame | None, flawed: bool) -> tuple[float, str]:
    """How much a run needs a look, and why. The leading answer comes first; a `flawed` label contradicts the log."""
    sure = answers[0].confidence if answers else None
    split = disagreement(answers)
    worth, why = 2 * split + (_UNSURE if sure is None else 1 - sure), []
    if flawed:
        worth += 1
        why.append("the label contradicts the log")
    if split:
        why.append(f"{count(len(answers), 'method')} blame {len({answer.step for answer in answers})} steps")
    if not answers:
        why.append("no method has answered")
    elif label and not any(hits.is_right(label, answer) for answer in answers):
        worth += 0.25
        why.append("no method agrees with the label")
    elif label and hits.is_right(label, answers[0]):
        worth -= 0.5
    if sure is not None:
        why.append(f"{'only ' * (sure < _UNSURE)}{sure:.0%} sure")
    return worth, ", ".join(why)


def disputes(correction: Blame, label: Blame) -> bool:
    """Whether a person's call goes against the label, or casts doubt on it."""
    return False in (hits.acceptable_step(label, correction), hits.right_agent(label, correction))
