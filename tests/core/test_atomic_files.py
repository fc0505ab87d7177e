from contextlib import suppress

from attribution.core import atomic_write


def test_a_write_that_fails_leaves_the_old_file_and_no_draft(tmp_path):
    target = tmp_path / "kept"
    target.write_bytes(b"old")
    with suppress(OSError), atomic_write(target) as file:
        file.write(b"half")
        raise OSError("full")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_a_private_file_is_private_while_it_is_a_draft_too(tmp_path):
    with atomic_write(tmp_path / "model", 0o600):
        [draft] = tmp_path.iterdir()
        assert draft.stat().st_mode & 0o077 == 0
    assert (tmp_path / "model").stat().st_mode & 0o077 == 0
