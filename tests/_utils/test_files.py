import errno

import pytest

from nkd._utils.files import open_atomically, write_atomically


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_failed_atomic_write_keeps_old_file_and_removes_temporary_file(tmp_path, error):
    write_atomically(tmp_path / "out", "old")
    with pytest.raises(type(error)), open_atomically(tmp_path / "out") as stream:
        stream.write(b"half")
        raise error
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"out": "old"}


def test_write_atomically_preserves_permissions(tmp_path):
    (tmp_path / "out").touch(0o600)
    original_mode = (tmp_path / "out").stat().st_mode
    write_atomically(tmp_path / "out", "new")
    assert (tmp_path / "out").stat().st_mode == original_mode
