from hypothesis import given, settings
from hypothesis import strategies as st
from support.live import pack_classic, pack_fd

from gatewayd.frames.bit_times import count_bit_times
from gatewayd.frames.frame import EXTENDED_FLAG, FD_FLAG, REMOTE_FLAG
from gatewayd.gateway.bus.kernel_frame import pack_frame, unpack_frame

can_ids = st.integers(0, 0x7FF) | st.integers(EXTENDED_FLAG, EXTENDED_FLAG | 0x1FFFFFFF)
quick_settings = settings(max_examples=100, derandomize=True, deadline=None)


@quick_settings
@given(can_ids, st.binary(max_size=64), st.integers(0, 3))
def test_frame_round_trips_through_pack_and_unpack(can_id, data, flags):
    for message in (pack_fd(can_id, data, flags), pack_classic(can_id, data[:8])):
        frame = unpack_frame(message, 5, 1)
        assert (frame.can_id, frame.timestamp_ns, frame.channel_index) == (can_id, 5, 1)
        assert frame.data == (data if frame.flags & FD_FLAG else data[:8])
        assert pack_frame(frame) == message


@quick_settings
@given(st.binary(min_size=16, max_size=16) | st.binary(min_size=72, max_size=72) | st.binary())
def test_any_bytes_unpack_to_a_valid_frame_or_none(message):
    if frame := unpack_frame(message, 0, 0):
        assert frame.data in (message[8 : 8 + frame.length], b"")


def test_bytes_beyond_the_length_are_not_payload():
    dirty, clean = pack_classic(1, b"abcdefgh", length=2), pack_classic(1, b"ab")
    assert unpack_frame(dirty, 0, 0).has_same_payload(unpack_frame(clean, 0, 0))


def test_bit_times_depend_on_frame_type_and_length():
    messages = (
        pack_classic(1),
        pack_classic(1, bytes(8)),
        pack_classic(EXTENDED_FLAG, bytes(8)),
        pack_classic(REMOTE_FLAG, length=8),
    )
    frames = [unpack_frame(message, 0, 0) for message in messages]
    assert [count_bit_times(f.can_id, f.length, f.flags) for f in frames] == [47, 111, 131, 47]
