"""The table of methods: the built-in ones, those that users register, and looking one up by its name."""

import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Literal, TypeVar

from attribution.core import Graph, MisstepError, Ranked, Settings, Trajectory, UsageError, Verdict, clean, one_line
from attribution.judges import Cancelled
from attribution.methods import combined, heuristic_ranker
from attribution.methods.asking import find_quote
from attribution.methods.base import Context, Method
from attribution.methods.heuristic_ranker import best_free_method, model_stamp
from attribution.methods.papers import stepfinder_ascon

# The settings that methods read. Their order is part of a variant.
_STEPS, _HINTS, _EDGES = ("all_steps",), ("ascon_hints",), ("blade_threshold",)
_BLADE = (*_EDGES, "blade_sources", "blade_audit", "blade_graph")
_CASCADE = ("cascade_threshold", "cascade_filter")
Function = TypeVar("Function", bound=Callable[[Trajectory, Context], Verdict])


def _call_lazily(module: str, function: str, trajectory: Trajectory, context: Context) -> Any:
    """The module is imported only now, so that a command that asks no model starts quickly."""
    return getattr(import_module(f"attribution.methods.{module}"), function)(trajectory, context)


def _with_model(
    name: str,
    module: str,
    options: tuple[str, ...] = (),
    needs: Literal["model", "chat model"] = "model",
    reusable: bool = True,
) -> Method:
    """A method that asks a model. For `step-by-step`, the module has `step_by_step` and `step_by_step_worst_case`."""
    function = name.replace("-", "_")
    run, worst_case = partial(_call_lazily, module, function), partial(_call_lazily, module, f"{function}_worst_case")
    return Method(name, run, needs, worst_case, options, _hints_stamp if "ascon_hints" in options else None, reusable)


def _hints_stamp(trajectory: Trajectory, context: Context) -> str:
    return str(context.run("ascon").ranking) if context.settings.ascon_hints else ""


def _checks(trajectory: Trajectory, context: Context) -> Verdict:
    from attribution.methods.checks.verdict import checks_verdict

    without_grader = partial(heuristic_ranker.auto, trajectory, context)
    return checks_verdict(context.evidence, context.services.grading, without_grader)


def _checks_stamp(trajectory: Trajectory, context: Context) -> str:
    return f"{context.services.grading.stamp} {model_stamp('ranker', trajectory, context)}"


_TABLE = (
    Method("auto", heuristic_ranker.auto),
    Method("heuristic", heuristic_ranker.heuristic),
    Method("ranker", heuristic_ranker.ranker, stamp=partial(model_stamp, "ranker")),
    Method("stepfinder", stepfinder_ascon.stepfinder, stamp=partial(model_stamp, "stepfinder")),
    Method("ascon", stepfinder_ascon.ascon, options=("ascon_graph",), stamp=partial(model_stamp, "ascon")),
    Method("checks", _checks, stamp=_checks_stamp),
    _with_model("all-at-once", "papers.who_and_when", _HINTS),
    _with_model("step-by-step", "papers.who_and_when", _STEPS),
    _with_model("binary-search", "papers.who_and_when"),
    _with_model("hybrid", "papers.who_and_when", _STEPS + _HINTS),
    _with_model("blade", "papers.blade", _BLADE),
    _with_model("triage", "papers.triage", _STEPS + _EDGES),
    _with_model("falat", "papers.falat", _EDGES),
    _with_model("trajdebug", "papers.trajdebug", _STEPS + _HINTS, "chat model"),
    _with_model("errorprobe", "papers.errorprobe", _STEPS + _EDGES),
    _with_model("counterfactual", "counterfactual", needs="chat model"),
    _with_model("investigate", "investigate", ("investigate_rounds",), "chat model"),
    _with_model("replay", "replay", ("replay_trials", "replay_suspects"), "chat model", reusable=False),
    Method("fused", combined.fused, "model", lambda trajectory, context: ["all-at-once"], _HINTS, reusable=False),
    Method("cascade", combined.cascade, "model", combined.cascade_worst_case, _CASCADE, reusable=False),
)
_SUMMARIES = {
    "auto": "The best at hand: with a model, fused or (on a long log) investigate; else checks, ranker or heuristic.",
    "checks": "Holds a run against its grader's checks, and against the trials of its task that passed.",
    "heuristic": "A rule-based baseline: instant, but blind to most faults of reasoning.",
    "ranker": "The heuristic, corrected by what one agent system's labels have taught.",
    "stepfinder": "A small recurrent network over step embeddings. Downloads an embedder once.",
    "ascon": "A small graph network that also suggests failure modes. Downloads an embedder once.",
    "all-at-once": "One call on the whole log, for the likeliest steps with probabilities.",
    "step-by-step": "A call for each step in turn, until one holds an error.",
    "binary-search": "Asks which half holds the error, until one step is left.",
    "hybrid": "all-at-once names the agent, then step-by-step judges that agent's steps.",
    "blade": "Builds a blame graph by auditing how each step used its sources, then diagnoses with it.",
    "triage": "Ranks steps by how suspect each is, and how much of the run builds on it.",
    "falat": "Screens the log against what a correct run would do, types three candidates and verifies the best.",
    "trajdebug": "Finds commitments that violate something quotable, and follows each to the ending.",
    "errorprobe": "Walks back from the ending, proposes hypotheses, and keeps those that the evidence supports.",
    "counterfactual": "Imagines the run with a step corrected, and so suggests a fix.",
    "investigate": "For long logs: the model reads, searches and traces values over a few rounds.",
    "replay": "Proves a verdict: re-runs your system, through your --replay function, with a suspect step repaired.",
    "fused": "all-at-once and the ranker together, for the price of one call.",
    "cascade": "The free methods first; a model, and then a check, only where doubt remains.",
}

METHODS = {method.name: replace(method, summary=_SUMMARIES[method.name]) for method in _TABLE}
"""In the order in which users see them. Plug-ins are added at the end."""
BUILT_IN = frozenset(METHODS)


def get_method(name: str, settings: Settings | None = None) -> Method:
    """The method of this name. With `settings`, the form of it that they select, which may need a model or not."""
    if name not in METHODS:
        raise UsageError(f"No method is called {name!r}. Pick from: {', '.join(METHODS)}.")
    method = METHODS[name]
    if settings is None:
        return method
    if name == "auto" and settings.model:
        return METHODS["fused"]
    if name == "fused" and settings.fuse_stored:
        summary = "The stored verdicts together."
        return Method(name, combined.fuse_stored, options=("fuse_stored",), reusable=False, summary=summary)
    if name == "replay" and settings.replay_fixes:
        return replace(method, needs=None, worst_case=None)
    if name == "ascon" and settings.ascon_graph == "blade":
        options = method.options + _BLADE
        return replace(method, needs="model", options=options, worst_case=lambda trajectory, context: ["blade"])
    return method


def resolve(name: str, context: Context) -> Method:
    """Like `get_method`, but `auto` becomes the method that it picks for this run."""
    method = get_method(name, context.settings)
    if name == "auto" and method.needs_model:
        from attribution.methods.investigate import is_needed

        return METHODS["investigate"] if is_needed(context) else method
    if method.name == "auto" and context.services.is_graded():
        return METHODS["checks"]
    return METHODS[best_free_method(context)] if method.name == "auto" else method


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
