"""The forwarder alone, without the daemon's periodic maintenance."""

import asyncio
import select
from contextlib import closing

import pytest
from support.live import BusEndpoint, pack_classic

from gatewayd.frames.frame import SECOND
from gatewayd.gateway.config import load_settings
from gatewayd.gateway.live.forwarder import TICK_INTERVAL_NS, Forwarder
from gatewayd.gateway.live.link import Link
from gatewayd.gateway.pipeline_adapter import PipelineAdapter


async def collect_output(*bursts, retains_frames=False):
    """Returns the events and frames that `on_output` found, and the number of its calls."""
    bus, outputs = BusEndpoint.create_pair(), []
    pipeline = PipelineAdapter(load_settings(None, {"bus": (bus.name,)}), [bus.name], None)
    forwarder = Forwarder(
        asyncio.get_running_loop(),
        pipeline,
        lambda: outputs.append([*pipeline.take_events(), *forwarder.take_frames()]),
    )
    forwarder.retains_frames = retains_frames
    descriptor = bus.gateway_socket.detach()
    with (
        bus.test_socket,
        closing(Link(bus.name, 500_000, forwarder.first_port, forwarder.read_first_port)) as link,
    ):
        link.start_reading()
        for burst in bursts:
            bus.send(*burst)
            while select.select([descriptor], [], [], 0)[0]:
                await asyncio.sleep(0)
            await asyncio.sleep(TICK_INTERVAL_NS * 1.25 / SECOND)  # the next burst starts a tick
    return [item for batch in outputs for item in batch], len(outputs)


def test_attack_is_reported_without_a_following_frame():
    events, _ = asyncio.run(collect_output([pack_classic(0, bytes(8))] * 100))
    assert [(event.phase, event.severity) for event in events] == [("start", "attack")]


@pytest.mark.parametrize(
    ("retains_frames", "expected_ids", "expected_call_count"), [(True, [1, 2], 2), (False, [], 0)]
)
def test_clean_traffic_triggers_output_only_if_frames_are_retained(
    retains_frames, expected_ids, expected_call_count
):
    frames, call_count = asyncio.run(
        collect_output([pack_classic(1)], [pack_classic(2)], retains_frames=retains_frames)
    )
    assert ([frame.can_id for frame in frames], call_count) == (expected_ids, expected_call_count)
