from attribution.evaluation.review import review_priority
from tests.evaluation.builders import blame


def test_disagreement_is_reviewed_before_low_confidence_and_that_before_a_confident_verdict():
    def priority(*answers, label=None):
        return review_priority([blame("A", step, confidence=sure) for step, sure in answers], label, False)[0]

    assert priority((1, 0.9), (2, 0.9)) > priority((1, 0.2), (1, 0.2)) > priority((1, 0.9), (1, 0.9))
    assert priority((1, 0.9)) > priority((1, 0.9), label=blame("A", 1))
