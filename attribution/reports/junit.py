"""A report as JUnit XML, for the test viewer of a CI service."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from attribution.core import one_line, printable
from attribution.figures.blame_markers import Statement
from attribution.figures.run_facts import grader_failure, pass_rate_summary, usage_summary
from attribution.reports.report import Report, RunSection


def junit(report: Report) -> Iterator[str]:
    """A test for each run, which fails only if its outcome or a person says so."""
    tests = [_test_case(section) for section in report.sections()]
    results = Counter(child.tag for test in tests for child in test)
    totals = {"failures": results["failure"], "errors": results["error"], "skipped": results["skipped"]}
    attributes = {"name": "misstep", "tests": str(len(tests))} | {name: str(total) for name, total in totals.items()}
    root = Element("testsuites", attributes)
    suite = SubElement(root, "testsuite", attributes)
    _add_properties(suite, {"Pass rate": pass_rate_summary(report.totals), "Totals": usage_summary(report.totals)})
    suite.extend(tests)
    indent(root)
    yield f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, "unicode")}\n'


def _test_case(section: RunSection) -> Element:
    """Its time is the run's, or where the log does not tell, that of its verdicts."""
    run = section.run
    seconds = (run.usage and run.usage.seconds) or sum(verdict.usage.seconds for verdict in section.verdicts.values())
    names = {"name": f"{section.name} [{section.id}]", "classname": run.system, "file": _relative_source(section)}
    test = Element("testcase", {key: _xml_safe(value) for key, value in names.items()}, time=f"{seconds:.3f}")
    if not section.succeeded:
        tag, message = _result(section)
        result = SubElement(test, tag, message=_xml_safe(message))
        if section.blame and tag == "failure":
            result.set("type", _xml_safe(section.blame.name))
        facts = [f"{title}: {fact}" for title, fact in {"Task": one_line(run.task, 500), **section.facts}.items()]
        checks = ["Failed checks:", *(f"- {line}" for line in section.failed_checks)] if section.failed_checks else []
        result.text = _xml_safe("\n\n".join(["\n".join([*facts, *checks]), *map(_plain, section.statements)]))
    _add_properties(test, section.facts)
    return test


def _result(section: RunSection) -> tuple[str, str]:
    """The element and the message for a run that has not passed."""
    leading = section.leading
    if grader_failure(section.run):
        return "skipped", f"The outcome is {section.facts['Outcome']}"
    message = section.conclusion + (f": {one_line(leading.reason, 300)}" if leading and leading.reason else "")
    if section.blame and section.run.outcome == "unknown" and section.blame.kind == "verdict":
        return "skipped", f"The outcome is unknown. {message}"
    if section.blame:
        return "failure", message
    if leading and leading.verdict and leading.verdict.status == "error":
        return "error", message
    is_cleared = section.correction is not None and section.correction.step is None
    return "failure" if section.run.outcome == "failed" and not is_cleared else "skipped", message


def _relative_source(section: RunSection) -> str:
    """An absolute path means nothing on another machine. Test viewers start from the working directory."""
    source, here = Path(section.run.source), Path.cwd()
    if not source.is_absolute():
        return section.run.source
    return source.relative_to(here).as_posix() if source.is_relative_to(here) else section.name


def _add_properties(parent: Element, facts: dict[str, str]) -> None:
    if known := {title: fact for title, fact in facts.items() if fact}:
        properties = SubElement(parent, "properties")
        for title, fact in known.items():
            SubElement(properties, "property", name=title.lower().replace(" ", "_"), value=_xml_safe(fact))


def _plain(statement: Statement) -> str:
    aside = f" ({statement.aside})" if statement.aside else ""
    lines = [f"{statement.name}: {statement.title}{aside}", statement.reason]
    quotes = statement.verdict.quotes if statement.verdict else ()
    return "\n".join(filter(None, [*lines, *(f"step {q.step}: “{one_line(q.text, 300)}”" for q in quotes)]))


def _xml_safe(text: str) -> str:
    """XML cannot hold control characters, U+FFFE or U+FFFF."""
    return re.sub("[\ufffe\uffff]", "\ufffd", printable(text))
