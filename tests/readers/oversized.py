"""Inputs that come to a given number of megabytes, though most take little time to write and little room on disk.

Each function writes into the current folder, and returns the arguments for `misstep show` and the name that the
refusal must give.
"""

import gzip
import json
import sqlite3
import tarfile
import zipfile
from contextlib import closing
from functools import partial
from pathlib import Path

import zstandard

from tests.readers.logs import STEPS, run_json, zipped

MB = 1_000_000
LONG_RUN = run_json(notes="n" * MB)


def sparse(name, megabytes, start=b""):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    with Path(name).open("wb") as file:
        file.write(start)
        file.truncate(int(megabytes * MB))
    return name


def gzipped(name, megabytes, start, megabyte):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(gzip.compress(start) + gzip.compress(megabyte) * megabytes)
    return name


def alone(name):
    return [name], name


def beside_a_log(option, name):
    Path("run.json").write_bytes(run_json())
    return ["run.json", option, name], name


def plain_log(megabytes):
    return alone(sparse("big.json", megabytes, b"["))


def compressed_list(megabytes):
    return alone(gzipped("runs.json.gz", megabytes, b"[", LONG_RUN + b","))


def compressed_text(megabytes):
    Path("console.log.zst").write_bytes(zstandard.compress(b"Planner: Count.\n" * (MB // 16)) * megabytes)
    return alone("console.log.zst")


def zip_archive(megabytes):
    with zipfile.ZipFile("runs.zip", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for number in range(megabytes):
            archive.writestr(f"{number}.json", LONG_RUN)
    return alone("runs.zip")


def tar_archive(megabytes):
    entry = tarfile.TarInfo("runs.jsonl")
    entry.size = megabytes * len(LONG_RUN + b"\n")
    return alone(gzipped("runs.tar.gz", megabytes, entry.tobuf(), LONG_RUN + b"\n"))


def repeated_in_parquet(name, megabytes, **row):
    """Parquet saves a repeated text once, so its own figures do not show the size."""
    import pyarrow
    from pyarrow.parquet import write_table

    rows = megabytes * 4
    text = pyarrow.DictionaryArray.from_arrays([0] * rows, ["n" * (MB // 4)])
    columns = {key: [cell] * rows for key, cell in row.items()} | {"notes": text}
    write_table(pyarrow.table(columns), name, store_schema=False)
    return name


def parquet_log(megabytes):
    return alone(repeated_in_parquet("runs.parquet", megabytes, task="Count", steps=STEPS))


def otlp_file(megabytes):
    from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

    spans = [{"trace_id": b"t" * 16, "span_id": n.to_bytes(8), "name": "n" * 1000} for n in range(1, 1001)]
    batch = zstandard.compress(TracesData(resource_spans=[{"scope_spans": [{"spans": spans}]}]).SerializeToString())
    Path("traces.binpb").write_bytes((len(batch).to_bytes(4) + batch) * megabytes)
    return alone("traces.binpb")


def csv_table(option, megabytes):
    return beside_a_log(option, sparse("table.csv", megabytes, b"run,passed,step\n"))


def compressed_table(option, megabytes):
    return beside_a_log(option, gzipped("table.csv.gz", megabytes, b"run,passed,step\n", b"run,yes,1\n" * (MB // 10)))


def parquet_table(megabytes):
    return beside_a_log("--outcomes", repeated_in_parquet("table.parquet", megabytes, run="run", passed=True))


def junit_report(megabytes):
    cases = b'<testcase name="a"/>' * (MB // 20)
    return beside_a_log("--outcomes", gzipped("junit.xml.gz", megabytes, b"<testsuite>", cases))


def workbook(megabytes):
    """Excel saves a repeated text once, and each cell as its number."""
    main, links = (f"http://schemas.openxmlformats.org/{name}" for name in ("spreadsheetml", "officeDocument"))
    space, kind = f'xmlns="{main}/2006/main"', "application/vnd.openxmlformats-officedocument.spreadsheetml"
    row = "<row>" + '<c t="s"><v>0</v></c>' * 10 + "</row>"
    files = {
        "[Content_Types].xml": f'<Types><Override PartName="/xl/workbook.xml" ContentType="{kind}.sheet.main+xml"/>'
        f'<Override PartName="/xl/texts.xml" ContentType="{kind}.sharedStrings+xml"/></Types>',
        "xl/workbook.xml": f'<workbook {space} xmlns:r="{links}/2006/relationships">'
        '<sheets><sheet name="A" sheetId="1" r:id="a"/></sheets></workbook>',
        "xl/_rels/workbook.xml.rels": '<Relationships><Relationship Id="a" Target="a.xml" '
        f'Type="{links}/2006/relationships/worksheet"/></Relationships>',
        "xl/texts.xml": f"<sst {space}><si><t>{'n' * (MB // 40)}</t></si></sst>",
        "xl/a.xml": f"<worksheet {space}><sheetData>{row * 4 * megabytes}</sheetData></worksheet>",
    }
    Path("table.xlsx").write_bytes(zipped(files))
    return beside_a_log("--outcomes", "table.xlsx")


def subagents(megabytes):
    """Each is within the limit."""
    call = {"type": "tool_use", "id": "c", "name": "Task", "input": {"prompt": "Count."}}
    messages = [{"role": "user", "content": "Count the storks."}, {"role": "assistant", "content": [call]}]
    lines = [{"parentUuid": None, "sessionId": "s", "type": one["role"], "message": one} for one in messages]
    Path("s.jsonl").write_text("\n".join(map(json.dumps, lines)))
    for number in range(3):
        sparse(f"s/subagents/agent-{number}.jsonl", megabytes / 3, b"{")
    return alone("s.jsonl")


def harbor_trial(megabytes):
    """The trial is read, with a warning."""
    result = {"trial_name": "a__1", "task_name": "a", "agent_info": {"name": "a"}, "verifier_result": {"rewards": {}}}
    name = sparse("a__1/agent/trajectory.json", megabytes, b"{")
    Path("a__1/result.json").write_text(json.dumps(result))
    return ["a__1"], name


def opencode_files(megabytes):
    session = Path("storage/session/project/ses_a.json")
    session.parent.mkdir(parents=True)
    info = {"id": "ses_a", "projectID": "project", "version": "1.0", "title": "Count", "time": {"created": 1}}
    session.write_text(json.dumps(info))
    for number in range(3):
        sparse(f"storage/message/ses_a/msg_{number}.json", megabytes / 3, b"{")
    return ["storage"], str(session)


def opencode_database(megabytes):
    with closing(sqlite3.connect("opencode.db")) as database, database:
        database.execute("CREATE TABLE session AS SELECT 'a' AS id")
        database.execute("CREATE TABLE session_message (id, session_id, type, data)")
        rows = ((number, json.dumps({"text": "n" * MB})) for number in range(megabytes))
        database.executemany("INSERT INTO session_message VALUES (?, 'a', 'user', ?)", rows)
    return alone("opencode.db")


OVERSIZED = {
    "A log": plain_log,
    "A list of runs in gzip": compressed_list,
    "Console text in zstd": compressed_text,
    "A zip archive": zip_archive,
    "A tar archive in gzip": tar_archive,
    "Runs in Parquet": parquet_log,
    "Binary OTLP in zstd": otlp_file,
    "Outcomes in CSV": partial(csv_table, "--outcomes"),
    "Outcomes in gzip": partial(compressed_table, "--outcomes"),
    "Outcomes in Parquet": parquet_table,
    "Outcomes in Excel": workbook,
    "A JUnit report in gzip": junit_report,
    "Labels in CSV": partial(csv_table, "--labels"),
    "Labels in gzip": partial(compressed_table, "--labels"),
    "A session's subagents": subagents,
    "A Harbor trial's transcript": harbor_trial,
    "OpenCode's files": opencode_files,
    "A session in OpenCode's database": opencode_database,
}
