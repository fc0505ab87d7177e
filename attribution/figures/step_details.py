"""A step's blocks, with each tool call as a command, diffs and a table, and beside the call that was expected."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from attribution.core import ExpectedCall, Run, Step, ToolCall, count, one_line
from attribution.figures.call_arguments import (
    Argument,
    edits_in_texts,
    find_edits,
    has_path,
    is_patch,
    patch_diff,
    plain_name,
    quoted_flags,
    read_arguments,
)
from attribution.figures.run_facts import step_facts
from attribution.figures.text_highlights import Mark, Passage, blocks
from attribution.methods.checks.calls import Call, Pair, Pairing, differences, expected_calls, made_calls, pair_calls

Block = dict[str, Any]

_SHELL = re.compile(r"(?:shell|bash)?(?:cmds?|commands?|commandline)|keystrokes")
_PROGRAM = re.compile(r"(?:python|source)?code|script")
_EXIT = r"(?:exit ?(?:code|status)|exited with (?:code|status)):? (-?\d{1,10})\b"
_EXIT_IN_ERROR = re.compile(_EXIT, re.IGNORECASE)
_EXIT_IN_OUTPUT = re.compile(
    rf"""\A\s*{_EXIT}|^[\[<]?(?:(?:the )?(?:command|process|script)\b|exited|shellId).{{0,80}}?{_EXIT}"""
    r"""|^<(?:return|exit_)code>(-?\d{1,10})<|\A\s*\{.*?"(?:return|exit)_?code": ?(-?\d{1,10})\b""",
    re.IGNORECASE | re.MULTILINE,
)
"""Only as harnesses word it. A line such as `Exit code: 1` amid the output is more often the program's own."""
_ENDS = 600
_LARGEST_CALL, _MOST_ROWS, _MOST_DIFFS, _MOST_MISSING = 400_000, 200, 50, 20


class StepDetails:
    """Keep one for each run. Its calls are paired with their results and with the expected calls on first use."""

    def __init__(self, run: Run, searchable: bool = True) -> None:
        self._run, self._searchable = run, searchable

    def of(
        self, index: int, marks: Sequence[Mark] = (), raw: bool = False, expected: bool = True, until: int | None = None
    ) -> dict[str, Any]:
        """The step's `facts` and `blocks`.

        Without `expected`, nothing comes from the grader's checks. A result after step `until` is not told.
        """
        step = self._run.steps[index]
        found, facts = blocks(step, list(marks), raw, self._searchable), step_facts(step)
        if raw:
            return {"facts": facts, "blocks": found}
        content, calls, end = Passage(step.content, marks), [], len(step.text) - (not step.text)
        for number, call in enumerate(step.tool_calls):
            start, end = end + 1, end + 1 + len(str(call))
            calls.append((number, start, end))
        for position, block in enumerate(found):
            if block["kind"] == "code" and block["start"] >= len(step.text):
                number, start, end = next(place for place in calls if block["start"] < place[2])
                call_block = self._call(step, number, content.cut(start, end), expected, until)
                found[position] = call_block | {"raw": block["parts"]}
            elif block["kind"] in ("code", "output", "text"):
                passage = content.cut(block["start"], block["start"] + block["size"])
                if is_patch(passage.text):
                    found[position] = {"kind": "diff", **patch_diff(passage), "raw": block["parts"]}
        if step.kind == "tool" and (code := _exit_status(step)) is not None and self._answers_a_command(step):
            facts = {"Exit status": str(code)} | facts
        return {"facts": facts, "blocks": found}

    def missing_calls(self) -> dict[str, Any]:
        """The calls that the grader expected and that were never made."""
        checks = [call.check for call in self._pairing.missing if call.check and not call.check.passed]
        found = []
        for call in [check.call for check in checks if check.call][:_MOST_MISSING]:
            note = "Expected of the user, and never called" if call.by_user else "Expected, and never called"
            found.append(_described(call, Passage(str(call))) | {"note": {"text": note, "failed": True}})
        if (rest := len(checks) - _MOST_MISSING) > 0:
            found.append({"kind": "note", "parts": [[f"and {count(rest, 'more call')}", ""]]})
        return {"facts": {}, "blocks": found}

    @cached_property
    def _made(self) -> list[Call]:
        return made_calls(self._run.trajectory)

    @cached_property
    def _made_at(self) -> dict[int, list[Call]]:
        by_step = defaultdict(list)
        for call in self._made:
            by_step[call.step].append(call)
        return by_step

    @cached_property
    def _answered_at(self) -> dict[int, Call]:
        return {call.result.index: call for call in self._made if call.result}

    @cached_property
    def _pairing(self) -> Pairing:
        expected = expected_calls(self._run.checks)
        with suppress(RecursionError):
            return pair_calls(self._made if expected else [], expected)
        return Pairing()

    @cached_property
    def _pairs(self) -> dict[Call, Pair]:
        return {pair.made: pair for pair in (*self._pairing.matched, *self._pairing.wrong, *self._pairing.rejected)}

    def _answers_a_command(self, step: Step) -> bool:
        """A step that answers no call is a code executor's."""
        call = self._answered_at.get(step.index)
        return not call or list(call.arguments) == ["input"] or _command_name(call.arguments) is not None

    def _call(self, step: Step, number: int, logged: Passage, expected: bool, until: int | None) -> Block:
        call, made = step.tool_calls[number], self._made_at[step.index][number]
        pair = self._pairs.get(made) if expected else None
        check = pair.expected.check if pair else None
        if pair and pair.differences and check and check.call and not check.passed:  # a grader may be more lenient
            block = _compared(call, logged, check.call, pair.made, pair.expected)
            block["note"] = {"text": "Differs from the expected call", "failed": True}
        else:
            block = _described(call, logged)
            if check and not made.rejected and check.passed is not False:
                block["note"] = {"text": "As expected", "failed": False}
        if (result := made.result) and (until is None or result.index <= until):
            code = _exit_status(result) if block["command"] else None
            words = f"exit {code}" if code is not None else "failed" if result.error else ""
            block["status"] = {"text": words, "failed": bool(code or result.error)} if words else None
            block["error"] = one_line(result.error, 200) if result.error and result is not step else None
            block["result"] = result.index if result is not step else None
        return block


def answer_patch(answer: str) -> dict[str, Any] | None:
    """A run's answer as a diff with a `summary`, if it is a patch."""
    if not is_patch(answer):
        return None
    diff, text = patch_diff(Passage(answer)), Passage(answer)
    files = f"{count(diff['files'], 'file')}, " if diff["files"] else ""
    summary = f"Patch: {files}+{diff['added']:,} −{diff['removed']:,}"
    return {"summary": summary, "facts": {}, "blocks": [{"kind": "diff", **diff, "raw": text.parts(120_000)}]}


def compared_arguments(left: ToolCall, right: ToolCall) -> list[dict[str, Any]]:
    """A row for each argument of two calls, with the values that differ marked."""
    one, other = (Call(call.name, _values(call)) for call in (left, right))
    return list(_compared(left, Passage(str(left)), right, one, other)["rows"])


def _values(call: ToolCall) -> dict[str, Any]:
    arguments = read_arguments(Passage(call.arguments or "{}"))
    return arguments.value if arguments else {"input": call.arguments}


def _opened(call: ToolCall | ExpectedCall, logged: Passage) -> tuple[Block, Passage]:
    """A block with only the tool's name, and the text of the arguments."""
    name, arguments = logged.cut(0, len(call.name)), logged.cut(len(call.name) + 1, len(logged.text) - 1)
    empty = dict.fromkeys(("command", "status", "note", "error", "result", "omitted", "raw"))
    return {"kind": "call", "tool": name.parts(200), "diffs": [], "columns": [], "rows": [], **empty}, arguments


def _described(call: ToolCall | ExpectedCall, logged: Passage) -> Block:
    block, text = _opened(call, logged)
    arguments = read_arguments(text) if len(text.text) <= _LARGEST_CALL else None
    if arguments is None:
        return block | _command(text, is_shell=False) if text.text.strip() else block
    members = {member.name.text: member for member in arguments.members}
    if name := _command_name(arguments.value):
        block |= _command(_command_line(members.pop(name)), is_shell=bool(_SHELL.fullmatch(plain_name(name))))
    else:
        diffs, shown = find_edits(arguments)
        members = {name: member for name, member in members.items() if name not in shown}
        block["diffs"] = diffs[:_MOST_DIFFS]
        block["omitted"] = count(len(diffs) - _MOST_DIFFS, "more edit") if len(diffs) > _MOST_DIFFS else None
    rows = [_row(member.name, [member.passage()]) for member in list(members.values())[:_MOST_ROWS]]
    if len(members) > _MOST_ROWS:
        block["omitted"] = count(len(members) - _MOST_ROWS, "more argument")
    return block | {"rows": rows}


def _command_name(arguments: dict[str, Any]) -> str | None:
    """One word beside a path is an editor's action, such as `view`. One word as `code` is an airport's or a coupon."""
    for name, value in arguments.items():
        is_word = isinstance(value, str) and re.fullmatch(r"[\w.-]*", value)
        is_text = isinstance(value, str) or (isinstance(value, list) and all(isinstance(v, str) for v in value))
        if _SHELL.fullmatch(plain_name(name)) and is_text and value and not (is_word and has_path(list(arguments))):
            return name
        if _PROGRAM.fullmatch(plain_name(name)) and isinstance(value, str) and re.search(r"[\n(=]", value):
            return name
    return None


def _command_line(command: Argument) -> Passage:
    """Of `["bash", "-lc", script]` the script; of any other list, its words or its commands joined."""
    if isinstance(command.value, str):
        return command.passage()
    words = [member.passage() for member in command.members]
    if len(words) == 3 and words[0].text.endswith("sh") and words[1].text in ("-c", "-lc"):
        return words[2]
    separator = "\n" if plain_name(command.name.text).endswith("s") else " "
    text, marks = "", []
    for word in words:
        text += separator * bool(text)
        marks += [Mark(len(text) + mark.start, len(text) + mark.end, mark.kind) for mark in word.marks]
        text += word.text
    return Passage(text, marks)


def _command(text: Passage, is_shell: bool) -> Block:
    """A command can hold an edit: a patch in a here-document, or the old and the new text as flags."""
    if len(text.text) <= _LARGEST_CALL and is_patch(text.text):
        return {"diffs": [patch_diff(text)], "command": {"parts": [], "shell": is_shell}}
    diffs = edits_in_texts(quoted_flags(text), None)[0] if len(text.text) <= _LARGEST_CALL else []
    line = text.cut(0, text.text.find(" --") if diffs else len(text.text.rstrip()))
    return {"diffs": diffs, "command": {"parts": line.parts(), "shell": is_shell}}


def _compared(call: ToolCall, logged: Passage, other: ToolCall | ExpectedCall, made: Call, wanted: Call) -> Block:
    """A list's items may be in another order on each side, so each side is searched for its own differences."""
    # A quote of the whole call would draw the eye from the values that differ, so it stays on the tool's name.
    marks = [m._replace(end=len(call.name)) if m.start == 0 and "quote" in m.kind else m for m in logged.marks]
    block, text = _opened(call, Passage(logged.text, marks))
    found = list(differences(made, wanted))
    backwards = differences(wanted, Call(made.tool, made.arguments, compared=wanted.compared))
    differing = {difference.argument for difference in found}
    sides = [
        _marked_values(text, [difference.path for difference in found]),
        _marked_values(Passage(other.arguments), [d.path for d in backwards if d.argument in differing]),
    ]
    names = {name: named for side in sides[::-1] for name, (named, _) in side.items()}
    rows = [
        _row(names[name], [side[name][1] if name in side else None for side in sides], name in differing)
        for name in sorted(sides[0] | sides[1], key=lambda name: name not in differing)[:_MOST_ROWS]
    ]
    return block | {"columns": ["Called with", "Expected"], "rows": rows}


def _marked_values(text: Passage, paths: Sequence[str]) -> dict[str, tuple[Passage, Passage]]:
    """Each argument's name and value, with the values at `paths` marked."""
    arguments = read_arguments(text)
    if arguments is None:
        marks = [*text.marks, *[Mark(0, len(text.text), "differs")] * ("input" in paths)]
        return {"input": (Passage("input"), Passage(text.text, marks))} if text.text else {}
    values = {}
    for member in arguments.members:
        marks = [Mark(place.start, place.end, "differs") for place in member.places(member.name.text, paths)]
        values[member.name.text] = member.name, member.passage(marks)
    return values


def _row(name: Passage, values: Sequence[Passage | None], differs: bool = False) -> dict[str, Any]:
    return {"name": name.parts(200), "values": [value and value.parts() for value in values], "differs": differs}


def _exit_status(result: Step) -> int | None:
    """None where the log does not give it: a command with no error is not said to have exited with 0."""
    found = _EXIT_IN_ERROR.search((result.error or "")[:_ENDS]) or _EXIT_IN_OUTPUT.search(result.text[:_ENDS])
    found = found or _EXIT_IN_OUTPUT.search(result.text, max(0, len(result.text) - _ENDS))
    code = int(next(filter(None, found.groups()))) if found else None
    return None if code == 0 and result.error else code
