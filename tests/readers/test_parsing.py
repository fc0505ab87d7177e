"""The quick parser gives exactly what the lenient one does, or leaves the file to it."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from attribution.core import load_settings
from attribution.readers.decode_and_parse import decode, parse, parse_strict

VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text('aé😀\n"\\ '),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab", max_size=2), inner, max_size=3),
    max_leaves=6,
)


def both_ways(data):
    limits = load_settings()
    return repr(parse_strict(data, "log", limits)), repr(parse(decode(data, "log"), "log", limits))


@pytest.mark.parametrize(
    "value",
    [b"1" * 400, b"-0", b"-0.0", b"1E5", b"1e999", b"1e-999", b"0.1" + b"7" * 400, b'{"a": 1, "b": 2, "a": 3}'],
    ids=lambda value: value[:12],
)
def test_odd_values_are_the_same(value):
    quick, lenient = both_ways(b'{"value": %s}' % value)
    assert quick == lenient


@pytest.mark.parametrize(
    "value",
    [b"NaN", b"-Infinity", b'"\\ud83d"', b'"\\udc00a"', b'"\xed\xa0\xbd"', b'"\xe9"', b'"a\nb"', b"[1,]", b"1" * 5000],
    ids=lambda value: value[:12],
)
def test_what_is_not_strict_json_is_left_to_the_lenient_parser(value):
    assert parse_strict(b'{"value": %s}' % value, "log", load_settings()) is None


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(VALUES, min_size=1, max_size=3), st.booleans(), st.sampled_from(["\n", "\r\n", "\n\n"]))
def test_json_lines_are_the_same(values, escaped, line_end):
    lines = (json.dumps({"value": value}, ensure_ascii=escaped) + line_end for value in values)
    quick, lenient = both_ways("".join(lines).encode())
    assert quick == lenient
