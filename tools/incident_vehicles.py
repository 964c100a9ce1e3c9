"""Randomised vehicles and loggers, for the incident classifier's training examples."""

from dataclasses import replace
from random import Random

from gatewayd.frames.frame import MILLISECOND, SECOND
from gatewayd.sim.protection import get_vehicle_protections
from gatewayd.sim.traffic import simulate_traffic
from gatewayd.sim.vehicle import Vehicle, generate_vehicle
from tools.incident_attackers import sample_log_uniform


class RandomVehicle:
    """Has four to dozens of IDs. Those without counter and checksum may be static or noisy."""

    def __init__(self, seed):
        self._random = random = Random(f"make {seed}")
        messages = generate_vehicle(seed).messages
        fastest = min(
            (message for message in messages if message.period), key=lambda message: message.period
        )
        message_count = min(round(sample_log_uniform(random, 4, 2 * len(messages))), len(messages))
        selected = [fastest, *random.sample(messages, message_count)]
        unprotected_probability, static_probability = (
            random.choice([0, 0.5, 1, 1]),
            random.choice([0, 0.3, 0.7]),
        )
        self._vehicle = Vehicle(
            tuple(
                replace(message, counter=None, checksum=None)
                if random.random() < unprotected_probability
                else message
                for message in messages
                if message in selected
            )
        )
        self.protections = get_vehicle_protections(self._vehicle)
        self.bitrate = random.choice([500_000, 1_000_000])
        self._hold_durations_ns, self._noise_masks = {}, {}
        for message in self._vehicle.messages:
            if message.checksum or message.counter or message.multiplexer:
                continue
            if random.random() < static_probability:
                self._hold_durations_ns[message.can_id] = (
                    sample_log_uniform(random, 0.05, 500) * SECOND
                )
            elif random.random() < 0.15:
                self._noise_masks[message.can_id] = random.getrandbits(8 * message.length)
        self._timestamp_mode = random.choice(["exact", "exact", "coarse", "delayed", "delayed"])
        self._max_latency_ns = sample_log_uniform(random, 1, 15) * MILLISECOND

    def simulate_drive(self, seconds, seed):
        frames, held_payloads = simulate_traffic(seconds, seed, self._vehicle), {}
        for index, frame in enumerate(frames):
            if hold_ns := self._hold_durations_ns.get(frame.can_id):
                data = held_payloads.setdefault(
                    (frame.can_id, frame.timestamp_ns // hold_ns), frame.data
                )
                frames[index] = frame.with_data(data)
            elif mask := self._noise_masks.get(frame.can_id):
                head = frame.head ^ self._random.getrandbits(mask.bit_length()) & mask
                frames[index] = frame.with_data(head.to_bytes(frame.length, "little"))
        return frames

    def apply_logger_timing(self, frames):
        """Timestamps are exact, rounded down to milliseconds, or delayed by a random latency."""
        last_timestamp_ns = 0
        for frame in frames:
            if self._timestamp_mode == "coarse":
                frame = frame.with_timestamp(frame.timestamp_ns - frame.timestamp_ns % MILLISECOND)
            elif self._timestamp_mode == "delayed":
                last_timestamp_ns = max(
                    last_timestamp_ns,
                    frame.timestamp_ns + int(self._random.random() * self._max_latency_ns),
                )
                frame = frame.with_timestamp(last_timestamp_ns)
            yield frame
