"""XCP and CCP sessions. `e` marks a frame that a session expects."""

import re

import pytest
from support.protocols import grade_texts

from gatewayd.engine.transport.calibration import CONNECT_TIMEOUT_NS

XCP_CONNECT, XCP_RESPONSE = "550#FF00", "551#FF15C00808000101"
CCP_CONNECT, CCP_RESPONSE = "550#01C8 3900 00000000", "551#FF00C8 0000000000"
DATA = "551#00D3F2FBF3F4F5F6"


@pytest.mark.parametrize(
    ("texts", "grades"),
    [
        ([XCP_CONNECT, XCP_RESPONSE, "550#DD01", DATA, "550#40FF", "550#DDFF"], ".eee.."),
        ([CCP_CONNECT, CCP_RESPONSE, "550#08C9 0100 00000000", DATA, "550#40FF"], ".eee."),
        ([XCP_CONNECT, CONNECT_TIMEOUT_NS, XCP_RESPONSE, DATA], "..."),
        ([XCP_RESPONSE, DATA], ".."),
        ([XCP_CONNECT, "551#FF15C00808000201", DATA], "..."),
        ([XCP_CONNECT, "550#FF15C00808000101", "550#00D3"], "..."),
        ([CCP_CONNECT, "551#FF00C9 0000000001", DATA], "..."),
    ],
    ids=["XCP", "CCP", "late", "no CONNECT", "version", "same ID", "counter"],
)
def test_answered_connect_opens_a_session(texts, grades):
    assert re.sub("[^e]", ".", grade_texts(*texts)) == grades
