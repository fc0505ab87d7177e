"""The quick ways to split and fold a text agree with the patterns that they stand in for."""

import re
from random import Random

from attribution.evidence.words import STOP_WORDS, WORD, fold_case, stem, stems, tokens


def texts():
    random = Random(0)
    pieces = [*"aIsK_7 .'-\n\x1c", *"\u0130\u0131\u017f\u212a\xe9\xb2\u0663\u4e2d\u2019\xa0\u0301", "the", "Prices"]
    return ["".join(random.choices(pieces, k=random.randrange(12))) for _ in range(2000)]


def test_tokens_and_stems():
    for text in texts():
        assert tokens(text) == re.findall(r"\w+", text)
        assert stems(text) == {stem(word) for word in WORD.findall(text.lower()) if word not in STOP_WORDS}


def test_folded_text_has_each_letter_where_a_pattern_that_ignores_case_finds_it():
    for text in texts():
        expected = [found.start() for found in re.finditer("[isk]", text, re.IGNORECASE)]
        assert [found.start() for found in re.finditer("[isk]", fold_case(text))] == expected
