"""Which traffic learning uses, excludes and rejects."""

import re
from random import Random

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.builders import PERIOD, build_stream
from support.engine import evaluate_frames, merge_by_time, replace_fields
from support.fuzzing import PAYLOAD_LENGTHS
from support.vehicles import (
    HELD_OUT_SEED,
    apply_attack,
    get_can_id,
    learn_from_frames,
    learn_vehicle_model,
    select_messages,
)

from gatewayd.common.errors import UserError
from gatewayd.engine.detectors.unknown_id import MAX_FLOOD_HOLD_NS
from gatewayd.frames.frame import (
    ERROR_FLAG,
    EXTENDED_FLAG,
    MILLISECOND,
    REMOTE_FLAG,
    SECOND,
    UNTIMED_FLAG,
    make_frame,
)
from gatewayd.learning.dbc.export import export_dbc
from gatewayd.learning.learn import (
    MAX_MESSAGES,
    MIN_TRAFFIC_FRAMES,
    MIN_TRAFFIC_SECONDS,
    ContaminatedTrafficError,
    InsufficientTrafficError,
)
from gatewayd.learning.summary import describe_model
from gatewayd.sim.disturbances import isotp_transfer, time_jump
from gatewayd.sim.vehicle import load_car

SMALL_VEHICLE = select_messages(load_car(), "Speed", "Driveline", "Accelerator", "Dashboard")
IDS = sorted(message.can_id for message in SMALL_VEHICLE.messages)
DRIVE_SECONDS = 12


@pytest.fixture
def frames(drive):
    return drive(DRIVE_SECONDS, 1, SMALL_VEHICLE)


def get_ids(model):
    return [message.can_id for message in model.messages]


def encode_model(model):
    return msgspec.json.encode(msgspec.structs.replace(model, repair_networks={}, notes=[]))


def test_learning_is_deterministic_and_clean_logs_have_no_notes(frames):
    model = learn_from_frames(frames)
    assert (get_ids(model), model.notes) == (IDS, [])
    assert encode_model(model) == encode_model(learn_vehicle_model(SMALL_VEHICLE, DRIVE_SECONDS))


def test_frames_labelled_as_attacks_are_excluded(frames):
    attacked = apply_attack(frames, "flam", "Speed", seconds=9)
    model = learn_from_frames(attacked.get_labelled_frames())
    assert model.notes == [f"{len(attacked.truth)} frames labelled as attacks were left out"]
    assert sum(message.frame_count for message in model.messages) == len(frames)


@pytest.mark.parametrize(
    ("kind", "name", "description"),
    [
        ("flood", None, "a flood of 000"),
        ("fuzz", None, "fuzzing"),
        ("spoof", "Speed", "a second sender on 120"),
        ("flam", "Speed", "a second sender on 120"),
    ],
)
def test_attacked_span_is_reported_and_excluded(drive, frames, kind, name, description):
    model = learn_from_frames(apply_attack(frames, kind, name, start=8).frames)
    [note] = model.notes
    match = re.fullmatch(
        rf"drive 1 from time (\S+) to (\S+) looks attacked \({description}\), .*", note
    )
    assert 7 < float(match[1]) <= 8, note
    assert 9 <= float(match[2]) < 10 + MAX_FLOOD_HOLD_NS / SECOND
    assert get_ids(model) == IDS
    unseen_attack = apply_attack(drive(3, HELD_OUT_SEED, SMALL_VEHICLE), kind, name)
    counts = evaluate_frames(model, unseen_attack.frames).compute_tally(unseen_attack.truth)
    assert counts.stopped + counts.flagged > 0.9 * len(unseen_attack.truth)


@pytest.mark.parametrize("kind", ["flood", "fuzz"])
def test_logs_that_are_mostly_an_attack_are_refused(drive, kind):
    attacked = apply_attack(drive(3, 1, SMALL_VEHICLE), kind, start=0.2, seconds=2.6)
    with pytest.raises(
        ContaminatedTrafficError, match=rf"drive 1 from time .* holds .*{kind}.* clean recording"
    ):
        learn_from_frames(attacked.frames)


def test_more_ids_than_a_model_holds_are_refused():
    frames = [
        frame
        for index in range(MAX_MESSAGES + 1)
        for frame in build_stream(
            EXTENDED_FLAG | index, (index + 3) * PERIOD, index.to_bytes(8), start=index * PERIOD
        )
    ]
    with pytest.raises(UserError, match=f"{MAX_MESSAGES + 1} IDs and a model at most"):
        learn_from_frames(merge_by_time(frames))


