"""A four-message model: a target signal, two reference signals and an unrelated signal.

A waveform is a function from a timestamp to a signal value, or to None while its ID is silent.
"""

from support import builders
from support.builders import (
    COUNTER,
    ONSET,
    PERIOD,
    SUM_CHECKSUM,
    build_message,
    build_protected_payload,
    build_stream,
    create_trusted_engine,
)
from support.engine import merge_by_time, run_engine

from gatewayd.frames.frame import SECOND
from gatewayd.model.schema import Field, ReferenceSignal, Signal

MIN_VALUE, VALUE_RANGE, NOMINAL_VALUE, MARGIN, MAX_RAW_VALUE = 1000, 4000, 2000, 200, 0xFFFF
FORGED_VALUE = NOMINAL_VALUE + VALUE_RANGE // 2
TOLERANCE = 400
TIGHT_BAND = {"tolerance": TOLERANCE}
COPY_BAND = TIGHT_BAND | {"is_copy": True}
TARGET_ID = 0x100
END = ONSET + SECOND // 2


def build_signal(message_index, **fields):
    defaults = {
        "name": f"level{message_index}",
        "message_index": message_index,
        "page_index": 0,
        "field": Field(0, 0, 16),
        "active_bits": 16,
        "origin": 0,
        "low": MIN_VALUE,
        "high": MIN_VALUE + VALUE_RANGE,
        "rest_values": [0],
        "max_step": 20.0,
        "hold_ns": PERIOD,
        "typical_change": 100.0,
    }
    return Signal(**defaults | fields)


def build_vehicle_model(references=(1, 2), target=None, band=None, **fields):
    """`target`, `band` and `fields` override fields of the signal, references and message."""
    reference_signals = [
        ReferenceSignal(
            index, 1.0, 0.0, [3000.0], [-5.0] * 2, [5.0] * 2, MARGIN, True, **band or {}
        )
        for index in references
    ]
    target_fields = {"references": reference_signals, "drift_enforced": True} | (target or {})
    protection = {"counters": [COUNTER], "checksum": SUM_CHECKSUM}
    return builders.build_model(
        build_message(TARGET_ID, **protection, **fields),
        *(build_message(TARGET_ID + index, **protection) for index in (1, 2, 3)),
        signals=[build_signal(0, **target_fields), *map(build_signal, (1, 2, 3))],
    )


def make_step(value, start=ONSET, end=1 << 62, before=NOMINAL_VALUE):
    return lambda time_ns: value if start <= time_ns < end else before


def make_ramp(change, start=ONSET, duration=SECOND // 4):
    return lambda time_ns: NOMINAL_VALUE + change * min(max(time_ns - start, 0) / duration, 1)


def build_frames(*waveforms, end=END, checksum_error=lambda time_ns: 0):
    """`waveforms` are by message; a missing one or None holds NOMINAL_VALUE.

    `checksum_error` maps a timestamp to the amount added to the target message's checksum.
    """

    def build_message_stream(index):
        waveform = dict(enumerate(waveforms)).get(index) or make_step(NOMINAL_VALUE)

        def build_payload(time_ns):
            if (value := waveform(time_ns)) is None:
                return None
            error = checksum_error(time_ns) if index == 0 else 0
            return build_protected_payload(round(value).to_bytes(2, "little"), time_ns, error)

        return build_stream(TARGET_ID + index, end, build_payload, start=index)

    return merge_by_time(*map(build_message_stream, range(4)))


def evaluate_waveforms(*waveforms, model=None, **options):
    engine = create_trusted_engine(model or build_vehicle_model())
    return run_engine(engine, build_frames(*waveforms, **options))


def read_value(frame):
    return int.from_bytes(frame.data[:2], "little")
