"""The window of a log that one attack covers, and the changes that the attack makes to it."""

from bisect import bisect
from dataclasses import dataclass
from functools import cached_property
from math import copysign
from random import Random

from gatewayd.common.errors import UserError
from gatewayd.frames.frame import MICROSECOND, SECOND, Frame, format_can_id, make_frame
from gatewayd.sim.bus import get_busy_time, get_transmission_time
from gatewayd.sim.protection import MessageProtection, Protections
from gatewayd.sim.traffic_profile import ByteField, TrafficProfile

MAX_FLOOD_BUS_LOAD = 0.97  # a higher load starves the bus and leaves no genuine frames to score
MIN_FLOOD_BUS_FRACTION = 0.3  # so that a flood is still a flood on a busy bus
MIN_TARGET_RATE_HZ = 15  # an attacker that selects its own target prefers frequent IDs
MAX_SEND_JITTER_NS = 100 * MICROSECOND  # of the attacker's transmit loop


@dataclass(frozen=True)
class ForgeryOptions:
    """Values are in the counts of `field`. For each None, the attacker chooses."""

    field: ByteField | None = None
    value: float | None = None
    offset: float | None = None  # from the genuine value
    distance: float | None = None  # the same, towards the far end of the range
    zero: float = 0  # the value that means a physical zero
    ramp_ns: int = 0  # a masquerade fades in over this time


class AttackContext:
    def __init__(
        self,
        profile: TrafficProfile,
        offset_seconds: float,
        seconds: float,
        can_id: int | None,
        random: Random,
        protections: Protections,
        bitrate: int,
        options: ForgeryOptions | None = None,
    ) -> None:
        self.options = options or ForgeryOptions()
        self.profile, self.offset_seconds, self.random = profile, offset_seconds, random
        self.can_id, self._protections, self._bitrate = can_id, protections, bitrate
        self.window = profile.find_window(offset_seconds, seconds)
        if not self.window:
            raise UserError(
                f"the log is {profile.duration_seconds:.1f} s long and has no frames at"
                f" {offset_seconds:g} s: choose another start"
            )
        self.start = profile.get_timestamp(offset_seconds)
        self.end: int = profile.frames[self.window[-1]].timestamp_ns + 1
        self.channel_index = profile.frames[self.window[0]].channel_index
        self.injected_frames: list[Frame] = []
        self.replaced_payloads: dict[int, bytes | None] = {}  # by index; None removes the frame
        self.jams: list[tuple[int, int]] = []  # (start, duration) in nanoseconds
        self.forged_field: ByteField | None = None

    @cached_property
    def target_frames_by_index(self) -> dict[int, Frame]:
        """The target ID's frames in the window. Selects a target if `can_id` is None."""
        frames_by_id: dict[int, dict[int, Frame]] = {}
        for index in self.window:
            frame = self.profile.frames[index]
            if frame.length and frame.can_id in self.profile.frames_by_id:
                frames_by_id.setdefault(frame.can_id, {})[index] = frame
        if self.can_id is None and frames_by_id:
            self.can_id = self._select_target_id(frames_by_id)
        if self.can_id not in frames_by_id:
            subject = (
                "no ID sends"
                if self.can_id is None
                else f"ID {format_can_id(self.can_id)} does not send"
            )
            raise UserError(f"{subject} data during the attack: choose another ID or start")
        # A log of both sides of a gateway also contains the forwarded copies.
        frames = frames_by_id[self.can_id]
        source_channel = next(iter(frames.values())).channel_index
        return {
            index: frame for index, frame in frames.items() if frame.channel_index == source_channel
        }

    def _select_target_id(self, frames_by_id: dict[int, dict[int, Frame]]) -> int:
        """Return a random frequent ID, preferring one that has a varying signal."""
        min_count = min(
            MIN_TARGET_RATE_HZ * (self.end - self.start) / SECOND,
            max(map(len, frames_by_id.values())) / 2,
        )
        frequent = [can_id for can_id, frames in frames_by_id.items() if len(frames) >= min_count]
        shuffled = self.random.sample(frequent, len(frequent))
        varying = (can_id for can_id in shuffled if self.profile.select_field(can_id).mean_step)
        return next(varying, shuffled[0])

    @cached_property
    def target_frames(self) -> list[Frame]:
        return list(self.target_frames_by_index.values())

    @property
    def target_field(self) -> ByteField:
        """The field to forge. Reading it also records it as `forged_field`."""
        can_id = self.target_frames[0].can_id
        self.forged_field = self.options.field or self.profile.select_field(can_id)
        return self.forged_field

    @cached_property
    def forged_value(self) -> float:
        """By default, a value within the signal's observed range, far from its current value."""
        field = self.target_field
        current = field.read(self.target_frames[0].data)
        if self.options.value is not None:
            return self.options.value
        if self.options.offset is not None:
            return current + self.options.offset
        far_limit = field.low if current - field.low > field.high - current else field.high
        if self.options.distance is not None:
            return current + copysign(self.options.distance, far_limit - current)
        return current + (far_limit - current) * self.random.uniform(0.6, 1)

    def forge_payload(self, genuine: Frame, value: float, counter_steps: int = 0) -> bytes:
        protection = self._protections.get(genuine.can_id, MessageProtection())
        data = self.target_field.write(genuine.data, value)
        return protection.protect_payload(data, counter_steps)

    def get_latest_frame(self, time_ns: int) -> Frame:
        """Return the target's last frame up to `time_ns`, or its first if there is none."""
        count = bisect(self.target_frames, time_ns, key=lambda frame: frame.timestamp_ns)
        return self.target_frames[max(count - 1, 0)]

    def generate_send_times(self, interval_ns: float) -> list[int]:
        """Return jittered timestamps, `interval_ns` apart, over the whole attack."""
        ticks = range(self.start, self.end, max(round(interval_ns), MICROSECOND))
        jitter_ns = min(interval_ns / 10, MAX_SEND_JITTER_NS)
        return [
            tick + round(self.random.uniform(0, jitter_ns) / MICROSECOND) * MICROSECOND
            for tick in ticks
        ]

    def generate_flood_times(self, can_id: int) -> list[int]:
        """Return timestamps at which 8-byte frames of `can_id` fill the idle bus time."""
        frames = self.profile.frames[self.window.start : self.window.stop]
        busy_ns = get_busy_time(frames, self.channel_index, self._bitrate)
        load = busy_ns / max(self.end - self.start, 1)
        fraction = max(MAX_FLOOD_BUS_LOAD - load, MIN_FLOOD_BUS_FRACTION)
        frame_ns = get_transmission_time(can_id, 8, 0, self._bitrate)
        return self.generate_send_times(frame_ns / fraction)

    def inject_frame(self, time_ns: int, can_id: int, data: bytes) -> None:
        self.injected_frames.append(make_frame(time_ns, can_id, data, 0, self.channel_index))

    def inject_spoofed_frame(self, genuine: Frame, time_ns: int, data: bytes) -> None:
        """Inject `data` with the ID, flags and channel of `genuine`."""
        self.injected_frames.append(
            make_frame(time_ns, genuine.can_id, data, genuine.flags, genuine.channel_index)
        )

    def get_transmission_time(self, frame: Frame) -> int:
        return get_transmission_time(frame.can_id, frame.length, frame.flags, self._bitrate)
