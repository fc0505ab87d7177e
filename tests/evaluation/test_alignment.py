from hypothesis import given
from hypothesis import strategies as st

from attribution.evaluation import StepPair, align
from tests.support import trajectory


def test_two_runs_are_aligned_around_an_extra_step():
    left = trajectory(("U", "Book a room"), ("A", "Room 4 is free at noon"), ("B", "Booked room 4"), ("U", "Thanks"))
    right = trajectory(
        ("U", "Book  a room"), ("C", "Hm"), ("A", "Room 5 is free at noon"), ("B", "Booked room 5"), ("U", "Thanks")
    )
    assert align(left, right) == [
        StepPair(0, 0, True),
        StepPair(None, 1),
        StepPair(1, 2),
        StepPair(2, 3),
        StepPair(3, 4, True),
    ]


STEPS = st.lists(st.tuples(st.sampled_from("AB"), st.sampled_from(["x", "x y", "z", ""])), min_size=1, max_size=9)


@given(STEPS, STEPS)
def test_an_alignment_has_every_step_once_and_in_order(left, right):
    pairs = align(trajectory(*left), trajectory(*right))
    assert [pair.left for pair in pairs if pair.left is not None] == list(range(len(left)))
    assert [pair.right for pair in pairs if pair.right is not None] == list(range(len(right)))
    assert all(pair.same for pair in pairs) == (left == right)
