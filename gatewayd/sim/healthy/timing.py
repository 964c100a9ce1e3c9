"""Single senders whose frames do not keep one period."""

from gatewayd.frames.frame import MILLISECOND, SECOND
from gatewayd.sim.healthy.sender import Sender


def change_period(sender: Sender) -> None:
    """Send several times faster during an episode, as a transmission does while it shifts."""
    fast_period = sender.choose_period(5, 10, 20, 50)
    slow_period = fast_period * sender.design.choice([2, 5, 10])
    for index, time_ns in enumerate(sender.generate_times(fast_period)):
        is_fast = sender.find_episode(time_ns) is not None
        if is_fast or index % (slow_period // fast_period) == 0:
            sender.send_content(time_ns, sender.read_speed(time_ns).to_bytes(2) + bytes([is_fast]))


def dither_on_change(sender: Sender) -> None:
    """Send periodically and on change, with a value that sits on a rounding boundary."""
    task_period = sender.choose_period(10, 20)
    tasks_per_period, last_value = sender.design.choice([5, 10, 50]), 0
    base_value = sender.design.randrange(255)
    for index, time_ns in enumerate(sender.generate_times(task_period)):
        value = base_value + bool(sender.find_episode(time_ns) and sender.rng.random() < 0.4)
        if value != last_value or index % tasks_per_period == 0:
            sender.send_content(time_ns, bytes([0x40, value, 0x12]))
        last_value = value


def repeat_on_event(sender: Sender) -> None:
    """Send each new state several times in quick succession, between the periodic frames."""
    times = list(sender.generate_times(sender.choose_period(100, 200, 1000)))
    gap, repeat_count = sender.choose_period(2, 10, 20), sender.design.choice([3, 5])
    for episode in sender.episodes:
        for edge in (episode.start, episode.stop):
            times += range(edge, edge + repeat_count * gap, gap)
    states = sender.design.randbytes(3), sender.design.randbytes(3)
    for time_ns in sorted(times):
        sender.send_content(time_ns, states[sender.find_episode(time_ns) is not None])


def pulse_button(sender: Sender) -> None:
    """Send a button as pressed only in an extra frame; the periodic frames say released."""
    events = [(time_ns, 0) for time_ns in sender.generate_times(sender.choose_period(50, 100, 200))]
    button = 1 << sender.design.randrange(8)
    for episode in sender.episodes:
        events += [(time_ns, button) for time_ns in episode[:: 430 * MILLISECOND]]
    for time_ns, buttons in sorted(events):
        sender.send_content(time_ns, bytes([0x10, buttons]))


def send_text(sender: Sender) -> None:
    """Send a display text in numbered segments, between the frames of a periodic status."""
    events = [(time_ns, b"\0\1") for time_ns in sender.generate_times(sender.choose_period(100))]
    gap = sender.choose_period(1, 5, 10)
    for episode in sender.episodes:
        for number in range(1, sender.rng.randint(4, 12)):
            text = bytes(sender.rng.choices(b" abcdefghilmnoprstu", k=7))
            events.append((episode.start + number * gap, bytes([number]) + text))
    for time_ns, data in sorted(events):
        sender.send_payload(time_ns, data.ljust(8, b"\0"))


def authenticate_key(sender: Sender) -> None:
    """Send a challenge of six random frames three times, on the ID of a periodic status."""
    events = [(time_ns, bytes(8)) for time_ns in sender.generate_times(sender.choose_period(100))]
    gap = sender.choose_period(1, 2, 10)
    for episode in sender.episodes[:1]:
        for start_ns in range(episode.start, episode.start + SECOND, 350 * MILLISECOND):
            events += [(start_ns + index * gap, sender.rng.randbytes(8)) for index in range(6)]
    for time_ns, data in sorted(events):
        sender.send_payload(time_ns, data)


def add_instance(sender: Sender) -> None:
    """Send a second engine's values on the first one's ID, told apart by an instance byte."""
    period = sender.choose_period(50, 100)
    offset = sender.design.choice([MILLISECOND, period // 2])
    start_ns = sender.episodes[0].start if sender.episodes else sender.end_ns
    for time_ns in sender.generate_times(period):
        for instance in range(1 + (time_ns >= start_ns)):
            speed = sender.read_speed(time_ns) // (1 + instance) + 3000
            data = bytes([instance]) + speed.to_bytes(2, "little") + bytes([40 + 9 * instance])
            sender.send_payload(time_ns + instance * offset, data.ljust(8, b"\xff"))
