"""Every kind of input is held to the size limit. `benchmarks/limits.py` measures the same refusals."""

import pytest

from attribution.core import load_settings
from attribution.readers.traces.otlp_binary import read_otlp
from tests.readers.logs import refusal
from tests.readers.oversized import OVERSIZED, otlp_file
from tests.support import misstep


@pytest.mark.parametrize("kind", OVERSIZED)
def test_input_past_the_size_limit_is_refused_with_its_name_and_the_setting(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments, name = OVERSIZED[kind](3)
    done = misstep("show", *arguments, env={"MISSTEP_MAX_FILE_MB": "2"})
    printed = " ".join((done.stdout + done.stderr).split())
    assert name in printed
    assert "larger than the limit of 2 MB" in printed
    assert "MISSTEP_MAX_FILE_MB" in printed


def test_a_batch_that_cannot_be_unpacked_is_left_out_and_not_taken_for_too_large(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data, damaged = (tmp_path / otlp_file(1)[1]).read_bytes(), b"\x28\xb5\x2f\xfd" + b"\xff" * 20
    warnings = []
    assert len(read_otlp(data + len(damaged).to_bytes(4) + damaged, "log", load_settings(), warnings)) == 1
    assert "batch 2 of the file is damaged" in warnings[0]


def test_only_a_small_table_is_read_again_to_tell_that_it_holds_outcomes():
    header, row = "run,passed\n", f"{'a' * 1000},yes\n"
    assert "holds outcomes" in refusal(header + row * 10, "table.csv")
    assert "is a table with the columns 'run'" in refusal(header + row * 3000, "table.csv")