@pytest.mark.parametrize(
    "frames",
    [
        [],
        build_stream(0x100, (MIN_TRAFFIC_FRAMES - 1) * 2 * PERIOD, period=2 * PERIOD),
        build_stream(0x100, MIN_TRAFFIC_SECONDS * SECOND, period=PERIOD // 4),
        build_stream(ERROR_FLAG | 4, 3 * SECOND),
        build_stream(0x7E8, 3 * SECOND),
    ],
    ids=["nothing", "few frames", "a moment", "error frames", "diagnostics"],
)
def test_insufficient_traffic_is_rejected(frames):
    with pytest.raises(
        InsufficientTrafficError, match="too few to learn from; record a few minutes"
    ):
        learn_from_frames(frames)


def test_time_discontinuity_is_not_learned_as_a_gap_or_step(drive, frames):
    discontinuous = time_jump(time_jump(frames, 8, 3600), 4, -3600)
    model, baseline = (
        learn_from_frames(discontinuous, drive(4, HELD_OUT_SEED, SMALL_VEHICLE)),
        learn_vehicle_model(SMALL_VEHICLE, DRIVE_SECONDS),
    )
    assert (model.notes, round(model.seconds)) == ([], DRIVE_SECONDS + 4)
    for message, baseline_message in zip(model.messages, baseline.messages, strict=True):
        assert message.max_gap < 1.1 * baseline_message.max_gap
        assert not any(entry.support.failures for entry in message.checks.values())


def test_forwarded_copies_and_transfers_are_not_learned(frames):
    copies = [
        replace_fields(frame, timestamp_ns=frame.timestamp_ns + MILLISECOND, channel_index=1)
        for frame in frames
    ]
    model = learn_from_frames(
        merge_by_time(isotp_transfer(frames, 3), copies), channels=["near", "far"]
    )
    assert [(m.can_id, m.channel) for m in model.messages] == [(can_id, 0) for can_id in IDS]
    assert model.notes == []


def test_same_id_is_learned_separately_per_channel(frames):
    far = build_stream(get_can_id("Speed"), DRIVE_SECONDS * SECOND, b"ab", channel_index=1)
    model = learn_from_frames(merge_by_time(frames, far), channels=["near", "far"])
    channel_lengths = {
        (model.channels[m.channel], m.max_length)
        for m in model.messages
        if m.can_id == far[0].can_id
    }
    assert channel_lengths == {("near", 8), ("far", 2)}


@pytest.mark.parametrize("gap", [0, 1000, 5 * SECOND])
def test_untimed_logs_yield_a_note_and_block_no_clean_frames(drive, frames, gap):
    model = learn_from_frames(
        [
            replace_fields(frame, timestamp_ns=index * gap, flags=UNTIMED_FLAG)
            for index, frame in enumerate(frames)
        ]
    )
    assert model.notes == ["the logs have no usable times, so the model has no timing evidence"]
    assert [bool(message.checksum) for message in model.messages] == [True, False, True, False]
    assert evaluate_frames(model, drive(4, HELD_OUT_SEED, SMALL_VEHICLE)).stopped == []


SENDERS = st.tuples(
    st.sampled_from([0, 0x100, 0x101, REMOTE_FLAG | 0x100, EXTENDED_FLAG | 0x100, 0x7E8]),
    st.lists(st.sampled_from(PAYLOAD_LENGTHS[:11]), min_size=1, max_size=2),
    st.sampled_from([0, PERIOD, 7 * PERIOD, 2 * SECOND]),  # the gap
    st.sampled_from([0, 3 * SECOND]),  # the start
    st.sampled_from([3, 40, 150]),  # frames
    st.sampled_from(["constant", "counting", "moving", "paged", "noise"]),
    st.integers(0, 1),
)


def generate_frames(can_id, lengths, gap, start, count, style, channel_index):
    rng = Random(can_id)
    for index in range(count):
        data = {
            "constant": b"\x07",
            "counting": bytes([index % 16]),
            "moving": (index // 2 * 3).to_bytes(2),
            "paged": bytes([index % 3, index % 3 * 70, index % 3 * 50 + index // 6]),
            "noise": rng.randbytes(64),
        }[style]
        frame = make_frame(
            start + index * gap, can_id, (data * 64)[: rng.choice(lengths)], 0, channel_index
        )
        yield (
            replace_fields(frame, head=0, tail=b"", length=min(frame.length, 8))
            if can_id & REMOTE_FLAG
            else frame
        )


@pytest.mark.parametrize("style", ["moving", "paged", "counting"])
@pytest.mark.parametrize("period", [SECOND, 5 * SECOND])
def test_a_slow_id_that_sends_from_the_start_is_learned(style, period):
    fast_frames = generate_frames(0x100, [8], period // 8, 0, 900, "moving", 0)
    model = learn_from_frames(
        merge_by_time(fast_frames, generate_frames(0x200, [8], period, 1, 110, style, 0))
    )
    assert get_ids(model) == [0x100, 0x200]


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(SENDERS, min_size=1, max_size=4))
def test_arbitrary_traffic_yields_a_usable_model_or_a_user_error(senders):
    frames = merge_by_time(*(generate_frames(*sender) for sender in senders))
    try:
        model = learn_from_frames(frames, channels=["can0", "can1"])
    except InsufficientTrafficError, ContaminatedTrafficError:
        return
    assert len(describe_model(model).messages) == len(model.messages)
    assert "BO_" in export_dbc(model) or all(
        message.can_id & REMOTE_FLAG for message in model.messages
    )
    assert all(finding.explanation for finding in evaluate_frames(model, frames).findings.values())
