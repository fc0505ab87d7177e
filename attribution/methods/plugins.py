"""Registering and loading methods that users write, and checking their verdicts."""

import re
import sys
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import TypeVar

from attribution.core import Graph, MisstepError, Ranked, Trajectory, UsageError, Verdict, clean, one_line
from attribution.judges import Cancelled
from attribution.methods.asking import find_quote
from attribution.methods.base import Context, Method
from attribution.methods.registry import BUILT_IN, METHODS, get_method

Function = TypeVar("Function", bound=Callable[[Trajectory, Context], Verdict])


def register_method(name: str, *, uses: Sequence[str] = ()) -> Callable[[Function], Function]:
    """Decorate `function(trajectory, context) -> Verdict` to make it a method. Its docstring is its summary.

    Args:
        name: Lower-case letters, digits, `-` and `_`.
        uses: The methods that it calls with `context.run(name)`. Its needs and its cost follow from theirs.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", name):
        raise UsageError('Name the method in lower-case letters, digits, - and _: @register_method("last-step").')
    if name in BUILT_IN:
        raise UsageError(f"{name} is a built-in method. Choose another name.")
    if isinstance(uses, str):
        raise UsageError(f"uses takes a list of methods: uses=[{uses!r}].")
    needs = {get_method(other).needs for other in uses}

    def register(function: Function) -> Function:
        METHODS[name] = Method(
            name,
            partial(_run_checked, name, function),
            summary=one_line((function.__doc__ or "A method of your own.").strip().partition("\n")[0], 200),
            needs="chat model" if "chat model" in needs else "model" if "model" in needs else None,
            worst_case=(lambda trajectory, context: uses) if needs - {None} or "auto" in uses else None,
            reusable=False,
        )
        return function

    return register


@cache
def load_plugins(modules: str = "") -> tuple[str, ...]:
    """Load the entry points of `misstep.methods`, and these modules. Returns a warning for each that is broken."""
    loaders: dict[str, Callable[[], object]] = {
        point.name: partial(_load_entry_point, point.name, point.load)
        for point in entry_points(group="misstep.methods")
    }
    loaders |= {module: partial(_import, module) for module in re.findall(r"[^\s,]+", modules)}
    warnings = []
    for name, load in loaders.items():
        try:
            load()
        except (Exception, SystemExit) as error:
            warnings.append(f"The plug-in {name} is left out ({_describe(error)}). Repair or remove it.")
    return tuple(warnings)


def _load_entry_point(name: str, load: Callable[[], object]) -> None:
    """An entry point may name a module or function that registers itself, or a plain function."""
    before = len(METHODS)
    loaded = load()
    if len(METHODS) == before and callable(loaded) and (name in BUILT_IN or name not in METHODS):
        register_method(name)(loaded)


def _import(module: str) -> None:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    import_module(module)


def _run_checked(
    name: str, function: Callable[[Trajectory, Context], Verdict], trajectory: Trajectory, context: Context
) -> Verdict:
    """Run a plug-in, and check and complete its verdict so that it is as safe to store and show as a built-in's."""
    try:
        verdict = function(trajectory, context)
    except (MisstepError, Cancelled):
        raise
    except (Exception, SystemExit) as error:
        raise MisstepError(f"The method {name} failed ({_describe(error)}). Repair its code.") from None
    if not isinstance(verdict, Verdict):
        raise MisstepError(f"The method {name} returned a {type(verdict).__name__}. It has to return a Verdict.")
    if verdict.status != "ok":
        return Verdict(status=verdict.status, reason=clean(verdict.reason))
    steps = range(len(trajectory.steps))
    if verdict.step is None or any(step not in steps for step in _steps_named(verdict)):
        raise MisstepError(f"The method {name} has to blame and rank steps from 0 to {steps[-1]}. Repair its code.")
    if verdict.agent is not None and verdict.agent not in trajectory.speakers:
        raise MisstepError(f"The method {name} blames {verdict.agent!r}, who is not in this run. Repair its code.")
    chances = [verdict.confidence or 0, *(ranked.probability for ranked in verdict.ranking)]
    if not all(0 <= chance <= 1 for chance in chances):
        raise MisstepError(f"The method {name} gives a probability outside 0 to 1. Repair its code.")
    quotes = (find_quote(trajectory, quote.text, quote.step) for quote in verdict.quotes)
    ranking = sorted(verdict.ranking, key=lambda ranked: -ranked.probability)
    only_step = Ranked(step=verdict.step, probability=1 if verdict.confidence is None else verdict.confidence)
    changes = {
        "ran": "",
        "agent": verdict.agent or trajectory.steps[verdict.step].agent,
        "reason": clean(verdict.reason),
        "fix": verdict.fix and clean(verdict.fix),
        "notes": tuple(map(clean, verdict.notes)),
        "ranking": tuple(ranking or [only_step]),
        "quotes": tuple(filter(None, quotes)),
    }
    return verdict.model_copy(update=changes)


def _steps_named(verdict: Verdict) -> set[int]:
    """Every step number in a verdict. The dashboard looks each of them up in the run."""
    graph = verdict.graph or Graph()
    named = [verdict.step, *(ranked.step for ranked in verdict.ranking)]
    named += [lead.step for stage in verdict.working for lead in stage.leads]
    named += [step for edge in graph.edges for step in (edge.step, edge.source)]
    named += [step for finding in graph.findings for step in (finding.step, finding.source)]
    return {step for step in named if step is not None}


def _describe(error: BaseException) -> str:
    return one_line(f"{type(error).__name__}: {error}", 200)
