import gzip
import stat

import pytest

from gatewayd.logs.outputs import open_output


def read_directory(directory):
    return {path.suffix: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("streaming", [False, True])
def test_replaced_file_keeps_its_symbolic_link_and_permissions(tmp_path, streaming):
    target, link = tmp_path / "target.log", tmp_path / "link.txt"
    target.write_bytes(b"previous")
    target.chmod(0o640)
    link.symlink_to(target)
    with open_output(link, streaming) as file:
        file.write(b"new")
    assert read_directory(tmp_path) == {".log": b"new", ".txt": b"new"}
    assert link.is_symlink()
    assert stat.S_IMODE(target.stat().st_mode) == 0o640


@pytest.mark.parametrize("name", ["out.log", "out.gz"])
def test_interrupted_write_keeps_the_previous_file(tmp_path, name):
    path = tmp_path / name
    path.write_bytes(b"previous")
    with pytest.raises(KeyboardInterrupt), open_output(path) as file:
        file.write(b"new")
        raise KeyboardInterrupt
    assert read_directory(tmp_path) == {path.suffix: b"previous"}


def test_failed_streaming_write_keeps_both_the_previous_and_the_new_data(tmp_path):
    path = tmp_path / "out.log"
    path.write_bytes(b"previous")
    with pytest.raises(RuntimeError), open_output(path, streaming=True) as file:
        file.write(b"new")
        file.flush()
        assert read_directory(tmp_path) == {".log": b"new", ".previous": b"previous"}
        raise RuntimeError
    assert read_directory(tmp_path) == {".log": b"previous", ".partial": b"new"}


def test_compressed_output_is_reproducible(tmp_path):
    path, contents = tmp_path / "out.gz", set()
    for streaming in False, True:
        with open_output(path, streaming) as file:
            file.write(b"frames")
        contents.add(path.read_bytes())
    assert [gzip.decompress(content) for content in contents] == [b"frames"]
