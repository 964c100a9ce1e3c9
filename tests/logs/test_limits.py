import bz2
import gzip
from contextlib import closing

import pytest

from gatewayd.common.errors import UserError
from gatewayd.logs.source import InputSource, align_to_lines

VALID_LINE = b"(1700000000.000001) can0 123#DEADBEEF00010203\n"

INVALID_CONTENT_BY_ERROR = {
    "is empty": b" \n\n",
    "unknown format, beginning 'Dear": b"Dear diary,\nno frames today.\n",
    "holds no CAN frames": b"Timestamp,ID,DLC,Data\n",
    "a zip archive or a workbook": b"PK\x03\x04...",
    "decompress it first": bz2.compress(VALID_LINE),
    "gzip is corrupt": gzip.compress(VALID_LINE)[:-8] + bytes(8),
    "longer than the limit": VALID_LINE + b"1" * (2 << 20),
    "limit of 64 channels": b"".join(VALID_LINE.replace(b"can0", b"can%d" % n) for n in range(65)),
    "no frame in the 100,000 lines": VALID_LINE * 600 + b"x\n" * 100_001,
}


@pytest.mark.parametrize("cause", INVALID_CONTENT_BY_ERROR)
def test_error_is_one_line_that_names_the_file_and_the_cause(read_text, cause):
    with pytest.raises(UserError, match=cause) as error:
        read_text(INVALID_CONTENT_BY_ERROR[cause])
    assert "recording" in str(error.value)
    assert "\n" not in str(error.value)


def test_a_gzip_bomb_is_refused(tmp_path):
    (tmp_path / "bomb").write_bytes(gzip.compress(VALID_LINE * 20_000) * 200)
    with (
        closing(InputSource(tmp_path / "bomb")) as source,
        pytest.raises(UserError, match="expands"),
    ):
        sum(map(len, source.read_chunks()))


def test_truncated_gzip_is_read_up_to_the_truncation(read_text):
    log = read_text(gzip.compress(VALID_LINE * 100, 0)[:-500])
    assert set(log.lines) == {VALID_LINE.decode().strip()}
    assert "truncated" in log.warnings


def test_nul_padding_after_a_power_loss_loses_no_frame(read_text):
    assert len(read_text(VALID_LINE + bytes(100_000) + VALID_LINE).frames) == 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r"])
def test_lines_are_reassembled_from_single_byte_chunks(encoding, line_ending):
    lines = [f"line {n}{line_ending}" for n in range(3)]
    content = "".join(lines).encode(encoding)
    chunks = align_to_lines(
        (content[offset : offset + 1] for offset in range(len(content))), "pipe"
    )
    assert [chunk.decode() for chunk in chunks if chunk] == lines
