"""Matching IDs to the messages of several databases."""

import math
import re
import struct

import pytest
from support.cli import run_gatewayd
from support.vehicles import learn_from_frames

from gatewayd.common.errors import UserError
from gatewayd.frames.frame import EXTENDED_FLAG, MILLISECOND, make_frame
from gatewayd.learning.dbc.catalogue import MessageCatalogue
from gatewayd.learning.dbc.export import export_dbc
from gatewayd.learning.dbc.loader import load_dbc
from gatewayd.logs.writer import write_log
from gatewayd.model.storage import load_model

J1939_ATTRIBUTES = 'BA_DEF_ "ProtocolType" STRING ;\nBA_ "ProtocolType" "J1939";\n'


def write_dbc(path, ids_by_name, attributes="", encoding="ascii", unit=""):
    messages = [
        f'BO_ {can_id} {name}: 8 Ecu\n SG_ Value : 0|16@1+ (1,0) [0|0] "{unit}" Ecu\n'
        for name, can_id in ids_by_name.items()
    ]
    path.write_text("".join(['VERSION ""\nBU_: Ecu\n', *messages, attributes]), encoding)
    return path


@pytest.mark.parametrize(
    ("declared_id", "bus_id", "attributes", "is_match"),
    [
        (0x0CF004FE, 0x0CF00400, "", True),
        (0x0CF00401, 0x18F00400, J1939_ATTRIBUTES, True),
        (0x0CF00401, 0x0CF00400, "", False),
        (0x0C00FEFE, 0x0C000F03, J1939_ATTRIBUTES, True),  # another destination
        (0x0CF004FE, 0x0CF00300, J1939_ATTRIBUTES, False),
        (0x0CF004FE, 0x0DF00400, J1939_ATTRIBUTES, False),  # another data page
        (0x18FF1021, 0x18FF1022, J1939_ATTRIBUTES, False),  # proprietary to another source
        (0x18FF1021, 0x0CFF1021, J1939_ATTRIBUTES, True),
    ],
)
def test_j1939_messages_match_by_pgn(tmp_path, declared_id, bus_id, attributes, is_match):
    dbc = load_dbc(write_dbc(tmp_path / "a", {"Engine": declared_id | EXTENDED_FLAG}, attributes))
    message = MessageCatalogue([dbc], ["can0"]).find_message(bus_id | EXTENDED_FLAG, 0, 8)
    assert (message is not None) == is_match


def test_closest_source_address_is_preferred(tmp_path):
    ids = {"Other": 0x8CF00405, "Any": 0x8CF004FE, "Own": 0x98F00400}
    catalogue = MessageCatalogue(
        [load_dbc(write_dbc(tmp_path / "a", ids, J1939_ATTRIBUTES))], ["c"]
    )
    names = [catalogue.find_message(can_id, 0, 8).name for can_id in (0x8CF00400, 0x8CF00401)]
    assert names == ["Own", "Any"]


def test_unknown_channel_is_rejected_with_the_known_ones(tmp_path):
    dbc = load_dbc(write_dbc(tmp_path / "a", {"Door": 256}), channel="body")
    with pytest.raises(UserError, match="'body', but the logs have can0, can1"):
        MessageCatalogue([dbc], ["can0", "can1"])


def test_learn_applies_each_database_to_its_channel(tmp_path):
    speeds = [round(1000 + 900 * math.sin(n / 40)) for n in range(600)]
    frames = [
        make_frame(10 * n * MILLISECOND, 256, struct.pack("<H5xB", speed, channel), 0, channel)
        for n, speed in enumerate(speeds)
        for channel in (0, 1)
    ]
    write_log(tmp_path / "drive.log", frames, ["can0", "can1"])
    general = write_dbc(tmp_path / "a=b.dbc", {"Speed": 256})
    body = write_dbc(tmp_path / "body.dbc", {"Door": 256}, encoding="gbk", unit="度")
    run_gatewayd(
        *("learn", tmp_path / "drive.log", "--model", tmp_path / "model"),
        *("--dbc", general, "--dbc", f"can1={body}", "--dbc-encoding", "gbk"),
    )
    model = load_model(tmp_path / "model")
    assert [message.name for message in model.messages] == ["Speed", "Door"]
    assert [signal.unit for signal in model.signals] == ["", "度"]


def test_sources_of_one_pgn_are_exported_under_distinct_names(tmp_path):
    frames = [make_frame(10 * n * MILLISECOND, 0x8CF00400 + n % 2, bytes(8)) for n in range(300)]
    dbc = load_dbc(write_dbc(tmp_path / "a", {"Engine": 0x8CF004FE}))
    text = export_dbc(learn_from_frames(frames, dbc=dbc))
    assert re.findall(r"BO_ \d+ (\w+):", text) == ["Engine_0CF00400", "Engine_0CF00401"]
