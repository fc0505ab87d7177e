"""All that the manual names exists, and all that Misstep offers is in the manual."""

import json
import re
import tomllib
from importlib.util import find_spec
from urllib.parse import unquote, urlsplit

import pytest
import yaml

import attribution
from attribution.core import Settings, Verdict
from attribution.judges.models import litellm
from attribution.methods import METHODS
from attribution.readers import FORMAT_NAMES
from docs import reference
from tests.docs.pages import MANUAL, PAGES, anchors, blocks, code, links
from tests.support import ROOT
from tests.surface import flags_by_command

FLAGS = flags_by_command()
FLAG = r"(?<![\w-])--?[a-z][\w-]*"
QUOTED = r"'[^']*'|\"[^\"]*\""


def unknown_in(line):
    """The names in a line of code that Misstep does not have."""
    for call in re.findall(r"(?:^|[\s|(])misstep((?: [^|#>&]*)?)(?![\w./-])", re.sub(QUOTED, "TEXT", line)):
        first = call.split()[0] if call.split() else ""
        if first not in FLAGS and re.fullmatch(r"[a-z]+", first):
            yield first
        known = FLAGS.get(first) or FLAGS["ui"] | FLAGS[""]
        yield from (flag for flag in re.findall(FLAG, call) if flag not in known)
    if line.startswith("-"):
        yield from (flag for flag in re.findall(FLAG, line) if not any(flag in known for known in FLAGS.values()))
    if line.startswith("-") or "misstep " in line:
        methods = re.findall(r"(?:^| )-m ([a-z-]+)", line.rpartition("misstep ")[2])
        yield from (name for name in methods if name not in METHODS and name != "longest")
    settings = [*re.findall(r"\bMISSTEP_([A-Z_]+)", line), *re.findall(r"-o ([a-z_]+)=", line)]
    yield from (name for name in settings if name.lower() not in Settings.model_fields and name != "NAME")
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
    for named in re.findall(r"pip install .*\[(.*?)\]", line):
        yield from (extra for extra in named.split(",") if extra not in extras)
    targets = re.findall(r"^(\w+):", (ROOT / "Makefile").read_text("utf-8"), re.MULTILINE)
    yield from (target for target in re.findall(r"^make (\w+)", line) if target not in targets)
    yield from (module for module in re.findall(r"python -m ([a-z_.]+)(?![\w.])", line) if not find_spec(module))
    paths = re.findall(r"(?<![\w/])(?:attribution|dashboard|tests|benchmarks|docs|examples|\.ci)/[\w./-]*", line)
    yield from (path for path in paths if "NAME" not in path and not (ROOT / path).exists())


@pytest.mark.parametrize("page", MANUAL)
def test_the_commands_flags_settings_extras_and_files_that_a_page_names_exist(page):
    assert [(name, line) for line in code(page) for name in unknown_in(line)] == []


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("misstep blame run.json", "blame"),
        ("misstep show run.json --model gpt-4o  # a flag of another command", "--model"),
        ("misstep attribute run.json -m guess", "guess"),
        ("--max-price 2", "--max-price"),
        ("-o max_price=2", "max_price"),
        ("export MISSTEP_MAX_PRICE=2", "MAX_PRICE"),
        ('pip install ".[train,mysql]"', "mysql"),
        ("make serve", "serve"),
        ("python -m benchmarks.gone", "benchmarks.gone"),
        ("pytest tests/gone.py", "tests/gone.py"),
    ],
)
def test_a_name_that_does_not_exist_is_noticed(line, name):
    assert list(unknown_in(line)) == [name]


@pytest.mark.parametrize("page", PAGES)
def test_links_and_anchors_resolve(page):
    for link in map(urlsplit, links(page)):
        if not link.scheme:
            target = ((ROOT / page).parent / unquote(link.path)).resolve() if link.path else ROOT / page
            assert target.exists(), link.geturl()
            assert not link.fragment or link.fragment in anchors(target), link.geturl()


def test_the_pages_that_messages_and_comments_name_exist():
    sources = [
        source for folder in ("attribution", "dashboard", "benchmarks") for source in ROOT.glob(f"{folder}/**/*.py")
    ]
    named = {page for source in sources for page in re.findall(r"docs/\w+\.md", source.read_text("utf-8"))}
    assert named
    assert named <= set(MANUAL)


def test_the_readme_links_every_page_and_every_picture_is_shown():
    assert set(MANUAL[1:]) - set(links("README.md")) == set()
    shown = {link.rpartition("/")[2] for page in MANUAL for link in links(page)}
    assert {picture.name for picture in ROOT.glob("docs/images/*")} - shown == set()


def test_data_blocks_parse():
    parsers = {"json": json.loads, "toml": tomllib.loads, "yaml": yaml.safe_load}
    for block in (block for page in PAGES for block in blocks(page) if block.language in parsers):
        assert parsers[block.language](block.text), block.place


def test_no_example_names_a_model_that_litellm_lists_as_deprecated():
    named = {word for page in MANUAL for line in code(page) for word in re.findall(r"[\w./-]+", line)}
    listed = {name: litellm().model_cost[name] for name in named & litellm().model_cost.keys()}
    assert listed
    assert [name for name, info in listed.items() if info.get("deprecation_date")] == []


def test_the_manual_is_short():
    assert len(MANUAL) <= 10
    assert sum(len((ROOT / page).read_text("utf-8").split()) for page in MANUAL) <= 15_000


def test_the_reference_is_up_to_date():
    assert reference.PAGE.read_text("utf-8") == reference.page(), "Run `python -m docs.reference`."


def test_the_reference_has_every_command_flag_setting_method_format_and_python_name():
    written = "\n".join(code("docs/reference.md"))
    assert [name for name in FLAGS if f"misstep {name}" not in written] == []
    names = {*Settings.model_fields, *Verdict.model_fields, *METHODS, *FORMAT_NAMES, *attribution.__all__}
    assert names.union(*FLAGS.values()) - set(re.findall(r"[\w-]+", written)) == {"-h"}


def test_the_examples_for_users_use_no_private_name():
    examples = [block.text for page in MANUAL if page != "docs/architecture.md" for block in blocks(page)]
    examples += [example.read_text("utf-8") for example in ROOT.glob("examples/*.py")]
    imports = re.findall(r"^(?:from|import) ((?:attribution|dashboard)\S*)(?: import (.*))?", "".join(examples), re.M)
    assert {module for module, _ in imports} == {"attribution"}
    assert {name for _, names in imports for name in names.split(", ")} <= set(attribution.__all__)
