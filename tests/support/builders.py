"""Builders of minimal models and frame streams, for tests on each side of a threshold."""

from itertools import count

from support.engine import merge_by_time, run_engine

from gatewayd.engine.engine import Engine
from gatewayd.engine.state.byte_deltas import is_large_delta
from gatewayd.frames.frame import MILLISECOND, SECOND, make_frame
from gatewayd.learning.calibration import (
    INSPECTION_THRESHOLD_RANGE,
    MIN_SPREAD,
    MIN_SUSPECT_THRESHOLD,
)
from gatewayd.learning.estimators.timing import MAX_LOSS_RATE, MIN_LOSS_RATE, MIN_OFF_SCHEDULE_RATE
from gatewayd.model.enforcement import CHECKS, Enforcement
from gatewayd.model.schema import (
    CONTEXT_COUNT,
    STEPS_PER_BIT,
    Checksum,
    Counter,
    Field,
    Message,
    Model,
    Page,
    ScorerParameters,
)

PERIOD = 10 * MILLISECOND
ONSET = 1500 * MILLISECOND  # attacks start here, after the engine's warm-up

COUNTER = Counter(Field(0, 48, 4), step=1, low=0, modulus=16)
SUM_CHECKSUM = Checksum("sum", Field(0, 56, 8), constants=(0x5A,))

# Surprisal by byte delta: 0 bits if unchanged, 3 for a small change and 16 for a large one.
_SURPRISAL_BITS = [0] + [16 if is_large_delta(delta) else 3 for delta in range(1, 256)]
_SURPRISAL_TABLE = bytes(bits * STEPS_PER_BIT for bits in _SURPRISAL_BITS) * CONTEXT_COUNT


def build_message(can_id, pages=1, levels=None, **fields):
    """`levels` maps checks to enforcement levels; the others are enforced."""
    defaults = {
        "channel": 0,
        "frame_count": 1000,
        "lengths": [8],
        "max_length": 8,
        "periodic": True,
        "period": PERIOD,
        "jitter": PERIOD // 100,
        "max_gap": PERIOD,
        "loss_rate": MIN_LOSS_RATE,
        "off_schedule_rate": MIN_OFF_SCHEDULE_RATE,
        "max_burst": 0.0,
        "checks": {check: Enforcement((levels or {}).get(check, "enforce")) for check in CHECKS},
    }
    if fields.get("periodic") is False:
        defaults |= {"period": SECOND, "loss_rate": MAX_LOSS_RATE, "off_schedule_rate": 1.0}
    spread = MIN_SPREAD.tolist()
    scorer = ScorerParameters(
        centroid=[0.0] * len(spread),
        spread=spread,
        inspection_threshold=INSPECTION_THRESHOLD_RANGE[0],
        threshold=MIN_SUSPECT_THRESHOLD,
    )
    layouts = [
        Page(selector=index, table_offset=0, typical_payload=bytes(8)) for index in range(pages)
    ]
    return Message(can_id=can_id, pages=layouts, scorer=scorer, **defaults | fields)


def build_model(*messages, channels=("can0",), **fields):
    tables = _SURPRISAL_TABLE * 64
    return Model(
        channels=list(channels), messages=list(messages), surprisal_tables=tables, **fields
    )


def create_trusted_engine(model):
    """Return an engine whose learned checks are enabled from the first frame."""
    engine = Engine(model, ["can0"])
    engine.enable_checks(0)
    return engine


def evaluate_streams(model, *streams):
    return run_engine(create_trusted_engine(model), merge_by_time(*streams))


def build_stream(can_id, end, data=bytes(8), start=0, period=PERIOD, channel_index=0):
    """`data` is a payload, or a function from a timestamp to a payload (None omits the frame)."""
    return [
        make_frame(time_ns, can_id, payload, 0, channel_index)
        for time_ns in range(round(start), round(end), round(period))
        if (payload := data(time_ns) if callable(data) else data) is not None
    ]


def build_burst(can_id, payloads, start=ONSET, gap=MILLISECOND // 4):
    return [make_frame(time_ns, can_id, data) for time_ns, data in zip(count(start, gap), payloads)]


def build_protected_payload(content, time_ns, checksum_error=0, period=PERIOD):
    """Return six bytes of `content`, then the COUNTER and SUM_CHECKSUM due at `time_ns`."""
    data = content.ljust(6, b"\0") + bytes([time_ns // period % COUNTER.modulus])
    return data + bytes([(sum(data) + SUM_CHECKSUM.constants[0] + checksum_error) % 256])


def get_timestamps(findings):
    return [finding.frame.timestamp_ns for finding in findings]
