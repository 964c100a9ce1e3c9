"""A small model with declared signals, and pipelines configured by TOML rules."""

import tomllib

import msgspec
from support.builders import COUNTER, PERIOD, SUM_CHECKSUM, build_message, build_model

from gatewayd.frames.frame import make_frame
from gatewayd.gateway.config import Settings
from gatewayd.gateway.pipeline_adapter import PipelineAdapter
from gatewayd.model.definitions import define_signal

SPEED_ID, TORQUE_ID, OPAQUE_ID = 0x100, 0x2E4, 0x300


def build_rule_model():
    speed = define_signal("Speed", 0, 16, False, False, scale=0.01)
    torque = define_signal("Torque", 7, 16, True, True, scale=0.5)
    protection = {"counters": [COUNTER], "checksum": SUM_CHECKSUM}
    return build_model(
        build_message(SPEED_ID, name="Brake", definitions=[speed]),
        build_message(TORQUE_ID, name="Steer", definitions=[torque], **protection),
        build_message(OPAQUE_ID, name="Secure", definitions=[speed], opaque=True),
    )


def parse_settings(*rules):
    """Each rule is the body of a TOML inline table."""
    document = tomllib.loads(f"rule = [{', '.join(f'{{{rule}}}' for rule in rules)}]")
    return msgspec.convert(document | {"mode": "protect"}, Settings)


def create_rule_pipeline(*rules):
    return PipelineAdapter(parse_settings(*rules), ["can0"], build_rule_model())


def make_speed_frame(slot, speed):
    return make_frame(slot * PERIOD, SPEED_ID, round(100 * speed).to_bytes(8, "little"))
