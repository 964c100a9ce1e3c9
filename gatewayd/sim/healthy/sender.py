"""One ID of a healthy vehicle during one drive."""

from collections.abc import Iterator
from random import Random

from gatewayd.frames.frame import FD_FLAG, MILLISECOND, SECOND, WORD_BYTES, Frame, make_frame
from gatewayd.sim.drive import SAMPLE_INTERVAL_SECONDS, Drive

MAX_JITTER_NS = MILLISECOND // 4
EPISODE_SECONDS = (0.5, 5.0)
PAUSE_SECONDS = (1.0, 5.0)


class Sender:
    """`design` draws what is fixed for the vehicle, and `rng` what differs between drives.

    The sender's rare state holds during `episodes`, of which a drive may have none.
    """

    def __init__(self, can_id: int, vehicle_seed: int, drive: Drive, has_episodes: bool) -> None:
        self.can_id = can_id
        self.design = Random(f"{vehicle_seed} {can_id}")
        self.rng = Random(f"{vehicle_seed} {can_id} {drive.seed}")
        self.end_ns = round(drive.time[-1] * SECOND)
        self.episodes = list(self._generate_episodes()) if has_episodes else []
        self.frames: list[Frame] = []
        self._has_counter = self.design.random() < 0.5
        self._has_checksum = self.design.random() < 0.5
        self._speeds = drive.quantities["VehicleSpeed"]

    def choose_period(self, *milliseconds: int) -> int:
        return self.design.choice(milliseconds) * MILLISECOND

    def generate_times(self, period_ns: int) -> range:
        return range(self.rng.randrange(period_ns), self.end_ns, period_ns)

    def find_episode(self, time_ns: int) -> range | None:
        return next((episode for episode in self.episodes if time_ns in episode), None)

    def read_speed(self, time_ns: int) -> int:
        """Return the vehicle's speed in units of 0.01 km/h, with sensor noise."""
        index = min(int(time_ns / SECOND / SAMPLE_INTERVAL_SECONDS), len(self._speeds) - 1)
        return max(round(self._speeds[index] * 100 + self.rng.gauss(0, 2)), 0)

    def send_payload(self, time_ns: int, data: bytes, can_id: int | None = None) -> None:
        time_ns += self.rng.randrange(MAX_JITTER_NS)
        flags = FD_FLAG if len(data) > WORD_BYTES else 0
        self.frames.append(make_frame(time_ns, can_id or self.can_id, data, flags))

    def send_content(self, time_ns: int, content: bytes) -> None:
        """Send up to six bytes, then a counter and a checksum if the design has them."""
        data = content.ljust(6, b"\0") + bytes([len(self.frames) % 16 * self._has_counter])
        self.send_payload(time_ns, data + bytes([sum(data) % 256 * self._has_checksum]))

    def _generate_episodes(self) -> Iterator[range]:
        end_ns = 0
        while (start_ns := end_ns + round(self.rng.uniform(*PAUSE_SECONDS) * SECOND)) < self.end_ns:
            end_ns = start_ns + round(self.rng.uniform(*EPISODE_SECONDS) * SECOND)
            yield range(start_ns, end_ns)
