"""Applies attacks to a list of frames and records the ground truth."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from random import Random

from gatewayd.frames.bit_times import DEFAULT_BITRATE
from gatewayd.frames.frame import ATTACK_LABEL_FLAG, LABELLED_FLAG, SECOND, Frame
from gatewayd.sim.attack_context import AttackContext, ForgeryOptions
from gatewayd.sim.attackers import ATTACK_KINDS as ATTACK_KINDS
from gatewayd.sim.attackers import DEFAULT_DURATION_SECONDS, SIGNAL_ATTACKS
from gatewayd.sim.bus import merge_traffic
from gatewayd.sim.protection import Protections
from gatewayd.sim.traffic_profile import ByteField, TrafficProfile

SETTLING_SECONDS = 1.0  # genuine frames may still be delayed this long after an attack


@dataclass(frozen=True)
class Attack:
    kind: str
    start: float  # seconds into the log
    seconds: float = DEFAULT_DURATION_SECONDS
    can_id: int | None = None  # None lets the attacker select the target
    options: ForgeryOptions | None = None


@dataclass(frozen=True)
class GroundTruth:
    """The label of one injected or forged frame."""

    kind: str
    episode: int  # numbered from 1
    original_payload: bytes | None = None  # the replaced payload; None for an injected frame
    field: ByteField | None = None


@dataclass(frozen=True)
class Episode:
    kind: str
    can_id: int | None
    start: int  # timestamps on the log's clock, in nanoseconds
    end: int


@dataclass(frozen=True)
class AttackedLog:
    frames: list[Frame]
    truth: dict[int, GroundTruth]  # by index in `frames`
    episodes: list[Episode]

    def get_labelled_frames(self) -> list[Frame]:
        """Return `frames` with the label flags that a labelled log would set."""
        return [_label_frame(frame, index in self.truth) for index, frame in enumerate(self.frames)]

    def get_channels(self, recorded: list[str]) -> list[str]:
        """Return `recorded`, plus a name for each unrecorded channel that an attack used."""
        count = 1 + max((self.frames[index].channel_index for index in self.truth), default=0)
        unused = [name for index in range(2 * count) if (name := f"can{index}") not in recorded]
        return recorded + unused[: max(count - len(recorded), 0)]


type _Contexts = dict[GroundTruth, AttackContext]


def apply_attacks(
    log: Sequence[Frame] | TrafficProfile,
    attacks: Iterable[Attack],
    seed: int = 0,
    protections: Protections | None = None,
    bitrate: int = DEFAULT_BITRATE,
    index_range: range | None = None,
) -> AttackedLog:
    """Return `log` with `attacks` applied.

    With `protections`, forged signals get valid counters and checksums. With `index_range`, which
    must enclose the attacks, frames outside it are omitted.
    """
    profile = log if isinstance(log, TrafficProfile) else TrafficProfile(log)
    attacked = AttackedLog([], {}, [])
    contexts: _Contexts = {}
    for number, attack in enumerate(sorted(attacks, key=lambda attack: attack.start), 1):
        rng = Random(f"{seed} {number}")
        context = AttackContext(
            profile,
            attack.start,
            attack.seconds,
            attack.can_id,
            rng,
            protections or {},
            bitrate,
            attack.options,
        )
        (ATTACK_KINDS | SIGNAL_ATTACKS)[attack.kind](context)
        contexts[GroundTruth(attack.kind, number)] = context
        attacked.episodes.append(Episode(attack.kind, context.can_id, context.start, context.end))
    index_range = index_range or range(len(profile.frames))
    next_index = index_range.start
    for window, group in _group_overlapping(profile, contexts):
        attacked.frames.extend(profile.frames[next_index : window.start])
        for frame, truth in _merge_attack_frames(profile.frames, window, group, bitrate):
            if truth:
                attacked.truth[len(attacked.frames)] = truth
            attacked.frames.append(frame)
        next_index = window.stop
    attacked.frames.extend(profile.frames[next_index : index_range.stop])
    return attacked


def _label_frame(frame: Frame, is_attack: bool) -> Frame:
    flags = frame.flags | LABELLED_FLAG | (ATTACK_LABEL_FLAG if is_attack else 0)
    return Frame(
        frame.timestamp_ns,
        frame.can_id,
        frame.length,
        frame.head,
        frame.tail,
        flags,
        frame.channel_index,
    )


def _group_overlapping(
    profile: TrafficProfile, contexts: _Contexts
) -> list[tuple[range, _Contexts]]:
    """Group the attacks whose index windows, including the settling time, overlap."""
    groups: list[tuple[range, _Contexts]] = []
    for truth, context in contexts.items():
        end_seconds = profile.elapsed_ns[context.window[-1]] / SECOND + SETTLING_SECONDS
        window = profile.find_window(context.offset_seconds, end_seconds - context.offset_seconds)
        group = {truth: context}
        if groups and window.start < groups[-1][0].stop:
            previous_window, previous_group = groups.pop()
            window = range(previous_window.start, max(previous_window.stop, window.stop))
            group = previous_group | group
        groups.append((window, group))
    return groups


def _merge_attack_frames(
    frames: Sequence[Frame], window: range, contexts: _Contexts, bitrate: int
) -> Iterator[tuple[Frame, GroundTruth | None]]:
    """Yield the frames of `window` and of the attacks, in bus order, with their labels."""
    recorded: dict[int, tuple[Frame, GroundTruth | None]] = {
        index: (frames[index], None) for index in window
    }
    for truth, context in contexts.items():
        for index, data in context.replaced_payloads.items():
            if data is None:
                recorded.pop(index, None)
            else:
                original = frames[index]
                label = GroundTruth(truth.kind, truth.episode, original.data, context.forged_field)
                recorded[index] = original.with_data(data), label
    injected = [
        (frame, truth) for truth, context in contexts.items() for frame in context.injected_frames
    ]
    jams = [jam for context in contexts.values() for jam in context.jams]
    labels = [truth for _, truth in (*recorded.values(), *injected)]
    recorded_frames = [frame for frame, _ in recorded.values()]
    injected_frames = [frame for frame, _ in injected]
    for index, frame in merge_traffic(recorded_frames, injected_frames, jams, bitrate):
        yield frame, labels[index]
