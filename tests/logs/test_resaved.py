"""Every text format, re-saved, truncated or corrupted."""

import contextlib
import gzip
import random
import re

import pytest
from support.logs import CSV_FORMATS, FORMAT_HEADERS, format_log, get_common_fields

from gatewayd.common.errors import UserError

TEXT_VARIANTS = {
    "unchanged": lambda text: text,
    "CR LF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "CR CR LF": lambda text: text.replace("\n", "\r\r\n"),
    "no last line end": str.rstrip,
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "upper case": lambda text: text.upper().replace("CAN0", "can0"),
    "lower case": str.lower,
    "empty rows": lambda text: "\n" + text.replace("\n", "\n \n"),
    "trailing blanks": lambda text: text.replace("\n", " \n"),
    "a title": lambda text: f"Drive of 3 May, by the lake\n\n{text}",
    "gzip": lambda text: gzip.compress(text.encode()),
    "two gzips": lambda text: gzip.compress(text[:99].encode()) + gzip.compress(text[99:].encode()),
}
CSV_VARIANTS = {
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "blanks after commas": lambda text: text.replace(",", ", "),
    "quotes": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "rows of commas": lambda text: text.replace("\n", "\n,,,\n"),
    "empty columns": lambda text: "".join(f",{line},,\n" for line in text.splitlines()),
    "a separator line": lambda text: "sep=;\n" + text.replace(",", ";"),
}


@pytest.mark.parametrize("variant", TEXT_VARIANTS)
@pytest.mark.parametrize("format_frame", FORMAT_HEADERS)
def test_resaved_log_yields_the_same_frames(read_text, frames, format_frame, variant):
    assert get_common_fields(
        read_text(TEXT_VARIANTS[variant](format_log(format_frame, frames))).frames
    ) == get_common_fields(frames)


@pytest.mark.parametrize("variant", CSV_VARIANTS)
@pytest.mark.parametrize("format_frame", CSV_FORMATS)
def test_resaved_csv_yields_the_same_frames_and_labels(read_text, frames, format_frame, variant):
    text = format_log(format_frame, frames)
    assert (log := read_text(CSV_VARIANTS[variant](text))).lines == read_text(text).lines
    assert [f.flags for f in log.frames] == [f.flags for f in read_text(text).frames]
    assert log.warnings == ""


@pytest.mark.parametrize("format_frame", CSV_FORMATS)
def test_title_above_a_csv_header_causes_no_warning(read_text, frames, format_frame):
    assert read_text(TEXT_VARIANTS["a title"](format_log(format_frame, frames))).warnings == ""


def test_label_column_header_is_not_an_unknown_label(read_text):
    assert read_text("Class,ID,Time,Data\nNormal,316,1.5,11 22\n").warnings == ""


def test_flow_csv_is_not_detected_as_a_can_log(read_text):
    with pytest.raises(UserError, match="unknown format"):
        read_text("Duration,Fwd,Bwd,Bytes,Rate\n" + "3,2,2,12,666666.7\n" * 9)


@pytest.mark.parametrize("format_frame", FORMAT_HEADERS)
def test_concatenated_logs_are_read_in_file_order(read_text, frames, format_frame):
    log = read_text(format_log(format_frame, frames).encode("utf-8-sig") * 2)
    assert (get_common_fields(log.frames), log.skipped_count) == (get_common_fields(frames * 2), 0)


@pytest.mark.parametrize("format_frame", FORMAT_HEADERS)
def test_truncation_at_any_offset_yields_no_spurious_frame(read_text, frames, format_frame):
    text = format_log(format_frame, frames)
    for end in range(
        len(format_log(format_frame, frames[:7])), len(format_log(format_frame, frames[:12]))
    ):
        actual = get_common_fields(read_text(text[:end]).frames)
        complete_line_count = text[:end].count("\n") - len(FORMAT_HEADERS[format_frame])
        assert actual in (
            get_common_fields(frames[:complete_line_count]),
            get_common_fields(frames[: complete_line_count + 1]),
        ), end


@pytest.mark.parametrize("format_frame", FORMAT_HEADERS)
def test_corrupt_line_does_not_affect_other_lines(read_text, frames, format_frame):
    rng = random.Random(2)
    head, line = format_log(format_frame, frames[:8]).encode(), format_frame(frames[8]).encode()
    tail = "".join(f"{format_frame(frame)}\n" for frame in frames[9:]).encode()
    for _ in range(150):
        offset = rng.randrange(len(line))
        noise = bytes(rng.choices(b'0189aFE+-.,;"#()[] \t\0\xff', k=rng.randrange(4)))
        log = read_text(
            head + line[:offset] + noise + line[offset + rng.randrange(4) :] + b"\n" + tail
        )
        assert get_common_fields(log.frames[:8] + log.frames[-9:]) == get_common_fields(
            frames[:8] + frames[9:]
        )
        assert len(log.frames) + log.skipped_count == len(frames)


@pytest.mark.parametrize("format_frame", FORMAT_HEADERS)
def test_random_corruption_raises_only_user_error(read_text, frames, format_frame):
    rng = random.Random(3)
    for _ in range(60):
        content = bytearray(format_log(format_frame, frames[:4]).encode())
        for _ in range(rng.randrange(1, 30)):
            content[rng.randrange(len(content))] = rng.randrange(256)
        with contextlib.suppress(UserError):
            assert all(len(frame.data) <= 64 for frame in read_text(bytes(content)).frames)
