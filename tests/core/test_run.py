import pytest

from attribution.core import Trajectory
from tests.support import trajectory

WHOLE = trajectory(("Planner", "Add the bills."), ("Coder", "Done."))


@pytest.mark.parametrize("change", [{"steps": WHOLE.steps[:1]}, {"task": "Another."}, {"task_id": "7"}])
def test_a_changed_copy_does_not_keep_the_hashes_of_the_original(change):
    before = WHOLE.digest, WHOLE.id
    copied, fresh = WHOLE.model_copy(update=change), Trajectory(**WHOLE.model_dump() | change)
    assert (copied.digest, copied.id) == (fresh.digest, fresh.id) != before
