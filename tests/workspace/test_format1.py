"""A workspace that the first release wrote opens whole. Never make `format1/workspace.db` again."""

import os
import shutil
from pathlib import Path

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, create_engine, func, insert, select

from attribution.workspace import RunQuery, Workspace
from attribution.workspace.tables import answers
from tests.support import ROOT, misstep, records
from tests.workspace.builders import correct

TRIP, REREAD, REPLACED, REMOVED = "a13ddbb70adb2030", "97bff33104ea4da8", "ff97010275a7e8cd", "b9019ea609e16957"


@pytest.fixture
def workspace(database, home):
    home.mkdir()
    file = shutil.copy(Path(__file__).with_name("format1") / "workspace.db", home)
    if database == "postgresql":
        copy_as_format_1(file, os.environ["MISSTEP_DATABASE_URL"])
    return Workspace()


def copy_as_format_1(file, url):
    config, tables = Config(), MetaData()
    config.set_main_option("script_location", str(ROOT / "attribution/workspace/migrations"))
    source, target = create_engine(f"sqlite:///{file}"), create_engine(url.replace("://", "+psycopg://", 1))
    with source.connect() as old, target.begin() as new:
        config.attributes["connection"] = new
        command.upgrade(config, "0001")
        tables.reflect(new, only=lambda name, _: name not in ("alembic_version", "changes"))
        for table in tables.sorted_tables:
            if rows := [dict(row) for row in old.execute(select(table)).mappings()]:
                new.execute(insert(table), rows)
        for name in ("corrections", "words"):
            new.exec_driver_sql(f"SELECT setval('{name}_id_seq', max(id)) FROM {name}")


def test_runs_and_verdicts_are_as_they_were(workspace):
    run = workspace.run(TRIP)
    assert (run.id, len(run.steps), run.label.summary) == (TRIP, 18, "HotelAgent, step 10")
    assert (run.symptom, workspace.evidence(run).signals != []) == ("The total is too low.", True)
    blade, heuristic = workspace.verdicts(TRIP).values()
    assert (blade.variant, blade.step, len(blade.graph.edges), heuristic.step) == (
        "blade · openai/scripted",
        10,
        17,
        10,
    )
    with workspace.database.read() as connection:
        assert connection.scalar(select(func.count()).select_from(answers)) == 103


def test_corrections_links_and_removals_are_as_they_were(workspace):
    assert [correction.call for correction in workspace.corrections(TRIP)] == ["blame", "unsure", "undo"]
    current = workspace.correction(TRIP)
    assert (current.step, current.other_steps, current.mode, current.reason) == (2, (3,), "FM-3.2", "Too early.")
    assert (workspace.resolve_id(REPLACED)[0], workspace.correction(REREAD).step) == (REREAD, 2)
    assert (workspace.ids(RunQuery()), workspace.correction(REMOVED).call) == ([TRIP, REREAD], "not_agent")


def test_it_can_be_searched_counted_exported_and_written_to(workspace):
    assert workspace.ids(RunQuery(words="hotel")) == [TRIP]
    assert workspace.statistics(RunQuery()).patterns().total == 2
    correct(workspace, workspace.run(TRIP), 10)
    assert [run["label"]["step"] for run in records(misstep("export"))] == [10, 2]
