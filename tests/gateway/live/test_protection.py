"""The daemon with a model: drops, repairs, captures and the warm-up."""

import json
import signal
import threading
import time

from msgspec.structs import replace
from support.cli import run_gatewayd
from support.live import NO_EXPIRY, GatewayProcess, pack_classic, wait_until

from gatewayd.gateway.bus.kernel_frame import pack_frame
from gatewayd.logs.reader import open_log
from gatewayd.model.storage import save_model
from gatewayd.sim.attacks import Attack, apply_attacks


def read_packed_frames(path):
    with open_log(path) as log:
        return [pack_frame(frame) for batch in log for frame in batch]


def test_live_gateway_drops_and_repairs_like_a_replay_and_saves_captures(
    buses, drive, model_dir, repairable_id, write_log, tmp_path
):
    bus_a, bus_b = buses[0], buses[1].start_receiving()
    garble = Attack("garble", start=2, seconds=0.5, can_id=repairable_id)
    frames = apply_attacks(drive(3.2), [garble, Attack("flood", start=2.7, seconds=0.3)]).frames
    sent = [pack_frame(frame) for frame in frames]
    options = "--model", model_dir, "--mode", "protect"
    with GatewayProcess(
        buses, *NO_EXPIRY, *options, "--state", tmp_path
    ).wait_until_ready() as gateway:
        bus_a.play_frames(frames)
        gateway.wait_for_metric("frames_total", len(frames))
        totals = gateway.stop()[0]
    assert totals["drop"] > 100
    assert totals["forwarded"] == len(bus_b.get_all_received()) == len(frames) - totals["drop"]

    # The repairs depend on payloads alone; the drops also on how evenly this test could send.
    run_gatewayd("--replay", write_log(frames), *options, "--out", tmp_path / "out.log")
    repairs = set(read_packed_frames(tmp_path / "out.log")) - set(sent)
    assert len(repairs & set(bus_b.received)) > 0.8 * len(repairs)

    captures = sorted((tmp_path / "captures").iterdir())
    assert b"".join(read_packed_frames(captures[-1])) in b"".join(sent)
    garbled = set(sent) - set(map(pack_frame, drive(3.2)))
    assert garbled & {frame for capture in captures for frame in read_packed_frames(capture)}


def test_stall_and_bus_sleep_are_not_attacks_but_a_later_flood_is(
    buses, drive, model_dir, tmp_path
):
    bus_a, _ = buses[0], buses[1].start_receiving()
    frames = drive(4)
    third = len(frames) // 3
    events = tmp_path / "events.jsonl"
    options = "--model", model_dir, "--mode", "protect", "--events", events
    with GatewayProcess(buses, *NO_EXPIRY, *options).wait_until_ready() as gateway:
        bus_a.play_frames(frames[:third])
        gateway.process.send_signal(signal.SIGSTOP)
        threading.Timer(0.5, gateway.process.send_signal, [signal.SIGCONT]).start()
        bus_a.play_frames(frames[third : 2 * third])
        time.sleep(1.5)  # the stimulus: the bus sleeps
        bus_a.play_frames(frames[2 * third :])
        wait_until(lambda: gateway.get_metric("frames_total") == len(frames))
        assert gateway.get_metric("faults_total", fault="stall") > 0
        assert gateway.get_metric("frames_total", verdict="attack") == 0
        gateway.process.send_signal(signal.SIGSTOP)
        threading.Timer(0.2, gateway.process.send_signal, [signal.SIGCONT]).start()
        bus_a.send(*[pack_classic(0, bytes(8))] * 2000)
        assert gateway.stop()[0]["drop"] > 1500
    attacks = [e for e in map(json.loads, events.open()) if e["severity"] == "attack"]
    assert {event["finding"] for event in attacks} == {"flood"}


def test_swapped_ports_are_reported_and_every_frame_forwarded(buses, drive, model, tmp_path):
    channel_by_id = {message.can_id: index % 2 for index, message in enumerate(model.messages)}
    messages = [
        replace(message, channel=channel_by_id[message.can_id]) for message in model.messages
    ]
    save_model(replace(model, channels=["body", "drive"], messages=messages), tmp_path)
    frames = [frame for frame in drive(4.5) if frame.can_id in channel_by_id]
    endpoints = [bus.start_receiving() for bus in reversed(buses)]
    with GatewayProcess(
        buses, *NO_EXPIRY, "--model", tmp_path, "--mode", "protect"
    ).wait_until_ready() as gateway:
        players = [
            threading.Thread(
                target=endpoint.play_frames,
                args=[[f for f in frames if channel_by_id[f.can_id] == channel_index]],
            )
            for channel_index, endpoint in enumerate(endpoints)
        ]
        for player in players:
            player.start()
        for player in players:
            player.join()
        gateway.wait_for_log("swapped ports")
        gateway.wait_for_metric("frames_total", len(frames))
        assert sum(totals["forwarded"] for totals in gateway.stop()) == len(frames)


def test_warm_up_model_is_never_enforced(buses, drive):
    bus_a, bus_b = buses[0], buses[1].start_receiving()
    frames = drive(22)
    with GatewayProcess(buses, *NO_EXPIRY, "--mode", "protect").wait_until_ready() as gateway:
        bus_a.play_frames(frames)
        gateway.wait_for_log("warmed up on")
        bus_a.send(*(flood := [pack_classic(0, bytes(8))] * 500))
        assert gateway.stop()[0]["drop"] > 0
    assert bus_b.get_all_received() == [pack_frame(frame) for frame in frames] + flood
