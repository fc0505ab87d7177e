from random import Random

import pytest

from attribution.core import Step
from attribution.evidence import StepText, find_values, pattern_for, trace
from attribution.evidence.values import may_match
from tests.support import trajectory

SPELLINGS = ["2024-05-20", "May 20", "may 20th, 2024", "20 May 2024", "20th of May", "5/20/2024", "20.05.2024"]
WITHIN_TEXT = ['{"at": "2024-05-20T10:00"}', "Leaves\\nMay 20, at 9.", "on 20/05/2024", "2024/5/20"]
OTHERS = ["May 2", "May 2024", "2024-05-21", "June 20", "120 May", "20 may be late", "Mayor 20", "May 20,000 be paid?"]


def found(texts, query):
    return [texts[hit.step] for hit in trace(trajectory(*[("A", text) for text in texts]), query)]


@pytest.mark.parametrize("query", SPELLINGS)
def test_the_trail_of_a_date_follows_its_other_spellings(query):
    assert found(SPELLINGS + WITHIN_TEXT + OTHERS, query) == SPELLINGS + WITHIN_TEXT


def test_a_year_rules_out_other_years_only_if_it_is_asked_for():
    texts = ["2023-05-20", "May 20, 2023", "20 May 2023", "May 20"]
    assert (found(texts, "2024-05-20"), found(texts, "20 May")) == (["May 20"], texts)


def test_a_date_that_reads_in_two_ways_is_not_guessed():
    texts = ["5/6/2024", "May 6", "June 5"]
    assert (found(texts, "5/6/2024"), found(texts, "2024-05-06")) == (["5/6/2024"], ["May 6"])


def test_what_rankers_and_prompts_search_for_stays_literal():
    assert not pattern_for("May 20").search("2024-05-20")


VALUES = {
    "number": {"1,200.50": "1200.5", "007": "7", "1200": "1200"},
    "date": {"2024-05-07": "5/7", "May 7th": "5/7", "7 of May": "5/7"},
    "time": {"3pm": "15:00", "12:05 a.m": "0:05", "09:30:15": "9:30"},
    "id": {"ORD-1234": "ORD1234", "acct_77": "ACCT77"},
    "day": {"Monday": "MONDAY"},
    "url": {"https://example.com/a1": "https://example.com/a1"},
}


@pytest.mark.parametrize("kind", VALUES)
def test_the_kind_and_the_key_of_a_value(kind):
    for written, key in VALUES[kind].items():
        assert list(find_values(f"({written})")) == [(key, kind, written, 1, 1 + len(written))]


def test_a_step_keeps_the_place_of_each_value():
    random = Random(0)
    pieces = [written for values in VALUES.values() for written in values] + ["é", " ", " ", "\n", "\\n", "T", ", "]
    for _ in range(200):
        text = "".join(random.choices(pieces, k=12))
        step, values = StepText(Step(index=0, agent="A", text=text)), list(find_values(text))
        assert list(step.values) == values
        assert set(step.keys) == {value.key for value in values}
        assert step.numbers_with("1200.5") == [value for value in values if value.key == "1200.5"]


@pytest.mark.parametrize(("query", "text"), [("$1200", "1,200.00"), ("port  north", "PORT\nNorth"), ("izmir", "İzmir")])
def test_the_quick_test_passes_what_the_pattern_matches(query, text):
    assert pattern_for(query).search(text)
    assert may_match(query, text)
    assert not may_match(query, "Something else, 12.")
