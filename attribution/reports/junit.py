"""JUnit XML: a test for each run, which fails if a step is blamed."""

import re
from collections import Counter
from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from attribution.core import one_line, printable
from attribution.reports.contents import Chapter, Report, Statement


def junit(report: Report) -> Iterator[str]:
    tests = [_test(chapter) for chapter in report.chapters()]
    results = Counter(child.tag for test in tests for child in test)
    totals = {
        "tests": len(tests),
        "failures": results["failure"],
        "errors": results["error"],
        "skipped": results["skipped"],
    }
    attributes = {"name": "misstep"} | {name: str(number) for name, number in totals.items()}
    root = Element("testsuites", attributes)
    SubElement(root, "testsuite", attributes).extend(tests)
    indent(root)
    yield f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n'


def _test(chapter: Chapter) -> Element:
    run, lead = chapter.run, chapter.lead
    seconds = sum(verdict.usage.seconds for verdict in chapter.verdicts.values())
    names = {"name": f"{chapter.name} [{chapter.id}]", "classname": run.system, "file": run.source}
    test = Element("testcase", {key: _legal(value) for key, value in names.items()}, time=f"{seconds:.3f}")
    if chapter.passed:
        return test
    broke = lead and lead.verdict and lead.verdict.status == "error"
    message = chapter.outcome + (f": {one_line(lead.reason, 300)}" if lead and lead.reason else "")
    result = SubElement(test, "failure" if chapter.blame else "error" if broke else "skipped", message=_legal(message))
    if chapter.blame:
        result.set("type", _legal(chapter.blame.name))
    result.text = _legal("\n\n".join([f"Task: {one_line(run.task, 500)}", *map(_told, chapter.statements)]))
    return test


def _told(statement: Statement) -> str:
    aside = f" ({statement.aside})" if statement.aside else ""
    lines = [f"{statement.name}: {statement.title}{aside}", statement.reason]
    quotes = statement.verdict.quotes if statement.verdict else ()
    return "\n".join(filter(None, [*lines, *(f"step {q.step}: “{one_line(q.text, 300)}”" for q in quotes)]))


def _legal(text: str) -> str:
    """XML has no way to hold control characters, or these two."""
    return re.sub("[\ufffe\uffff]", "\ufffd", printable(text))
