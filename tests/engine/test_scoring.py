"""A frame's features and anomaly score, checked against direct sums over the model's tables."""

import math
from random import Random

import pytest
from support import builders
from support.builders import (
    COUNTER,
    PERIOD,
    SUM_CHECKSUM,
    build_message,
    build_protected_payload,
    build_stream,
    create_trusted_engine,
)
from support.engine import replace_fields

from gatewayd.engine.engine import Engine
from gatewayd.engine.scoring import AnomalyScorer, Features
from gatewayd.engine.state.byte_deltas import MAX_SMALL_DELTA, classify_deltas, subtract_bytes
from gatewayd.frames.frame import UNTIMED_FLAG, make_frame
from gatewayd.model.schema import (
    CONTEXT_COUNT,
    FEATURES,
    STEPS_PER_BIT,
    TABLE_BYTES,
    ScorerParameters,
)

CAN_ID = 0x100


def build_frame(data):
    return make_frame(0, CAN_ID, bytes(data))


def classify_change(change):
    """Return 0 for no change, 1 for a small increase, 2 for a small decrease, 3 for large."""
    delta = (change + 128) % 256 - 128
    return 3 if abs(delta) > MAX_SMALL_DELTA else 2 if delta < 0 else int(delta > 0)


def test_word_wise_change_classes_match_byte_wise_classes():
    rng = Random(0)
    for change in range(256):
        old, deltas = rng.randbytes(8), [change, *rng.randbytes(6), change]
        new = bytes((byte + delta) % 256 for byte, delta in zip(old, deltas, strict=True))
        word = subtract_bytes(int.from_bytes(old, "little"), int.from_bytes(new, "little"))
        assert classify_deltas(word).to_bytes(8, "little") == bytes(map(classify_change, deltas))


def create_random_tables(size):
    model = builders.build_model(build_message(CAN_ID, lengths=[size], max_length=size))
    model.surprisal_tables = Random(size).randbytes(size * TABLE_BYTES)
    model.messages[0].pages[0].typical_payload = bytes(size)
    return model.surprisal_tables, create_trusted_engine(model).monitors[0].payload_model


def compute_reference_surprisal(tables, *payloads):
    """Rows 0 to 3 are the classes of the last change; 4 to 7 apply if the previous byte changed."""
    total, neighbour_changed = 0, False
    for byte_index, (older, old, new) in enumerate(zip(*payloads, strict=True)):
        row = classify_change(old - older) + 4 * neighbour_changed
        total += tables[byte_index * TABLE_BYTES + row * 256 + (new - old) % 256]
        neighbour_changed = new != old
    return total / STEPS_PER_BIT


@pytest.mark.parametrize("size", [1, 8, 12])
def test_surprisal_is_the_sum_of_the_table_entries_of_all_bytes(size):
    (tables, payloads), rng = create_random_tables(size), Random(0)
    rows = [rng.randbytes(size)]
    for _ in range(200):
        row = bytearray(rows[-1])
        for byte_index in rng.choices(range(size), k=rng.choice([0, 1, size])):
            row[byte_index] = (row[byte_index] + rng.choice([-9, -8, -1, 1, 8, 9, 100])) % 256
        rows.append(row)
    for window in zip(rows, rows[1:], rows[2:], strict=False):
        assert payloads.compute_content_surprisal(
            *map(build_frame, window)
        ) == compute_reference_surprisal(tables, *window)


def test_minimum_surprisal_is_taken_over_all_contexts():
    tables, payloads = create_random_tables(8)
    for byte_index in range(8):
        column = tables[byte_index * TABLE_BYTES + 0x80 :: 256][:CONTEXT_COUNT]
        assert payloads.compute_min_surprisal(0, byte_index, 0x80) == min(column) / STEPS_PER_BIT


def test_content_comparison_ignores_the_counter_but_not_the_length():
    model = builders.build_model(build_message(CAN_ID, counters=[COUNTER], checksum=SUM_CHECKSUM))
    payloads = create_trusted_engine(model).monitors[0].payload_model
    first = build_frame(build_protected_payload(b"a", 0))
    assert payloads.has_same_content(first, build_frame(build_protected_payload(b"a", PERIOD)))
    assert not payloads.has_same_content(first, build_frame(b"a"))


def test_score_is_the_scaled_distance_from_the_centroid():
    rng = Random(0)
    centroid, spread, row = ([rng.uniform(1, 9) for _ in FEATURES] for _ in range(3))
    scorer = AnomalyScorer(
        ScorerParameters(centroid=centroid, spread=spread, inspection_threshold=2.0, threshold=4.0)
    )
    norm = math.hypot(
        *((x - mean) / scale for x, mean, scale in zip(row, centroid, spread, strict=True))
    )
    features = Features()
    for name, value in zip(FEATURES, row, strict=True):
        setattr(features, name, value)
    assert scorer.compute_score(features) == pytest.approx(norm / 4)


@pytest.mark.parametrize("flags", [0, UNTIMED_FLAG])
def test_constant_stream_has_zero_features_and_score(flags):
    engine = create_trusted_engine(
        builders.build_model(build_message(CAN_ID, counters=[COUNTER], checksum=SUM_CHECKSUM))
    )
    for frame in build_stream(
        CAN_ID, 5 * PERIOD, lambda time_ns: build_protected_payload(b"", time_ns)
    ):
        assert engine.evaluate_frame(replace_fields(frame, flags=flags)).score == 0
        assert engine.monitors[0].features.to_list() == [0] * len(FEATURES)


def test_features_are_found_only_for_the_frame_that_was_measured(model, drive):
    engine = Engine(model, ["can0"])
    frames = drive(3)
    for frame in frames:
        score = engine.evaluate_frame(frame).score
        assert (engine.find_features(frame) is not None) == (score > 0)
    assert engine.find_features(frames[-1]) is not None
    assert engine.find_features(make_frame(0, 0x6A0, b"")) is None
