"""Atomic, private and size-limited file access."""

import stat
from pathlib import Path

import pytest

from gatewayd.common.errors import UserError
from gatewayd.common.files import open_atomic, open_private, read_limited, write_atomic


def get_permissions(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_failed_atomic_write_keeps_the_old_file_and_leaves_no_other(tmp_path):
    path = tmp_path / "report.html"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), open_atomic(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"old"


def test_atomic_write_keeps_a_symbolic_link_and_the_permissions(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(0o640)
    link.symlink_to(target)
    write_atomic(link, b"new")
    assert link.is_symlink()
    assert (target.read_bytes(), get_permissions(target)) == (b"new", 0o640)


def test_atomic_write_error_names_the_requested_path(tmp_path):
    path = tmp_path / "missing" / "report.html"
    with pytest.raises(FileNotFoundError) as raised:
        write_atomic(path, b"")
    assert raised.value.filename == str(path)


def test_private_files_are_owner_only_also_if_they_existed(tmp_path):
    replaced, appended = tmp_path / "replaced", tmp_path / "appended"
    for path in (replaced, appended):
        path.touch(0o644)
    write_atomic(replaced, b"", private=True)
    open_private(appended, "ab").close()
    assert get_permissions(replaced) == get_permissions(appended) == 0o600


def test_limited_read_accepts_the_limit_and_refuses_more(tmp_path):
    path = tmp_path / "settings"
    path.write_bytes(b"1234")
    assert read_limited(path, 4, "a test file") == b"1234"
    for oversized in (path, Path("/dev/zero")):
        with pytest.raises(UserError, match="larger than 3 bytes, the limit for a test file"):
            read_limited(oversized, 3, "a test file")
