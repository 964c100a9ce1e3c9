"""Loops and echoes: on two modelled buses in simulated time, and then on the daemon."""

import heapq
import itertools
import time
from collections import Counter, deque

import pytest
from support.live import NO_EXPIRY, GatewayProcess, make_numbered_frames, wait_until

from gatewayd.frames.frame import MICROSECOND, MILLISECOND, SECOND, Frame, make_frame
from gatewayd.gateway.live.loop_guard import ORIGINAL, LoopGuard

FRAME_DURATION_NS = 250 * MICROSECOND
MAX_AGE_NS = 50 * MILLISECOND


class SimulatedNetwork:
    """Two 500 kbit/s buses, the guard between them, and optionally another bridge or an echo."""

    def __init__(
        self,
        bridged=(),
        echoing=(),
        delay=200 * MICROSECOND,
        fault_end_ns=99 * SECOND,
        routed_id=None,
    ):
        self.bridged, self.echoing, self.delay, self.fault_end_ns = (
            bridged,
            echoing,
            delay,
            fault_end_ns,
        )
        self.routed_id = routed_id  # the one ID that the bridge carries, if not all
        self.guard = LoopGuard()
        self.bus_frames = [[], []]
        self.forwarded = []
        self.held = []  # each frame that a probe delayed, with the delay
        self._free_at, self._probe_frames = [0, 0], [None, None]
        self._queues, self._is_blocked = [deque(), deque()], [False, False]
        self._probe_start_ns = [0, 0]
        self._event_heap, self._order = [], itertools.count()

    def run(self, frames):
        for frame in frames:
            self._schedule(frame.timestamp_ns, self._transmit, frame, frame.channel_index, "ecu")
        while self._event_heap and self._event_heap[0][0] < frames[-1].timestamp_ns + SECOND:
            self.now, _, action, arguments = heapq.heappop(self._event_heap)
            action(*arguments)
        return self

    def _schedule(self, time, action, *arguments):
        heapq.heappush(self._event_heap, (time, next(self._order), action, arguments))

    def _transmit(self, frame, channel_index, sender):
        if sender == "bridge" and self._free_at[channel_index] > self.now + 16 * FRAME_DURATION_NS:
            return  # its queue is full
        self._free_at[channel_index] = (
            max(self._free_at[channel_index], self.now) + FRAME_DURATION_NS
        )
        self._schedule(self._free_at[channel_index], self._deliver, frame, channel_index, sender)

    def _deliver(self, original, channel_index, sender):
        frame = Frame(
            self.now,
            original.can_id,
            original.length,
            original.head,
            original.tail,
            original.flags,
            channel_index,
        )
        self.bus_frames[channel_index].append(frame)
        is_faulty = self.now < self.fault_end_ns and self.routed_id in (None, frame.can_id)
        if is_faulty and channel_index in self.bridged and sender != "bridge":
            self._schedule(
                self.now + self.delay, self._transmit, frame, 1 - channel_index, "bridge"
            )
        is_received = sender != "us" or (is_faulty and channel_index in self.echoing)
        if is_received and self.guard.classify_frame(frame) == ORIGINAL:
            self._queues[channel_index].append(frame)
            is_cancelled = self._probe_frames[channel_index] and not self.guard.is_holding(
                channel_index
            )
            if is_cancelled or not self._is_blocked[channel_index]:
                self._flush(channel_index)

    def _end_hold(self, frame):
        if self._probe_frames[frame.channel_index] is frame:
            self._flush(frame.channel_index)

    def _flush(self, channel_index):
        queue, self._is_blocked[channel_index] = self._queues[channel_index], True
        if probe_frame := self._probe_frames[channel_index]:
            self.held += [
                (f, self.now - max(f.timestamp_ns, self._probe_start_ns[channel_index]))
                for f in queue
            ]
            self._probe_frames[channel_index] = None
        while queue:
            if self.now - queue[0].timestamp_ns <= MAX_AGE_NS or queue[0] is probe_frame:
                if self._free_at[1 - channel_index] > self.now + 6 * FRAME_DURATION_NS:
                    return self._schedule(self.now + FRAME_DURATION_NS, self._flush, channel_index)
                if hold_ns := self.guard.get_hold_duration(queue[0], self.now):
                    self._probe_frames[channel_index], self._probe_start_ns[channel_index] = (
                        queue[0],
                        self.now,
                    )
                    return self._schedule(self.now + hold_ns, self._end_hold, queue[0])
                self.guard.record_sent(queue[0], self.now)
                self.forwarded.append(queue[0])
                self._transmit(queue[0], 1 - channel_index, "us")
            queue.popleft()
        self._is_blocked[channel_index] = False
        return None


def count_payloads(frames):
    return Counter((frame.can_id, frame.data) for frame in frames)


def select_frames_after(frames, time):
    return [frame for frame in frames if frame.timestamp_ns > time]


