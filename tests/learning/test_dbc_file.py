import re

import pytest

from gatewayd.common.errors import UserError
from gatewayd.learning.dbc.loader import MAX_DBC_BYTES, load_dbc

DBC = """VERSION ""

NS_ :
    CM_
    BA_DEF_

BU_: Engine

BO_ 256 Speed: 8 Engine
 SG_ Kph : 0|16@1+ (0.01,0) [0|300] "km/h" Engine

BO_ 257 Heat: 8 Engine
 SG_ Oil : 0|8@1+ (1,-40) [0|0] "°C" Engine

CM_ BO_ 256 "Two lines,
the second here";
BA_DEF_ BO_ "GenMsgCycleTime" INT 0 1000;
BA_ "GenMsgCycleTime" BO_ 256 20;
"""


@pytest.fixture
def load_text(tmp_path):
    def write_and_load(text, encoding="cp1252"):
        (tmp_path / "car.dbc").write_text(text, encoding)
        return load_dbc(tmp_path / "car.dbc")

    return write_and_load


def get_signal_names(dbc):
    return {m.name: [signal.name for signal in m.signals] for m in dbc.database.messages}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_units_are_decoded_in_each_encoding_and_line_ending(load_text, encoding, line_end):
    dbc = load_text(DBC.replace("\n", line_end), encoding)
    assert (dbc.database.get_message_by_name("Heat").signals[0].unit, dbc.skipped) == ("°C", [])


@pytest.mark.parametrize(
    "line",
    ['CM_ SG_ 256 "no signal";', 'VAL_ 256 Kph "off";', "VAL_ 9 Kph 0;", "nonsense"],
)
def test_only_the_rejected_statement_is_skipped(load_text, line):
    dbc = load_text(f"{DBC}{line}\n")
    assert get_signal_names(dbc) == {"Speed": ["Kph"], "Heat": ["Oil"]}
    speed = dbc.database.get_message_by_name("Speed")
    assert (speed.cycle_time, speed.comment) == (20, "Two lines,\nthe second here")
    assert len(dbc.skipped) == 1
    assert "car.dbc: skipped line 19" in dbc.skipped[0]


def test_common_syntax_errors_are_corrected(load_text):
    dbc = load_text(
        DBC.replace("256", "419361024").replace("Oil", "2ndOil") + 'VAL_ 419361024 Kph 0 "stop"'
    )
    speed = dbc.database.get_message_by_name("Speed")
    assert (speed.is_extended_frame, speed.frame_id, speed.cycle_time) == (True, 419361024, 20)
    assert (get_signal_names(dbc)["Heat"], dbc.skipped) == (["_2ndOil"], [])


@pytest.mark.parametrize("malformed", ["BO_ 257 Heat 8", "B0_ 257 Heat: 8", "BO_ x Heat: 8"])
def test_signals_of_a_malformed_message_are_skipped(load_text, malformed):
    dbc = load_text(DBC.replace("BO_ 257 Heat: 8", malformed))
    assert (get_signal_names(dbc), len(dbc.skipped)) == ({"Speed": ["Kph"]}, 2)


@pytest.mark.parametrize(
    ("size", "cause"), [(0, "not a DBC"), (9, "not a DBC"), (MAX_DBC_BYTES + 1, "limit")]
)
def test_non_dbc_or_oversized_file_is_rejected(load_text, size, cause):
    with pytest.raises(UserError, match=cause):
        load_text("x" * size)


def test_every_real_dbc_loads_with_all_its_messages(real_data):
    for path in real_data.glob("dbc/*/*.dbc"):
        text = path.read_text("latin-1")
        messages = load_dbc(path).database.messages
        declared = re.findall(r"^BO_ \d+ (?!VECTOR__INDEPENDENT)", text, re.MULTILINE)
        assert len(messages) == len(declared), path


@pytest.mark.parametrize("line", ['VAL_ 256 Missing 0 "off";', 'VAL_ 9 Kph 0 "off";'])
def test_value_table_of_an_unknown_signal_does_not_affect_the_layout(load_text, line):
    assert get_signal_names(load_text(f"{DBC}{line}\n")) == {"Speed": ["Kph"], "Heat": ["Oil"]}


def test_named_encoding_is_used(tmp_path):
    (path := tmp_path / "car.dbc").write_text(DBC.replace("°C", "摄氏度"), "gbk")
    assert load_dbc(path, "gbk").database.get_message_by_name("Heat").signals[0].unit == "摄氏度"
    for encoding in ("utf-8", "no-such-codec"):
        with pytest.raises(UserError, match="--dbc-encoding"):
            load_dbc(path, encoding)


def test_bit_30_marks_an_extended_id(load_text):
    dbc = load_text(DBC.replace("256", str(0x4000_0000 | 0x12345)))
    speed = dbc.database.get_message_by_name("Speed")
    assert (speed.frame_id, speed.is_extended_frame, speed.cycle_time) == (0x12345, True, 20)
    assert dbc.skipped == []


