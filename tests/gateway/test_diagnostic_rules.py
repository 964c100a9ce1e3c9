"""`pass` rules that allow single diagnostic services, as a user writes them."""

import tomllib

import msgspec
import pytest
from support.protocols import build_frames

from gatewayd.common.errors import UserError
from gatewayd.frames.frame import SECOND
from gatewayd.gateway.config import Settings
from gatewayd.gateway.pipeline_adapter import PipelineAdapter

CLEAR, RESET = "7E0#0414FFFFFF", "7E0#021101"


def create_pipeline(rule_keys):
    document = tomllib.loads(f'mode = "protect"\n[[rule]]\naction = "pass"\n{rule_keys}')
    return PipelineAdapter(msgspec.convert(document, Settings), ["can0"], None)


def mark_drops(pipeline, *texts):
    return "".join("." if pipeline.process_frame(frame) else "x" for frame in build_frames(*texts))


@pytest.mark.parametrize(
    ("rule_keys", "texts", "marks"),
    [
        ("id = 0x7E0\nservice = 0x14", [CLEAR, RESET, "7E1#0414FFFFFF", "7E0#023E00"], ".xx."),
        ('service = ["2e", 0x11]', [CLEAR, RESET, "7E0#100A2EF190010203", "7E0#2100"], "x..."),
        ("service = 0x11\necu = 0x12", ["6F1#12021101", "6F1#13021101", RESET], ".xx"),
        ('service = "DM11"\necu = 0', ["18EA00F9#D3FE00", "18EAFFF9#D3FE00"], ".x"),
        (
            'service = 0x14\nwhile = { id = 0x100, bits = "0|8@1+", below = 1 }',
            [CLEAR, "100#00", CLEAR, "100#09", CLEAR, "100#00", 2 * SECOND, CLEAR],
            "x...x.x",
        ),
        (
            "service = 0x14\nuntil = 1970-01-01T01:00:03+01:00",
            [CLEAR, SECOND, CLEAR, -SECOND, CLEAR],
            ".xx",
        ),
    ],
    ids=["one service", "several", "address byte", "J1939", "state", "expiry"],
)
def test_rule_allows_only_its_requests(rule_keys, texts, marks):
    assert mark_drops(create_pipeline(rule_keys), *texts) == marks


def test_expiry_follows_the_wall_clock_of_a_live_gateway():
    pipeline = create_pipeline("service = 0x14\nuntil = 2020-01-01T00:00:00Z")
    pipeline.epoch = 1_700_000_000 * SECOND
    assert mark_drops(pipeline, CLEAR) == "x"


def test_only_a_dropped_request_raises_an_incident_which_names_service_and_ecu():
    pipeline = create_pipeline("service = 0x14")
    mark_drops(pipeline, CLEAR, "6F1#12021101")
    pipeline.finish()
    event = pipeline.take_events()[-1]
    text = msgspec.json.encode(event).decode()
    assert event.finding == "diagnostic"
    assert ("11 (reset) to ECU 12 on 6F1" in text, "7E0" in text) == (True, False)


@pytest.mark.parametrize(
    ("rule_keys", "message"),
    [("service = 0x22", "22 is not one"), ("service = []", "one or more"), ("ecu = 1", "requires")],
)
def test_invalid_allowance_is_refused(rule_keys, message):
    with pytest.raises((UserError, msgspec.ValidationError), match=message):
        create_pipeline(rule_keys)
