"""Checks each bus, its queue and its controller."""

import socket
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from gatewayd.gateway.bus.names import get_interface_name, is_adapter
from gatewayd.gateway.bus.netlink import (
    CAN_CTRLMODE_CC_LEN8_DLC,
    CAN_CTRLMODE_FD,
    CAN_CTRLMODE_LISTENONLY,
    BitTiming,
    ControllerSettings,
    InterfaceSettings,
    get_interface_settings,
    has_cangw_route,
)
from gatewayd.gateway.bus.sockets import (
    RECEIVE_BUFFER_BYTES,
    LinkState,
    get_interface_state,
    open_bus,
)
from gatewayd.gateway.doctor.findings import CheckResults

MIN_QUEUE_FRAMES = 8  # must exceed the socket's six frames, or a full queue cannot be polled
FIFO_QDISCS = ("pfifo_fast", "pfifo", "noqueue")
DRIVERS_WITHOUT_RESTART = ("gs_usb", "")  # the kernel rejects `restart-ms`; "" is slcan


def check_bus(
    name: str, bitrate: int, sockets: dict[str, socket.socket], stack: ExitStack
) -> CheckResults:
    """Adds a readable bus to `sockets`; `stack` closes it."""
    if is_adapter(name):
        yield from _check_adapter(name, bitrate)
        return
    bus = stack.enter_context(open_bus(name, bitrate))
    interface = get_interface_name(name)
    state = get_interface_state(bus, interface) if interface else "up"
    if state == "up":
        sockets[name] = bus
        yield "ok", "up"
    elif state == "down":
        yield "problem", f"down; run `ip link set {interface} up`, once it has a bit rate"
    else:
        yield "problem", "bus-off; check the wiring, the termination and the bit rate"
    if interface is None:
        return
    if bus.getsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF) // 2 < RECEIVE_BUFFER_BYTES:
        command = f"sysctl net.core.rmem_max={RECEIVE_BUFFER_BYTES}"
        yield "warning", f"a stall can overflow its receive buffer; run `{command}`"
    if settings := get_interface_settings(interface):
        yield from _check_queue(interface, settings, state)
        if settings.controller:
            yield from check_controller(interface, settings.controller)


def check_controller(interface: str, controller: ControllerSettings) -> CheckResults:
    def suggest(option: str) -> str:
        return f"with it down, run `ip link set {interface} type can {option}`"

    if controller.timing.bitrate:
        yield "ok", _format_timing(controller.timing)
    elif controller.driver:
        yield "problem", f"it has no bit rate; {suggest('bitrate 500000')}"
    else:
        yield "ok", "a serial adapter, whose bit rate slcand sets"
    if controller.modes & CAN_CTRLMODE_FD:
        yield "ok", f"data phase: {_format_timing(controller.data_timing)}"
    if not controller.restart_ms and controller.driver in DRIVERS_WITHOUT_RESTART:
        yield "warning", "its driver has no restart-ms, so bus-off recovery is up to its firmware"
    elif not controller.restart_ms:
        yield "problem", f"it would never recover from bus-off; {suggest('restart-ms 100')}"
    if controller.modes & CAN_CTRLMODE_LISTENONLY:
        yield "warning", f"it is listen-only, so it sends nothing; {suggest('listen-only off')}"
    if controller.supported_modes & ~controller.modes & CAN_CTRLMODE_CC_LEN8_DLC:
        yield "warning", f"a DLC of 9 to 15 is forwarded as 8; {suggest('cc-len8-dlc on')}"


def check_bypass(bus_names: Sequence[str]) -> CheckResults:
    if has_cangw_route(
        [interface for interface in map(get_interface_name, bus_names) if interface]
    ):
        yield (
            "problem",
            "cangw joins the buses, so every frame passes unchecked; start gatewayd if this is "
            "its bypass, or else see `cangw -L` and remove the routes with `cangw -D`",
        )


def _check_adapter(name: str, bitrate: int) -> CheckResults:
    """Opening or closing an adapter resets it, also for a gateway that is using it."""
    from gatewayd.gateway.bus.adapter import parse_adapter_name

    device = str(parse_adapter_name(name, bitrate)["channel"]).partition("@")[0]  # PORT@BAUD
    if device.startswith("/") and not Path(device).exists():
        yield "problem", f"{device} does not exist; connect the adapter, or check its channel"
    else:
        yield "ok", "a valid adapter name; not opened, since that would reset it"


def _check_queue(interface: str, settings: InterfaceSettings, state: LinkState) -> CheckResults:
    if state != "down" and settings.qdisc not in FIFO_QDISCS:
        command = f"tc qdisc replace dev {interface} root pfifo_fast"
        yield "problem", f"{settings.qdisc} may drop frames silently; run `{command}`"
    if settings.qdisc != "noqueue" and settings.queue_length < MIN_QUEUE_FRAMES:
        yield "warning", f"its queue is too short; run `ip link set {interface} txqueuelen 10`"


def _format_timing(timing: BitTiming) -> str:
    if not timing.sample_point_permille:  # an adapter with fixed bit rates reports none
        return f"{timing.bitrate} bit/s"
    return f"{timing.bitrate} bit/s, sample point {timing.sample_point_permille / 10:g} %"