FAULTS = {
    "both ways": {"bridged": (0, 1)},
    "both ways, slowly": {"bridged": (0, 1), "delay": 2 * MILLISECOND},
    "one way": {"bridged": (1,)},
    "one echo": {"echoing": (1,)},
    "two echoes": {"echoing": (0, 1)},
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("seed", [1, 2])
def test_loop_converges_to_about_one_copy_of_every_frame(drive, fault, seed):
    frames = drive(2, seed)
    network = SimulatedNetwork(**FAULTS[fault]).run(frames)
    late = select_frames_after(frames, SECOND)
    assert len(select_frames_after(network.bus_frames[1], SECOND)) < 1.2 * len(late)
    assert len(select_frames_after(network.bus_frames[0], SECOND)) < (
        2.1 if fault == "one way" else 1.2
    ) * len(late)
    assert not count_payloads(late) - count_payloads(
        select_frames_after(network.bus_frames[1], SECOND)
    )


@pytest.mark.parametrize("fault", [name for name in FAULTS if name != "one echo"])
def test_single_frame_stops_circulating(fault):
    network = SimulatedNetwork(**FAULTS[fault]).run([make_frame(SECOND, 0x123, b"x")])
    assert not select_frames_after(network.bus_frames[1], SECOND + 400 * MILLISECOND)


@pytest.mark.parametrize("fault", FAULTS)
def test_forwarding_resumes_when_the_loop_is_removed(drive, fault):
    frames = drive(3)
    network = SimulatedNetwork(**FAULTS[fault], fault_end_ns=SECOND).run(frames)
    assert not count_payloads(select_frames_after(frames, 2 * SECOND)) - count_payloads(
        select_frames_after(network.forwarded, 2 * SECOND)
    )


@pytest.mark.parametrize("channel_indexes", [(0,), (0, 1)], ids=["one channel", "both channels"])
@pytest.mark.parametrize("period", [1000, 2000, 3900, 5000, 8000, 10_000])
@pytest.mark.parametrize("burst", [1, 3])
def test_repeating_sender_loses_nothing_and_is_rarely_probed(period, channel_indexes, burst):
    times = range(0, 4 * SECOND, period * burst * MICROSECOND)
    frames = [make_frame(t, 0x10, b"same", 0, s) for t in times for s in channel_indexes * burst]
    network = SimulatedNetwork().run(frames)
    assert len(network.forwarded) == len(frames)
    assert len(network.held) < 0.03 * len(frames)
    assert all(wait <= 12 * MILLISECOND for _, wait in network.held)


def make_periodic_frames(
    period, can_id, channel_index=0, payload=lambda index: b"constant", start=0, seconds=3
):
    times = range(start * MICROSECOND, seconds * SECOND, period * MICROSECOND)
    return [make_frame(t, can_id, payload(n), 0, channel_index) for n, t in enumerate(times)]


def encode_counter(index):
    return index.to_bytes(8)


def sort_by_time(frames):
    return sorted(frames, key=lambda frame: frame.timestamp_ns)


LOOP_FREE_TRAFFIC = {
    "a fast constant": make_periodic_frames(1000, 0x10),
    "two fast constants": make_periodic_frames(1000, 0x10) + make_periodic_frames(2000, 0x11),
    "a fast multiplex": make_periodic_frames(
        1000, 0x10, payload=lambda index: encode_counter(index % 3)
    ),
    "bursts of repeats": make_periodic_frames(500_000, 0x10) * 40,
    "equal IDs": [
        f
        for n in range(8)
        for s in (0, 1)
        for f in make_periodic_frames(10_000, n, s, start=n * 900)
    ],
    "equal IDs, one late": make_periodic_frames(10_000, 0x10)
    + make_periodic_frames(10_000, 0x10, 1, start=1500),
    "fast equal IDs": make_periodic_frames(2000, 0x10)
    + make_periodic_frames(2000, 0x10, 1, start=700),
}


@pytest.mark.parametrize("repeats", LOOP_FREE_TRAFFIC)
def test_repeats_among_other_frames_are_not_delayed(repeats):
    others = make_periodic_frames(40_000, 0x200, 0, encode_counter) + make_periodic_frames(
        40_000, 0x201, 1, encode_counter
    )
    network = SimulatedNetwork().run(frames := sort_by_time(LOOP_FREE_TRAFFIC[repeats] + others))
    assert (network.held, len(network.forwarded)) == ([], len(frames))


@pytest.mark.parametrize("arrival_us", range(50_500, 58_000, 1000))
def test_new_frame_cancels_the_probe_of_a_repeating_sender(arrival_us):
    other = make_frame(arrival_us * MICROSECOND, 0x200, b"brake")
    network = SimulatedNetwork().run(
        sort_by_time([*make_periodic_frames(1000, 0x10, seconds=1), other])
    )
    assert network.held
    assert not [wait for frame, wait in network.held if frame.can_id == 0x200 and wait]


def test_loop_of_one_id_is_limited_among_other_traffic(drive):
    frames = sort_by_time(
        drive(2) + make_periodic_frames(20_000, 0x7A, 0, encode_counter, seconds=2)
    )
    network = SimulatedNetwork(bridged=(1,), routed_id=0x7A).run(frames)
    assert (
        sum(frame.can_id == 0x7A for frame in select_frames_after(network.bus_frames[1], SECOND))
        < 500
    )


def test_clean_drive_is_never_held(drive):
    assert not SimulatedNetwork().run(drive(10)).held


def test_daemon_suppresses_a_loop_and_logs_it_once(buses):
    bus_a, bus_b = buses[0], buses[1]
    bus_b.start_receiving(on_message=bus_a.send)
    with GatewayProcess(buses, *NO_EXPIRY).wait_until_ready() as gateway:
        bus_a.send(*make_numbered_frames(1))
        gateway.wait_for_log("return in a loop")
        wait_until(bus_b.is_idle)
        gateway.stop()
    assert len(gateway.find_log_lines("in a loop")) == 1


def test_daemon_does_not_forward_echoes(buses):
    bus_a, bus_b = buses[0].start_receiving(), buses[1]
    bus_b.start_receiving(on_message=bus_b.send)
    with GatewayProcess(buses, *NO_EXPIRY).wait_until_ready() as gateway:
        for index in range(20_000):
            bus_a.send(*make_numbered_frames(1, start=index))
            time.sleep(0.001)
            if gateway.find_log_lines("the echoes are not forwarded"):
                break
        assert gateway.stop()[1]["lost"]["echo"] > 0
    assert bus_b.get_all_received() == make_numbered_frames(index + 1)
