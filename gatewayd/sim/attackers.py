"""One function per attack kind. Its docstring is the kind's description in `inject --help`."""

from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING

from gatewayd.frames.frame import (
    ERROR_FLAG,
    EXTENDED_FLAG,
    MICROSECOND,
    MILLISECOND,
    SECOND,
    make_frame,
)

if TYPE_CHECKING:  # `--help` lists the attack kinds and must not import NumPy
    from gatewayd.sim.attack_context import AttackContext

type Attacker = Callable[[AttackContext], None]

INJECTION_INTERVAL_NS = MILLISECOND  # the spoofing and fuzzing rate in public captures
DEFAULT_DURATION_SECONDS = 2.0
# The first two or three injected frames always pass, so a sparse attack must last longer.
SPARSE_DURATION_SECONDS = 20.0
REPLAY_LAG_SECONDS = 10.0  # long enough for the replayed signals to be stale
# Keeps the lag off a multiple of the period, where each copy would queue behind a genuine frame.
REPLAY_PHASE_OFFSET_NS = 3700 * MICROSECOND
STALL_DURATION_NS = 200 * MILLISECOND  # of each second
OBD_REQUEST_ID = 0x7DF
OBD_ENGINE_SPEED_REQUEST = bytes([2, 1, 0x0C, 0, 0, 0, 0, 0])
J1939_DATA_ID = EXTENDED_FLAG | 0x1CEBFFF9
TRANSPORT_IDS = (
    OBD_REQUEST_ID,
    *range(0x7E0, 0x7F0),
    *(EXTENDED_FLAG | can_id for can_id in (0x18DA00F1, 0x18DB33F1, 0x1CECFFF9)),
    J1939_DATA_ID,
)


def _flood_bus(context: AttackContext) -> None:
    """ID 000 at the maximum bus rate"""
    context.can_id = context.can_id or 0
    for time_ns in context.generate_flood_times(context.can_id):
        context.inject_frame(time_ns, context.can_id, bytes(8))


def _fuzz_ids(context: AttackContext) -> None:
    """random IDs and payloads"""
    extended_flag = context.profile.frames[context.window[0]].can_id & EXTENDED_FLAG
    for time_ns in context.generate_send_times(INJECTION_INTERVAL_NS):
        random_id = extended_flag | context.random.getrandbits(29 if extended_flag else 11)
        can_id = random_id if context.can_id is None else context.can_id
        context.inject_frame(time_ns, can_id, context.random.randbytes(8))


def _fuzz_sparsely(context: AttackContext) -> None:
    """one random payload per second on an existing ID"""
    for time_ns in context.generate_send_times(SECOND):
        genuine = context.get_latest_frame(time_ns)
        context.inject_spoofed_frame(genuine, time_ns, context.random.randbytes(genuine.length))


def _spoof_id(context: AttackContext) -> None:
    """one forged payload on an existing ID, at a high rate"""
    genuine = context.target_frames[0]
    data = context.forge_payload(genuine, context.forged_value)
    for time_ns in context.generate_send_times(INJECTION_INTERVAL_NS):
        context.inject_spoofed_frame(genuine, time_ns, data)


def _inject_flam(context: AttackContext) -> None:
    """a forged frame immediately after each genuine frame"""
    _inject_after_each_frame(context, counter_steps=0)


def _replay_traffic(context: AttackContext) -> None:
    """earlier traffic, retransmitted"""
    profile = context.profile
    can_id = None if context.can_id is None else context.target_frames[0].can_id
    source_seconds = max(context.offset_seconds - REPLAY_LAG_SECONDS, 0)
    lag_ns = context.start - profile.get_timestamp(source_seconds) + REPLAY_PHASE_OFFSET_NS
    for index in profile.find_window(source_seconds, (context.end - context.start) / SECOND):
        frame = profile.frames[index]
        if can_id in (None, frame.can_id) and not frame.can_id & ERROR_FLAG:
            context.injected_frames.append(frame.with_timestamp(frame.timestamp_ns + lag_ns))


def _replay_sparsely(context: AttackContext) -> None:
    """one earlier frame per second, retransmitted"""
    first_frame = context.target_frames[0]
    id_frames = context.profile.frames_by_id[first_frame.can_id]
    history = id_frames[: id_frames.index(first_frame) + 1]
    for time_ns in context.generate_send_times(SECOND):
        context.inject_spoofed_frame(first_frame, time_ns, context.random.choice(history).data)