def test_numbers_may_begin_with_a_decimal_point(load_text):
    dbc = load_text(DBC.replace("(0.01,0) [0|300]", "(.01,-.5) [-.5|.75]"))
    (kph,) = dbc.database.get_message_by_name("Speed").signals
    assert (kph.scale, kph.offset, kph.minimum, kph.maximum) == (0.01, -0.5, -0.5, 0.75)


def test_signal_without_a_receiver_does_not_consume_the_next_message(load_text):
    dbc = load_text(DBC.replace('"km/h" Engine', '"km/h"'))
    assert get_signal_names(dbc) == {"Speed": [], "Heat": ["Oil"]}
    assert ["skipped line 10" in note for note in dbc.skipped] == [True]


KCD = """<?xml version="1.0"?>
<NetworkDefinition xmlns="http://kayak.2codeornot2code.org/1.0"><Document/><Bus name="Body">
<Message id="0x100" name="Speed" length="8"><Signal name="Kph" offset="0" length="16"/></Message>
</Bus></NetworkDefinition>
"""
SYM = """FormatVersion=6.0 // Do not edit this line!
Title="Car"

{SIGNALS}
Sig=Kph unsigned 16 /u:km/h

{SENDRECEIVE}

[Speed]
ID=100h
Len=8
Sig=Kph 0
"""
ARXML = """<?xml version="1.0"?>
<AUTOSAR xmlns="http://autosar.org/schema/r4.0"><AR-PACKAGES><AR-PACKAGE>
<SHORT-NAME>Car</SHORT-NAME><ELEMENTS>
<CAN-CLUSTER><SHORT-NAME>Body</SHORT-NAME><CAN-CLUSTER-VARIANTS><CAN-CLUSTER-CONDITIONAL>
<PHYSICAL-CHANNELS><CAN-PHYSICAL-CHANNEL><SHORT-NAME>Wire</SHORT-NAME><FRAME-TRIGGERINGS>
<CAN-FRAME-TRIGGERING><SHORT-NAME>Trigger</SHORT-NAME>
<FRAME-REF DEST="CAN-FRAME">/Car/Speed</FRAME-REF><IDENTIFIER>256</IDENTIFIER>
</CAN-FRAME-TRIGGERING></FRAME-TRIGGERINGS></CAN-PHYSICAL-CHANNEL></PHYSICAL-CHANNELS>
</CAN-CLUSTER-CONDITIONAL></CAN-CLUSTER-VARIANTS></CAN-CLUSTER>
<CAN-FRAME><SHORT-NAME>Speed</SHORT-NAME><FRAME-LENGTH>8</FRAME-LENGTH><PDU-TO-FRAME-MAPPINGS>
<PDU-TO-FRAME-MAPPING><SHORT-NAME>Slot</SHORT-NAME><PDU-REF DEST="I-SIGNAL-I-PDU">/Car/Pdu</PDU-REF>
</PDU-TO-FRAME-MAPPING></PDU-TO-FRAME-MAPPINGS></CAN-FRAME>
<I-SIGNAL-I-PDU><SHORT-NAME>Pdu</SHORT-NAME><LENGTH>8</LENGTH><I-SIGNAL-TO-PDU-MAPPINGS>
<I-SIGNAL-TO-I-PDU-MAPPING><SHORT-NAME>Bits</SHORT-NAME>
<I-SIGNAL-REF DEST="I-SIGNAL">/Car/Kph</I-SIGNAL-REF><START-POSITION>0</START-POSITION>
</I-SIGNAL-TO-I-PDU-MAPPING></I-SIGNAL-TO-PDU-MAPPINGS></I-SIGNAL-I-PDU>
<I-SIGNAL><SHORT-NAME>Kph</SHORT-NAME><LENGTH>16</LENGTH></I-SIGNAL>
</ELEMENTS></AR-PACKAGE></AR-PACKAGES></AUTOSAR>
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", [KCD, SYM, ARXML], ids=["KCD", "SYM", "ARXML"])
def test_other_formats_are_detected_by_content(load_text, text, encoding):
    dbc = load_text(text.replace("\n", "\r\n"), encoding)
    assert (get_signal_names(dbc), dbc.skipped) == ({"Speed": ["Kph"]}, [])


@pytest.mark.parametrize("text", [KCD, ARXML], ids=["KCD", "ARXML"])
def test_truncated_xml_is_rejected_with_its_line(load_text, text):
    with pytest.raises(UserError, match=r"cannot read it .*line \d+"):
        load_text(text[:-30])


@pytest.mark.parametrize("line", ["nonsense", "Var=Oil unsigned", "Sig=Undefined 16"])
def test_only_the_rejected_sym_line_is_skipped(load_text, line):
    dbc = load_text(SYM.replace("Len=8\n", f"Len=8\n{line}\n"))
    assert get_signal_names(dbc) == {"Speed": ["Kph"]}
    assert ["skipped line 12" in note for note in dbc.skipped] == [True]
