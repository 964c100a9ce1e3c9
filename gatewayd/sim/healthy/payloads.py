"""Periodic senders whose payloads mislead layout inference or plausibility checks."""

from gatewayd.frames.frame import SECOND
from gatewayd.sim.healthy.sender import Sender


def set_flag_above_signal(sender: Sender) -> None:
    """Send a status bit directly above a 15-bit speed."""
    for time_ns in sender.generate_times(sender.choose_period(10, 20)):
        flag = sender.find_episode(time_ns) is not None
        sender.send_content(
            time_ns, (flag << 15 | sender.read_speed(time_ns)).to_bytes(2, "little")
        )


def move_idle_bytes(sender: Sender) -> None:
    """Change bits that are otherwise constant, and that the checksum treats differently."""
    is_xor = sender.design.random() < 0.5
    for index, time_ns in enumerate(sender.generate_times(sender.choose_period(10, 20))):
        is_active = sender.find_episode(time_ns) is not None
        value = sender.read_speed(time_ns) // 64 if is_active else 0
        # While `value` is 0, a sum and an XOR agree. Neither covers the last data byte.
        checksum = index % 16 ^ value & 0xFF if is_xor else index % 16 + value
        data = [index % 16, value & 0xFF, 0, 0, 0, 0, 0x24 * is_active, checksum & 0xFF]
        sender.send_payload(time_ns, bytes(data))


def add_pages(sender: Sender) -> None:
    """Cycle through more multiplexer pages during an episode. Each page is dense and constant."""
    usual_count = sender.design.choice([3, 4, 12])
    pages = [sender.design.randbytes(7) for _ in range(usual_count + 8)]
    if sender.design.random() < 0.5:  # the usual pages are blank, so the index is like a counter
        pages[:usual_count] = [bytes(7)] * usual_count
    page = 0
    for time_ns in sender.generate_times(sender.choose_period(10, 20, 50)):
        page = page + 1 if page + 1 < usual_count + 8 * bool(sender.find_episode(time_ns)) else 0
        sender.send_payload(time_ns, bytes([page]) + pages[page])


def shift_container(sender: Sender) -> None:
    """Send a CAN FD container whose PDUs move up while the first one is absent."""
    for time_ns in sender.generate_times(sender.choose_period(20, 50)):
        speed = sender.read_speed(time_ns)
        values = {0x11: speed, 0x22: 40_000 - speed // 2, 0x33: 900 + speed // 16}
        pdus = [bytes([0, 0, key, 4, *value.to_bytes(2), 0, 0]) for key, value in values.items()]
        data = b"".join(pdus[sender.find_episode(time_ns) is not None :])
        sender.send_payload(time_ns, data.ljust(24, b"\0"))


def freeze_signal(sender: Sender) -> None:
    """Hold a signal's last value while its sensor is off, then resume at the true value."""
    value = 0
    for time_ns in sender.generate_times(sender.choose_period(10, 20)):
        if sender.find_episode(time_ns) is None:
            value = sender.read_speed(time_ns)
        sender.send_content(time_ns, value.to_bytes(2))


def spin_wheels(sender: Sender) -> None:
    """Let the two driven wheels spin up to 40 km/h above the vehicle's speed."""
    for time_ns in sender.generate_times(sender.choose_period(10, 20)):
        slip = 0.0
        if episode := sender.find_episode(time_ns):
            ramp_seconds = min(time_ns - episode.start, episode.stop - time_ns) / SECOND
            slip = 4000 * min(ramp_seconds, 1.0)
        speeds = [sender.read_speed(time_ns) + round(slip) * (wheel < 2) for wheel in range(4)]
        sender.send_payload(time_ns, b"".join(speed.to_bytes(2) for speed in speeds))


def send_rolling_code(sender: Sender) -> None:
    """Replace an idle payload with a few random ones, as an immobiliser does at start-up."""
    period = sender.choose_period(20, 100)
    for time_ns in sender.generate_times(period):
        episode = sender.find_episode(time_ns)
        is_code = episode is not None and time_ns - episode.start < 2 * period
        sender.send_payload(time_ns, sender.rng.randbytes(8) if is_code else bytes(8))
