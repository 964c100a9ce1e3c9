"""Queries rtnetlink for an interface's settings and for `cangw` routes."""

import socket
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

MESSAGE_HEADER = struct.Struct("IHHII")
RTM_GETLINK, RTM_GETROUTE = 18, 26
DUMP_REQUEST_FLAGS = 0x301  # NLM_F_REQUEST | NLM_F_DUMP
NLMSG_MIN_TYPE = 16  # lower types are control messages, which end a dump
NLA_TYPE_MASK = 0x3FFF

# From linux/if_link.h, linux/can/netlink.h and linux/can/gw.h.
IFLA_IFNAME, IFLA_QDISC, IFLA_TXQLEN, IFLA_LINKINFO = 3, 6, 13, 18
IFLA_INFO_KIND, IFLA_INFO_DATA = 1, 2
IFLA_CAN_BITTIMING, IFLA_CAN_STATE, IFLA_CAN_CTRLMODE, IFLA_CAN_RESTART_MS = 1, 4, 5, 6
IFLA_CAN_DATA_BITTIMING, IFLA_CAN_CTRLMODE_EXT, IFLA_CAN_CTRLMODE_SUPPORTED = 9, 17, 1
CAN_CTRLMODE_LISTENONLY, CAN_CTRLMODE_FD, CAN_CTRLMODE_CC_LEN8_DLC = 0x02, 0x20, 0x100
CAN_STATE_BUS_OFF = 3
CAN_BITRATE_UNKNOWN = 0xFFFF_FFFF
CGW_SRC_IF, CGW_DST_IF = 9, 10


class BitTiming(NamedTuple):
    bitrate: int  # 0 if the kernel does not know it
    sample_point_permille: int


class ControllerSettings(NamedTuple):
    driver: str  # empty for a serial adapter (slcan), which has no parent device
    timing: BitTiming
    data_timing: BitTiming
    restart_ms: int
    modes: int  # CAN_CTRLMODE_* bits
    supported_modes: int
    is_bus_off: bool


class InterfaceSettings(NamedTuple):
    qdisc: str
    queue_length: int
    controller: ControllerSettings | None  # None for a virtual interface


def get_interface_settings(interface: str) -> InterfaceSettings | None:
    for link in _dump_objects(RTM_GETLINK, socket.AF_UNSPEC, header_size=16):
        if _decode_string(link[IFLA_IFNAME]) == interface:
            link_info = _parse_attributes(link.get(IFLA_LINKINFO, b""))
            is_controller = _decode_string(link_info.get(IFLA_INFO_KIND, b"")) == "can"
            return InterfaceSettings(
                qdisc=_decode_string(link.get(IFLA_QDISC, b"")),
                queue_length=_decode_u32(link.get(IFLA_TXQLEN, b"")),
                controller=_parse_controller(interface, link_info) if is_controller else None,
            )
    return None


def has_cangw_route(interfaces: Sequence[str]) -> bool:
    """Whether a `cangw` route copies frames from one of `interfaces` to another."""
    indexes = {index for index, name in socket.if_nameindex() if name in interfaces}
    return any(
        len({_decode_u32(route.get(key, b"")) for key in (CGW_SRC_IF, CGW_DST_IF)} & indexes) == 2
        for route in _dump_objects(RTM_GETROUTE, socket.AF_CAN, header_size=4)
    )


def _parse_controller(interface: str, link_info: dict[int, bytes]) -> ControllerSettings:
    attributes = _parse_attributes(link_info.get(IFLA_INFO_DATA, b""))
    mode_attributes = _parse_attributes(attributes.get(IFLA_CAN_CTRLMODE_EXT, b""))
    driver_link = Path("/sys/class/net", interface, "device/driver")
    return ControllerSettings(
        driver=driver_link.resolve().name if driver_link.exists() else "",
        timing=_parse_bit_timing(attributes.get(IFLA_CAN_BITTIMING, b"")),
        data_timing=_parse_bit_timing(attributes.get(IFLA_CAN_DATA_BITTIMING, b"")),
        restart_ms=_decode_u32(attributes.get(IFLA_CAN_RESTART_MS, b"")),
        modes=_decode_u32(attributes.get(IFLA_CAN_CTRLMODE, b"")[4:]),  # after the mask
        supported_modes=_decode_u32(mode_attributes.get(IFLA_CAN_CTRLMODE_SUPPORTED, b"")),
        is_bus_off=_decode_u32(attributes.get(IFLA_CAN_STATE, b"")) == CAN_STATE_BUS_OFF,
    )


def _parse_bit_timing(data: bytes) -> BitTiming:
    bitrate = _decode_u32(data)
    return BitTiming(0 if bitrate == CAN_BITRATE_UNKNOWN else bitrate, _decode_u32(data[4:]))


def _dump_objects(request: int, family: int, header_size: int) -> Iterator[dict[int, bytes]]:
    """Yields each object's attributes. Without the can-gw module, other families reply instead."""
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as netlink:
        payload_offset = MESSAGE_HEADER.size + header_size
        header = MESSAGE_HEADER.pack(payload_offset, request, DUMP_REQUEST_FLAGS, 0, 0)
        netlink.send(header + bytes([family]).ljust(header_size, b"\0"))
        while response := netlink.recv(1 << 16):
            while response:
                size, message_type, *_ = MESSAGE_HEADER.unpack_from(response)
                if message_type < NLMSG_MIN_TYPE:
                    return
                if response[MESSAGE_HEADER.size] == family:
                    yield _parse_attributes(response[payload_offset:size])
                response = response[_align_size(size) :]


def _parse_attributes(data: bytes) -> dict[int, bytes]:
    attributes = {}
    while data:
        size, attribute_type = struct.unpack_from("HH", data)
        attributes[attribute_type & NLA_TYPE_MASK] = data[4:size]
        data = data[_align_size(size) :]
    return attributes


def _align_size(size: int) -> int:
    return (size + 3) & ~3


def _decode_u32(data: bytes) -> int:
    return int.from_bytes(data[:4], "little")


def _decode_string(data: bytes) -> str:
    return data.rstrip(b"\0").decode(errors="replace")
