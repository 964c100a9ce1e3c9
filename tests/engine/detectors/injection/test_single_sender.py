"""One sender that leaves its learned schedule loses no frame."""

from random import Random

import pytest
from support import builders
from support.builders import (
    ONSET,
    PERIOD,
    build_burst,
    build_message,
    build_protected_payload,
    build_stream,
    evaluate_streams,
)
from support.engine import replace_fields
from support.two_senders import CAN_ID, FORGED_PAYLOAD, PROTECTED_MODEL, UNPROTECTED_MODEL

from gatewayd.frames.frame import EXTENDED_FLAG, MILLISECOND, SECOND, make_frame
from gatewayd.model.schema import Field

END = 6 * SECOND
SLOW_PERIOD = 10 * PERIOD
SLOW_MODEL = builders.build_model(build_message(CAN_ID, period=SLOW_PERIOD))
SLOW_STREAM = build_stream(CAN_ID, END, period=SLOW_PERIOD)
SEEDS = range(3)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("rate_factor", "loss_rate", "batch_ms"), [(2, 0, 1), (5, 0, 1), (5, 0.3, 1), (10, 0.1, 16)]
)
def test_noisy_stream_may_become_faster(seed, rate_factor, loss_rate, batch_ms):
    rng = Random(seed)

    def build_payload(time_ns):
        if rng.random() < loss_rate:
            return None
        return (1024 + rng.randint(-9, 9)).to_bytes(2, "little") + rng.randbytes(1) + bytes(5)

    frames = build_stream(CAN_ID, ONSET, build_payload, period=SLOW_PERIOD)
    frames += build_stream(CAN_ID, END, build_payload, ONSET, SLOW_PERIOD // rate_factor)
    batch_ns = batch_ms * MILLISECOND
    frames = [
        replace_fields(frame, timestamp_ns=frame.timestamp_ns // batch_ns * batch_ns)
        for frame in frames
    ]
    assert evaluate_streams(SLOW_MODEL, frames).stopped == []


def test_faster_stream_may_toggle_a_bit_with_each_frame():
    def build_payload(time_ns):
        return bytes([0, 0, time_ns // (PERIOD // 2) % 2 << 7]) + bytes(5)

    frames = build_stream(CAN_ID, 2 * SECOND, build_payload, ONSET, PERIOD // 2)
    assert evaluate_streams(UNPROTECTED_MODEL, build_stream(CAN_ID, ONSET), frames).stopped == []


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("values", [(0x28, 0x29), (0x0F, 0xF0)], ids=["one bit", "one byte"])
def test_dithering_value_may_be_sent_on_each_change(seed, values):
    rng, frames, last_value = Random(seed), [], 0
    for time_ns in range(0, END, PERIOD):
        value = rng.choice(values) if time_ns > ONSET else values[0]
        if value != last_value or time_ns % SLOW_PERIOD == 0:
            frames.append(make_frame(time_ns, CAN_ID, bytes([0, 0, value]) + bytes(5)))
        last_value = value
    assert evaluate_streams(SLOW_MODEL, frames).stopped == []


@pytest.mark.parametrize("pressed", [b"\0\0\x10", b"\0\0\xff", b"\0\0\x3c\xa7"])
@pytest.mark.parametrize("interval_ms", [270, 300, 1000])
def test_button_may_be_pressed_only_between_periodic_frames(pressed, interval_ms):
    start = ONSET + 3 * MILLISECOND
    taps = build_stream(CAN_ID, END, pressed.ljust(8, b"\0"), start, interval_ms * MILLISECOND)
    assert evaluate_streams(SLOW_MODEL, SLOW_STREAM, taps).stopped == []


@pytest.mark.parametrize("period", [PERIOD, SLOW_PERIOD])
@pytest.mark.parametrize(("frame_count", "gap_ms"), [(1, 1), (6, 2), (12, 10), (50, 0.3)])
@pytest.mark.parametrize("is_text", [False, True])
def test_block_of_unrelated_payloads_may_interrupt_the_stream(period, frame_count, gap_ms, is_text):
    rng = Random(frame_count)

    def build_block(start):
        payloads = [
            bytes([number + 1, *rng.choices(b"abcdefgh", k=7)]) if is_text else rng.randbytes(8)
            for number in range(frame_count)
        ]
        return build_burst(CAN_ID, payloads, start, round(gap_ms * MILLISECOND))

    model = builders.build_model(build_message(CAN_ID, period=period))
    blocks = [build_block(ONSET + 3 * MILLISECOND + index * SECOND // 2) for index in range(5)]
    genuine = build_stream(CAN_ID, 4 * SECOND, period=period)
    assert evaluate_streams(model, genuine, *blocks).stopped == []


@pytest.mark.parametrize(
    ("can_id", "payload"),
    [
        (CAN_ID, "0170700000000000"),
        (CAN_ID, "0002707000000000"),
        (EXTENDED_FLAG | CAN_ID, "5070700000000000"),
        (EXTENDED_FLAG | CAN_ID, "0100000000000000"),
    ],
)
def test_sender_may_add_an_instance_on_several_ids(can_id, payload):
    ids = range(can_id, can_id + 4)
    model = builders.build_model(*map(build_message, ids))
    streams = [build_stream(each_id, 2 * SECOND) for each_id in ids]
    start = ONSET + MILLISECOND
    streams += [build_stream(each_id, 2 * SECOND, bytes.fromhex(payload), start) for each_id in ids]
    assert evaluate_streams(model, *streams).stopped == []


def test_sender_may_add_a_page_between_its_periodic_frames():
    model = builders.build_model(build_message(CAN_ID, selector=Field(0, 56, 8)))
    page = build_stream(CAN_ID, 2 * SECOND, b"\x70" * 8, ONSET + MILLISECOND)
    assert evaluate_streams(model, build_stream(CAN_ID, 2 * SECOND), page).stopped == []


def test_frames_that_continue_one_counter_are_from_one_sender():
    events = [(time_ns, b"") for time_ns in range(0, 2 * SECOND, PERIOD)]
    extra_times = range(ONSET + MILLISECOND, 2 * SECOND, PERIOD)
    events += [(time_ns, FORGED_PAYLOAD[:6]) for time_ns in extra_times]
    frames = [
        make_frame(time_ns, CAN_ID, build_protected_payload(content, index * PERIOD))
        for index, (time_ns, content) in enumerate(sorted(events))
    ]
    assert evaluate_streams(PROTECTED_MODEL, frames).stopped == []


def test_alarm_does_not_apply_to_an_id_that_was_already_faster():
    rng, attacked_ids = Random(0), range(CAN_ID + 1, CAN_ID + 4)
    model = builders.build_model(
        build_message(CAN_ID, period=SLOW_PERIOD), *map(build_message, attacked_ids)
    )
    faster = build_stream(CAN_ID, 2 * SECOND, lambda _: rng.randbytes(1) + bytes(7), 0, 2 * PERIOD)
    streams = [build_stream(can_id, 2 * SECOND) for can_id in attacked_ids]
    start = ONSET + MILLISECOND
    streams += [build_stream(can_id, 2 * SECOND, FORGED_PAYLOAD, start) for can_id in attacked_ids]
    stopped = evaluate_streams(model, faster, *streams).stopped_frames
    assert {frame.can_id for frame in stopped} == set(attacked_ids)


@pytest.mark.parametrize("resolution_ms", [1, 4, 16])
def test_all_ids_may_double_their_rate_under_coarse_timestamps(resolution_ms):
    rng, ids = Random(0), range(CAN_ID, CAN_ID + 8)
    model = builders.build_model(*(build_message(can_id, period=2 * PERIOD) for can_id in ids))

    def build_payload(_):
        return bytes([0, 0, rng.randrange(4), rng.randrange(40)]) + bytes(4)

    resolution = resolution_ms * MILLISECOND
    frames = [
        replace_fields(frame, timestamp_ns=frame.timestamp_ns // resolution * resolution)
        for can_id in ids
        for frame in build_stream(can_id, 3 * SECOND, build_payload, rng.randrange(PERIOD))
        if frame.timestamp_ns > ONSET or frame.timestamp_ns // PERIOD % 2
    ]
    assert evaluate_streams(model, frames).stopped == []
