"""`misstep show`."""

from attribution.cli.inputs import AsJson, InputOptions, Paths, account, finish, read_runs
from attribution.cli.terminal import emit, out, say
from attribution.core import Correction, Run, count, one_line
from attribution.evidence import Evidence, preview
from attribution.readers import Intake
from attribution.workspace import Workspace


def show(paths: Paths, inputs: InputOptions, as_json: AsJson = False) -> None:
    """Print runs as they were read."""
    intake, workspace = Intake(), Workspace()
    for run, _ in read_runs(paths, inputs, intake, prints=True):
        correction = workspace.correction(run.id)
        if as_json:
            emit(_record(run, correction))
        else:
            _print(run, correction)
    account(paths, intake)
    finish(intake)


def _record(run: Run, correction: Correction | None) -> dict[str, object]:
    return {
        "id": run.id,
        "source": run.source,
        "format": run.format,
        "system": run.system,
        "outcome": run.outcome,
        "task": run.task,
        "steps": [step.model_dump(mode="json", exclude={"spans", "purpose"}) for step in run.steps],
        "label": run.label and run.label.model_dump(mode="json"),
        "correction": correction and correction.model_dump(mode="json"),
        "warnings": run.warnings,
    }


def _print(run: Run, correction: Correction | None) -> None:
    evidence = Evidence(run.trajectory)
    say((run.source, "bold"), (f"  {run.id}  {run.format}  {count(len(run.steps), 'step')}", "dim"))
    facts = {
        "Task": run.task,
        "Gave": evidence.answer and evidence.answer.text,
        "Expected": run.reference,
        "Ended": evidence.ending.summary,
        "Outcome": None if run.outcome == "unknown" else run.outcome,
        "Label": run.label and run.label.summary,
        "Corrected": correction and correction.summary,
    }
    for name, fact in facts.items():
        if fact:
            say((f"{name:<10}", "dim"), one_line(fact, 400), indent=2)
    digits, letters = len(str(len(run.steps))), min(24, max(map(len, run.trajectory.speakers)))
    for step in run.steps:
        flags = "".join(f"[{signal.name}] " for signal in evidence.signals_by_step.get(step.index, ()))
        room = max(30, (out.width if out.is_terminal else 160) - digits - letters - len(flags) - 7)
        say(
            (f"{step.index:>{digits}}  ", "dim"),
            (f"{one_line(step.agent, letters + 1):<{letters}}  ", "cyan" if step.kind == "agent" else "dim"),
            (flags, "yellow"),
            (preview(step, room), "dim" if step.purpose == "routing" else ""),
            indent=2,
        )
    say()
