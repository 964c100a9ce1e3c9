"""Standard protocols that appear on a bus only now and then."""

from itertools import batched

from gatewayd.frames.frame import EXTENDED_FLAG, MICROSECOND, MILLISECOND
from gatewayd.sim.healthy.sender import Sender
from gatewayd.sim.transfers import generate_isotp_transfers

# NMEA 2000, without the source address.
GLOBAL_REQUEST_ID = EXTENDED_FLAG | 0x18EAFF00
ADDRESS_CLAIM_ID = EXTENDED_FLAG | 0x18EEFF00
PRODUCT_INFORMATION_ID = EXTENDED_FLAG | 0x19F01400
PRODUCT_INFORMATION_BYTES = 134

SDO_REQUEST_BASE, SDO_RESPONSE_BASE = 0x600, 0x580
SDO_BLOCK_SEGMENTS = 127
XCP_COMMAND_ID, XCP_DATA_ID = 0x7A0, 0x7A1


def enumerate_devices(sender: Sender) -> None:
    """An NMEA 2000 display requests every address claim, then each device's product information."""
    addresses = sender.design.sample(range(3, 250), sender.design.randint(10, 40))
    for episode in sender.episodes[:1]:
        sender.send_payload(episode.start, b"\x00\xee\x00", GLOBAL_REQUEST_ID | 2)
        time_ns = episode.start + 300 * MILLISECOND
        sender.send_payload(time_ns, b"\x14\xf0\x01", GLOBAL_REQUEST_ID | 2)
        for address in addresses:
            claim_ns = episode.start + sender.rng.randint(1, 150) * MILLISECOND
            name = sender.design.randbytes(7) + b"\xc0"
            sender.send_payload(claim_ns, name, ADDRESS_CLAIM_ID | address)
            text = sender.design.choices(b"ABCDEFGH 0123456789", k=PRODUCT_INFORMATION_BYTES)
            for index, part in enumerate(batched([len(text), *text], 7, strict=False)):
                time_ns += MILLISECOND
                data = bytes([0x40 | index, *part]).ljust(8, b"\xff")
                sender.send_payload(time_ns, data, PRODUCT_INFORMATION_ID | address)


def download_sdo_blocks(sender: Sender) -> None:
    """A CANopen client downloads three blocks, with segments back to back."""
    node_id = sender.design.randint(0x20, 0x7F)
    client_id, server_id = SDO_REQUEST_BASE + node_id, SDO_RESPONSE_BASE + node_id
    size = (3 * SDO_BLOCK_SEGMENTS * 7).to_bytes(4, "little")
    dialogue = [(client_id, b"\xc6\x00\x20\x01" + size), (server_id, b"\xa4\x00\x20\x01\x7f")]
    for block in range(3):
        for number in range(1, SDO_BLOCK_SEGMENTS + 1):
            is_last = (block, number) == (2, SDO_BLOCK_SEGMENTS)
            dialogue.append((client_id, bytes([is_last << 7 | number]) + sender.rng.randbytes(7)))
        dialogue.append((server_id, b"\xa2\x7f\x7f"))
    dialogue += [(client_id, b"\xc1\x12\x34"), (server_id, b"\xa1")]
    for episode in sender.episodes[:1]:
        time_ns, last_id = episode.start, client_id
        for can_id, data in dialogue:
            time_ns += 500 * MICROSECOND if can_id == last_id else 5 * MILLISECOND
            sender.send_payload(time_ns, data.ljust(8, b"\0"), can_id)
            last_id = can_id


def measure_with_xcp(sender: Sender) -> None:
    """A calibration tool starts a measurement list of four packets per cycle."""
    period = sender.choose_period(10, 20)
    for episode in sender.episodes[:1]:
        sender.send_payload(episode.start, b"\xff\x00", XCP_COMMAND_ID)
        response = b"\xff\x05\x00\x08\x08\x00\x01\x01"
        sender.send_payload(episode.start + 2 * MILLISECOND, response, XCP_DATA_ID)
        for time_ns in episode[period::period]:
            for packet in range(4):
                values = [sender.read_speed(time_ns) * factor & 0xFFFF for factor in (1, 3, 7)]
                data = bytes([packet]) + b"".join(value.to_bytes(2, "little") for value in values)
                sender.send_payload(time_ns + packet * MILLISECOND, data + b"\0", XCP_DATA_ID)


def read_with_isotp(sender: Sender) -> None:
    """A tester reads 4 kB over ISO-TP, on a pair of IDs that the manufacturer chose."""
    for episode in sender.episodes[:1]:
        sender.frames += generate_isotp_transfers(
            episode.start, sender.can_id, sender.can_id + 1, 1
        )
