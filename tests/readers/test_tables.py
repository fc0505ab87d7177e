import csv
import io
import json

import pytest

from attribution.core import UsageError
from tests.readers.logs import RUN, SAID, STEPS, one_run, opened, parquet, read, refusal, said, write_files

ROWS = [
    {"step": n, "agent": step["speaker"], "text": step["message"], "task": RUN["task"]} for n, step in enumerate(STEPS)
]
ID = one_run(json.dumps(RUN)).id


def as_csv(rows, delimiter=",", header=None):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter, lineterminator="\n").writerows(
        [header or list(rows[0]), *map(dict.values, rows)]
    )
    return out.getvalue()


@pytest.mark.parametrize(
    "data",
    [
        as_csv(ROWS),
        as_csv(ROWS, ";").replace("\n", "\r\n").encode("cp1252"),
        as_csv(ROWS, "\t").encode("utf-16"),
        "sep=;\nStork runs, May;;;\n\n" + as_csv(ROWS, ";") + ";;;\n",
        "Exported by,Ada\n" + as_csv(ROWS),
        as_csv(ROWS, header=["Step No", " Agent Name ", "MESSAGE_TEXT", "Question"]),
        as_csv(ROWS[::-1]),
        as_csv(ROWS[:1]) + as_csv(ROWS[1:]),
        f"```csv\n{as_csv(ROWS)}# the end\n```\n",
        parquet(ROWS),
    ],
    ids=["csv", "excel", "tsv", "title", "two-cell title", "headings", "unsorted", "joined", "fenced", "parquet"],
)
def test_a_row_per_step_gives_the_run_that_json_would(data):
    run = one_run(data, "wrong.json")
    assert (run.id, run.warnings) == (ID, ())


def test_rows_are_grouped_by_run_and_where_numbers_start_again():
    interleaved = [{"Run ID": name} | row | {"task": name} for row in ROWS for name in "ab"]
    assert [(run.task, said(run)) for run in read(as_csv(interleaved))] == [("a", SAID), ("b", SAID)]
    assert [said(run) for run in read(as_csv(ROWS * 2))] == [SAID, SAID]


@pytest.mark.parametrize("write", [as_csv, parquet])
@pytest.mark.parametrize("length", [511, 512, 513, 514, 1200])
def test_a_long_table_is_read_to_its_end(write, length):
    run = one_run(write([{"agent": "AB"[n % 2], "text": f"Line {n}"} for n in range(length)]))
    assert (len(run.steps), run.warnings) == (length, ())


def test_an_id_that_never_repeats_is_not_a_run_id():
    assert one_run(as_csv([{"id": f"m{row['step']}"} | row for row in ROWS])).id == ID


def test_calls_results_errors_times_and_labels_reach_the_run():
    run = one_run(
        "time,agent,to,text,tool,tool_args,result,error,mistake_agent,mistake_step\n"
        '2025-01-31 14:06:00,Counter,Planner,Looking,count,"{""bird"": 1}",No such bird,true,Counter,1\n'
        "2025-01-31 14:05:00,Planner,Counter,Count them,,,,,Counter,1\n"
    )
    step = run.steps[1]
    assert (step.agent, step.recipient, step.timestamp.minute) == ("Counter", "Planner", 6)
    assert (str(step.tool_calls[0]), step.error) == ('count({"bird": 1})', "No such bird")
    assert (run.label.agent, run.label.step, run.warnings) == ("Counter", 1, ())


def test_a_table_of_model_calls_finds_tool_results_in_the_next_input():
    call = {"id": "1", "function": {"name": "count", "arguments": "{}"}}
    asked = [{"role": "system", "content": "You count."}, {"role": "user", "content": "Go"}]
    rows = [
        {"Name": "A", "model_input": json.dumps(asked), "response": json.dumps({"content": "", "tool_calls": [call]})},
        {"Name": "A", "model_input": json.dumps([*asked, {"role": "tool", "content": "7"}]), "response": "Seven"},
    ]
    run = one_run(as_csv(rows))
    assert [step.content for step in run.steps] == ["7\ncount({})", "Seven"]
    assert run.trajectory.descriptions == {"A": "You count."}