def _saturate_signal(context: AttackContext) -> None:
    """replaces the sender: a signal with every bit set"""
    _replace_signal(context, lambda value, progress: 256**context.target_field.size)


def _hold_signal(context: AttackContext) -> None:
    """replaces the sender: a constant, plausible value"""
    _replace_signal(context, lambda value, progress: context.forged_value)


def _drift_signal(context: AttackContext) -> None:
    """replaces the sender: a gradual drift from the genuine value"""
    total_drift = context.forged_value - context.target_field.read(context.target_frames[0].data)
    _replace_signal(context, lambda value, progress: value + total_drift * progress)


def _offset_signal(context: AttackContext) -> None:
    """replaces the sender: the genuine value plus a constant"""
    offset = context.forged_value - context.target_field.read(context.target_frames[0].data)
    _replace_signal(context, lambda value, progress: value + offset)


def _freeze_signal(context: AttackContext) -> None:
    """replaces the sender: the value at the start of the attack"""
    initial_value = context.target_field.read(context.target_frames[0].data)
    _replace_signal(context, lambda value, progress: initial_value)


def _zero_signal(context: AttackContext) -> None:
    """replaces the sender: zero"""
    _replace_signal(context, lambda value, progress: context.options.zero)


def _play_back_signal(context: AttackContext) -> None:
    """replaces the sender: the same signal from another time"""
    field, targets = context.target_field, context.target_frames
    history = context.profile.frames_by_id[targets[0].can_id]
    starts = range(0, len(history) - len(targets) + 1, len(targets))
    current = field.read(targets[0].data)
    start = max(starts, key=lambda index: abs(field.read(history[index].data) - current))
    values = (field.read(frame.data) for frame in history[start:])
    _replace_signal(context, lambda value, progress: next(values))


def _randomize_payloads(context: AttackContext) -> None:
    """replaces the sender: random payloads"""
    context.forged_field = context.target_field
    for index, genuine in context.target_frames_by_index.items():
        context.replaced_payloads[index] = context.random.randbytes(genuine.length)


def _suspend_sender(context: AttackContext) -> None:
    """removes the frames of one ID"""
    context.replaced_payloads = dict.fromkeys(context.target_frames_by_index)


def _inject_next_counter(context: AttackContext) -> None:
    """a forged frame after each genuine frame, with the next counter"""
    _inject_after_each_frame(context, counter_steps=1)


def _inject_before_each_frame(context: AttackContext) -> None:
    """a forged frame before each genuine frame, with its counter"""
    for previous, upcoming in pairwise(context.target_frames):
        lead_ns = 2 * context.get_transmission_time(upcoming)
        lead_ns += context.random.randrange(300) * MICROSECOND
        data = context.forge_payload(previous, context.forged_value, counter_steps=1)
        context.inject_spoofed_frame(previous, upcoming.timestamp_ns - lead_ns, data)


def _flood_with_copies(context: AttackContext) -> None:
    """a flood of copies of an existing ID's current payload"""
    for time_ns in context.generate_flood_times(context.target_frames[0].can_id):
        genuine = context.get_latest_frame(time_ns)
        context.inject_spoofed_frame(genuine, time_ns, genuine.data)


def _flood_with_obd_requests(context: AttackContext) -> None:
    """well-formed OBD requests at the maximum bus rate"""
    context.can_id = context.can_id or OBD_REQUEST_ID
    for time_ns in context.generate_flood_times(context.can_id):
        context.inject_frame(time_ns, context.can_id, OBD_ENGINE_SPEED_REQUEST)


def _flood_with_j1939_packets(context: AttackContext) -> None:
    """numbered J1939 data packets without an announced transfer"""
    context.can_id = context.can_id or J1939_DATA_ID
    for index, time_ns in enumerate(context.generate_flood_times(context.can_id)):
        data = bytes([index % 255 + 1]) + context.random.randbytes(7)
        context.inject_frame(time_ns, context.can_id, data)


def _fuzz_transport_ids(context: AttackContext) -> None:
    """random payloads on diagnostic and transport IDs"""
    for time_ns in context.generate_send_times(INJECTION_INTERVAL_NS):
        can_id = context.can_id or context.random.choice(TRANSPORT_IDS)
        context.inject_frame(time_ns, can_id, context.random.randbytes(8))


