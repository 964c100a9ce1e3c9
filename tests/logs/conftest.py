import random

import pytest
from support.logs import read_log

from gatewayd.frames.frame import EXTENDED_FLAG, SECOND, make_frame


@pytest.fixture(scope="session")
def read_text(tmp_path_factory):
    """Reads content from a file whose name does not reveal the format."""
    path = tmp_path_factory.mktemp("logs") / "recording"

    def read_content(content, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_log(path, **options)

    return read_content


@pytest.fixture(scope="session")
def frames():
    """Two frames of every classic length."""
    rng = random.Random(1)
    ids = [0x0, 0x2A, 0x316, 0x43F, 0x7FF, 0x18F, 0x5F0, EXTENDED_FLAG | 0x18FEF100, 0x260]
    start_ns = 1_700_000_000 * SECOND
    return [
        make_frame(start_ns + (index + 1) * 1_234_000, ids[index % 9], rng.randbytes(index % 9))
        for index in range(18)
    ]