@pytest.mark.parametrize("write", [as_csv, parquet, json.dumps])
def test_columns_can_be_mapped_by_name(write):
    data = write([{"Wer": row["agent"], "Was": row["text"], "Wozu": row["task"]} for row in ROWS])
    assert "'Wer', 'Was' and 'Wozu'" in refusal(data)
    assert one_run(data, columns={"agent": "wer", "text": "Was", "task": "Wozu"}).id == ID


def test_a_wrong_mapping_says_what_there_is_to_pick_from():
    assert "no column called 'who'. Its columns are 'step', 'agent'" in refusal(as_csv(ROWS), columns={"agent": "who"})
    with pytest.raises(UsageError, match="Pick from: agent, text"):
        read(as_csv(ROWS), columns={"colour": "agent"})


def test_a_mapping_leaves_the_other_tables_of_a_folder_alone(tmp_path):
    files = {"a.csv": as_csv(ROWS), "b.csv": "Wer,Was\nA,x\nB,y\n", "c.csv": "item,price\ntea,3\n"}
    _, result = opened(write_files(tmp_path, files), columns={"agent": "Wer", "text": "Was"})
    assert result.summary == "2 runs read, 1 other file skipped."


def test_a_row_per_run_keeps_text_exactly_even_if_it_looks_like_json():
    runs = [RUN | {"task": task, "label": {"agent": "Counter", "step": 1}} for task in ('{"a":1}', "two\r\nlines")]
    cells = [{key: item if key == "task" else json.dumps(item) for key, item in run.items()} for run in runs]
    reprs = [{key: item if key == "task" else repr(item) for key, item in run.items()} for run in runs]
    for data in (as_csv(cells), as_csv(reprs), parquet(runs), parquet(cells)):
        assert [(run.task, said(run), run.label.step) for run in read(data)] == [(run["task"], SAID, 1) for run in runs]


def test_the_keys_that_parquet_pads_objects_with_are_not_shown():
    calls = [{"name": "count", "args": {"bird": "stork"}}, {"name": "stop", "args": {"why": "done"}}]
    run = RUN | {
        "steps": [*STEPS, {"speaker": "Counter", "tool_calls": calls}, {"speaker": "Planner", "message": None}]
    }
    assert one_run(parquet([run])).trajectory == one_run(json.dumps(run)).trajectory


def test_a_table_of_one_column_of_runs_is_a_table():
    assert said(one_run(as_csv([{"messages": json.dumps(STEPS)}]))) == SAID


def test_the_column_of_steps_can_be_named():
    data = as_csv([{"Wozu": RUN["task"], "Verlauf": json.dumps(STEPS)}])
    assert one_run(data, columns={"steps": "Verlauf", "task": "Wozu"}).id == ID
    assert one_run(data.replace("Verlauf", "history"), columns={"task": "Wozu"}).id == ID


@pytest.mark.parametrize("cut", ["There are", "1,Coun"])
def test_a_cut_off_table_keeps_its_whole_rows(cut):
    text = as_csv(ROWS)
    run = one_run(text[: text.index(cut) + len(cut)])
    assert said(run) == SAID[:1]
    assert "cut off" in run.warnings[0]


def test_a_spreadsheets_totals_are_left_out_and_its_day_numbers_are_dates():
    run = one_run("time,agent,text,tokens\n45688.5,A,one,3\n45688.75,B,two,4\nTotal,,,7\n")
    assert [step.timestamp.isoformat() for step in run.steps] == ["2025-01-31T12:00:00", "2025-01-31T18:00:00"]
    assert run.warnings == ("Left out: 1 row with neither a speaker nor a message.",)


def test_commas_that_nobody_quoted_stay_in_the_text():
    run = one_run("agent,text\nA,one, two\nB,three\n")
    assert said(run) == [("A", "one, two"), ("B", "three")]
    assert "too many cells" in run.warnings[0]


def test_damaged_and_oversized_parquet_is_refused(monkeypatch):
    assert "damaged or cut-off Parquet" in refusal(parquet(ROWS)[:-20])
    monkeypatch.setenv("MISSTEP_MAX_FILE_MB", "1")
    assert "1 MB once unpacked" in refusal(parquet([{"agent": "A", "text": "x" * 10_000}] * 300))
