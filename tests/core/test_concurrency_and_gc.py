import gc
import sys

from attribution.core import gc_paused


def test_collection_goes_on_after_two_pauses_that_overlap():
    """As when one thread ends its pause just after another has seen that collection is off."""
    first = gc_paused()

    def end_the_first(frame, event, function):
        if event == "c_return" and function is gc.isenabled:
            first.__exit__(None, None, None)

    first.__enter__()
    sys.setprofile(end_the_first)
    with gc_paused():
        sys.setprofile(None)
    is_collecting = gc.isenabled()
    gc.enable()
    assert is_collecting
