"""The manual, parsed."""

import re
import textwrap
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import yaml
from markdown_it import MarkdownIt

from tests.support import ROOT

MANUAL = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
PAGES = [*MANUAL, "benchmarks/README.md", "sample_logs/README.md", "attribution/learning/weights/README.md"]
LANGUAGES = {"sh", "python", "yaml", "json", "toml", "csv", "text"}


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    text: str
    skipped: bool
    """It follows `<!-- not run: why -->`."""
    output: str = ""
    """The `text` block that comes straight after it."""

    @property
    def scripts(self):
        """The shell scripts in it. Those of a workflow are its steps that call Misstep."""
        if self.language == "yaml":
            steps = [step for job in yaml.safe_load(self.text).get("jobs", {}).values() for step in job["steps"]]
            return [step["run"] for step in steps if "misstep " in step.get("run", "")]
        return [self.text] if self.language == "sh" else []

    @property
    def recorded(self):
        """Whether the lines under each of its comments saved a log in tests/fixtures/logs, in their framework."""
        parts = re.split(r"^# .*\n", self.text, flags=re.MULTILINE)
        return {_without_blank_lines(part) for part in parts if part} <= recording_lines()


@cache
def _tokens(page):
    return MarkdownIt("commonmark").enable("table").parse((ROOT / page).read_text("utf-8"))


def _inline(page):
    return [child for token in _tokens(page) if token.type == "inline" for child in token.children]


def blocks(page):
    tokens = _tokens(page)
    return [
        Block(
            f"{page}:{token.map[0] + 1}",
            token.info,
            token.content,
            bool(re.fullmatch(r"<!-- not run: \S.* -->\s*", before.content)),
            after.content if after and after.info == "text" else "",
        )
        for before, token, after in zip(tokens, tokens[1:], [*tokens[2:], None], strict=False)
        if token.type in ("fence", "code_block")
    ]


def spans(page):
    """The code within its sentences and tables."""
    return [token.content for token in _inline(page) if token.type == "code_inline"]


def code(page):
    """Every span, and every line of a block."""
    return [*spans(page), *(line for block in blocks(page) for line in block.text.replace("\\\n", " ").splitlines())]


def links(page):
    return [
        token.attrs.get("href") or token.attrs["src"] for token in _inline(page) if token.type in ("link_open", "image")
    ]


def anchors(page):
    """As GitHub makes them from the headings."""
    tokens, found = _tokens(page), []
    for opening, heading in pairwise(tokens):
        if opening.type == "heading_open":
            words = "".join(child.content for child in heading.children)
            found.append(re.sub(r"[^\w -]", "", words.lower()).replace(" ", "-"))
    return {f"{name}-{earlier}" if (earlier := found[:at].count(name)) else name for at, name in enumerate(found)}


@cache
def recording_lines():
    """The marked parts of the scripts that tests/fixtures/record.py runs."""
    scripts = "".join(script.read_text("utf-8") for script in ROOT.glob("tests/fixtures/teams/*_team.py"))
    marked = re.findall(r"# docs: start\n(.*?) *# docs: end", scripts, re.DOTALL)
    return {_without_blank_lines(re.sub(r"  # noqa.*", "", lines)) for lines in marked}


def _without_blank_lines(lines):
    """The formatter sets blank lines differently inside a function."""
    return re.sub(r"\n+", "\n", textwrap.dedent(lines)).strip()
