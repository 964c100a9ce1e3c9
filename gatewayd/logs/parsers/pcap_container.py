"""Scapy's pcap and pcapng readers, corrected where they would misread a file."""

import io
import logging
from typing import Any

from scapy.data import MTU
from scapy.utils import RawPcapNgReader, RawPcapReader

_PCAPNG_MAGIC = b"\x0a\x0d\x0d\x0a"


class _PcapNgReader(RawPcapNgReader):
    def _read_block(self, size: int = MTU) -> Any:
        """Scapy reports a corrupt block as the end of the file."""
        if not self.f.peek(1):  # type: ignore[union-attr]
            raise EOFError
        try:
            return super()._read_block(size)
        except EOFError:
            raise ValueError("a block is truncated or malformed") from None

    def _read_block_shb(self) -> None:
        """Each section numbers its interfaces from 0."""
        self.interfaces.clear()
        super()._read_block_shb()

    def _read_block_idb(self, block: bytes, size: int) -> None:
        """Scapy identifies a packet's interface by its name, which is optional."""
        super()._read_block_idb(block, size)
        self.interfaces[-1][2].setdefault("name", b"can%d" % (len(self.interfaces) - 1))


def open_capture(stream: io.BufferedReader) -> Any:
    """Returns an iterator of each packet and its metadata."""
    logging.getLogger("scapy").setLevel(logging.CRITICAL)  # the caller reports the errors
    is_pcapng = stream.peek(len(_PCAPNG_MAGIC)).startswith(_PCAPNG_MAGIC)
    return (_PcapNgReader if is_pcapng else RawPcapReader)(stream)  # type: ignore[arg-type]