def _inject_during_stalls(context: AttackContext) -> None:
    """jams the bus and injects forged frames into the backlog"""
    context.jams = [(time_ns, STALL_DURATION_NS) for time_ns in context.generate_send_times(SECOND)]
    for genuine in context.target_frames:
        if (genuine.timestamp_ns - context.start) % SECOND < STALL_DURATION_NS:
            data = context.forge_payload(genuine, context.forged_value, counter_steps=1)
            context.inject_spoofed_frame(genuine, genuine.timestamp_ns, data)


def _hold_signal_with_noise(context: AttackContext) -> None:
    """a plateau with the noise level of the genuine signal"""
    sigma = max(context.target_field.mean_step, 1)
    _replace_signal(
        context, lambda value, progress: context.random.gauss(context.forged_value, sigma)
    )


def _inject_on_other_channel(context: AttackContext) -> None:
    """an existing ID with a forged value, from the other bus"""
    for genuine in context.target_frames:
        time_ns = genuine.timestamp_ns + context.random.randrange(-500, 500) * MICROSECOND
        data = context.forge_payload(genuine, context.forged_value)
        context.injected_frames.append(
            make_frame(time_ns, genuine.can_id, data, genuine.flags, genuine.channel_index ^ 1)
        )


def _inject_after_each_frame(context: AttackContext, counter_steps: int) -> None:
    for genuine in context.target_frames:
        latency_ns = context.random.randrange(20, 300) * MICROSECOND
        data = context.forge_payload(genuine, context.forged_value, counter_steps)
        context.inject_spoofed_frame(genuine, genuine.timestamp_ns + latency_ns, data)


def _replace_signal(context: AttackContext, transform: Callable[[int, float], float]) -> None:
    """Set the target signal to `transform(genuine_value, progress)`, with progress from 0 to 1."""
    duration_ns = max(context.end - context.start, 1)
    for index, genuine in context.target_frames_by_index.items():
        elapsed_ns = int(genuine.timestamp_ns) - context.start
        genuine_value = context.target_field.read(genuine.data)
        value = transform(genuine_value, elapsed_ns / duration_ns)
        if 0 <= elapsed_ns < context.options.ramp_ns:
            value = genuine_value + (value - genuine_value) * elapsed_ns / context.options.ramp_ns
        context.replaced_payloads[index] = context.forge_payload(genuine, value)


# The keys are the values of `--attack` and of the truth file's `kind` column.
BASIC_ATTACKS: dict[str, Attacker] = {
    "flood": _flood_bus,
    "fuzz": _fuzz_ids,
    "lone-fuzz": _fuzz_sparsely,
    "spoof": _spoof_id,
    "flam": _inject_flam,
    "replay": _replay_traffic,
    "lone-replay": _replay_sparsely,
    "masquerade": _saturate_signal,
    "plateau": _hold_signal,
    "drift": _drift_signal,
    "garble": _randomize_payloads,
    "suspension": _suspend_sender,
}
EVASIVE_ATTACKS: dict[str, Attacker] = {
    "just-after": _inject_next_counter,
    "just-before": _inject_before_each_frame,
    "copy-flood": _flood_with_copies,
    "diagnostic-flood": _flood_with_obd_requests,
    "transport-flood": _flood_with_j1939_packets,
    "diagnostic-fuzz": _fuzz_transport_ids,
    "stall": _inject_during_stalls,
    "noisy-plateau": _hold_signal_with_noise,
    "wrong-side": _inject_on_other_channel,
}
# Variants of a masquerade, for `inject`. `evaluate` runs ATTACK_KINDS.
SIGNAL_ATTACKS: dict[str, Attacker] = {
    "offset": _offset_signal,
    "freeze": _freeze_signal,
    "zero": _zero_signal,
    "playback": _play_back_signal,
}
ATTACK_KINDS = BASIC_ATTACKS | EVASIVE_ATTACKS
MASQUERADE_KINDS = frozenset({"masquerade", "plateau", "drift", "garble", "noisy-plateau"})
SPARSE_KINDS = frozenset({"lone-fuzz", "lone-replay"})


def get_default_duration(kind: str) -> float:
    """Return the default duration of attack `kind`, in seconds."""
    return SPARSE_DURATION_SECONDS if kind in SPARSE_KINDS else DEFAULT_DURATION_SECONDS
