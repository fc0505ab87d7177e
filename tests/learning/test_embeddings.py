import shutil
import subprocess
import sys

import numpy as np
import pytest

from attribution.core import MisstepError, Span, Step, ToolCall
from attribution.learning.embeddings import DEFAULT, embed, full_name, open_embedder, text_of
from tests.support import SAMPLES, misstep, records


@pytest.mark.slow
def test_similar_texts_get_similar_vectors_and_a_blank_one_zeros():
    texts = ["The refund was declined.", "The payment was not given back.", "Boil the pasta.", " \n"]
    refund, payment, pasta, blank = embed(texts, DEFAULT, None)
    assert refund @ payment > 0.4 > 0.2 > refund @ pasta
    assert np.linalg.norm(refund) == pytest.approx(1, abs=0.01)
    assert not blank.any()


@pytest.mark.slow
def test_a_vector_does_not_depend_on_the_texts_beside_it():
    embedder = open_embedder(DEFAULT)
    assert np.array_equal(embedder(["A short one.", "A much longer one. " * 30])[0], embedder(["A short one."])[0])


@pytest.mark.slow
def test_the_end_of_a_long_text_counts():
    yes, no = embed(
        ["We looked into it. " * 900 + end for end in ("The refund went out.", "Boil pasta.")], DEFAULT, None
    )
    assert yes @ no < 0.95


def test_noise_is_left_out_and_tool_calls_are_kept():
    noise = Span(start=6, end=11, kind="noise", label="trace")
    step = Step(index=0, agent="A", text="Start.NOISE", spans=[noise], tool_calls=[ToolCall(name="go", arguments="1")])
    assert text_of(step) == "Start.\ngo(1)"


def test_a_text_is_embedded_once_even_across_processes(hosted, home):
    vectors = embed(["one two", "three", "one  two"], hosted.name, home)
    assert hosted.texts == ["one two", "three"]
    assert np.array_equal(vectors[0], vectors[2])
    assert [np.count_nonzero(vector) for vector in vectors] == [2, 1, 2]
    code = f"from attribution.learning.embeddings import *; embed(['three'], {hosted.name!r}, Path({str(home)!r}))"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert len(hosted.texts) == 2


def test_embedding_works_with_a_damaged_cache(hosted, home):
    home.mkdir()
    (home / "embeddings.sqlite").write_bytes(b"not a database" * 100)
    assert embed(["four"], hosted.name, home).any()


@pytest.mark.slow
def test_an_onnx_embedder_can_come_from_a_folder(tmp_path, monkeypatch):
    default = open_embedder(DEFAULT)
    with pytest.raises(MisstepError, match=r"Put model\.onnx and tokenizer\.json there"):
        open_embedder(f"onnx:{tmp_path}")
    shutil.copy(default.weights.parents[1] / "tokenizer.json", tmp_path)
    (tmp_path / "model.onnx").write_bytes(b"broken")
    with pytest.raises(MisstepError, match="cannot be loaded"):
        open_embedder(f"onnx:{tmp_path}")
    shutil.copy(default.weights, tmp_path / "model.onnx")
    monkeypatch.chdir(tmp_path)
    texts = ["Short.", "A text that is a good deal longer than the others are.", "Boil the pasta."]
    assert full_name("onnx:.") == f"onnx:{tmp_path.resolve()}"
    assert (embed(texts, full_name("onnx:."), None) * embed(texts, DEFAULT, None)).sum(1).min() > 0.95


def test_an_embedder_that_cannot_be_downloaded_is_tried_once_and_says_what_to_do(hosted, tmp_path):
    closed = {"HF_ENDPOINT": hosted.url, "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    result = misstep("attribute", SAMPLES, "-m", "stepfinder", "-m", "ranker", "--json", env=closed)
    verdicts = records(result)
    assert result.returncode == 1
    assert {(v["method"], v["status"]) for v in verdicts} == {("stepfinder", "error"), ("ranker", "ok")}
    assert "HF_ENDPOINT" in verdicts[0]["reason"]
    assert 1 <= result.stderr.count("Downloading the embedder") < 3
    assert "Traceback" not in result.stderr
