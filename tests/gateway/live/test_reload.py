"""Reloading on SIGHUP."""

import os
import shutil
import signal
import threading

from msgspec.structs import replace
from support.live import NO_EXPIRY, GatewayProcess, make_numbered_frames, pack_classic, wait_until

from gatewayd.model.storage import load_model, save_model


def test_reload_loses_no_frame_and_invalid_reload_changes_nothing(buses, model_dir, tmp_path):
    bus_a, bus_b = buses[0], buses[1].start_receiving()
    shutil.copytree(model_dir, tmp_path / "car")
    config = tmp_path / "gatewayd.toml"
    config.write_text(base_config := 'model = "car"\nmode = "protect"\n')
    sent, done = [], threading.Event()

    def send_until_done():
        while not done.wait(0.02):
            sent.extend(make_numbered_frames(1, start=len(sent)))
            bus_a.send(sent[-1])

    def reload(text, expected_log, times=1):
        config.write_text(text)
        gateway.process.send_signal(signal.SIGHUP)
        gateway.wait_for_log(expected_log, times)

    with GatewayProcess(buses, *NO_EXPIRY, "--config", config).wait_until_ready() as gateway:
        (sender := threading.Thread(target=send_until_done)).start()
        try:
            save_model(replace(load_model(model_dir, lazy=True), seconds=1.0), tmp_path / "car")
            digest = load_model(tmp_path / "car", lazy=True).digest
            reload(
                config_with_rule := base_config + '[[rule]]\nid = 0x555\naction = "drop"',
                "reloaded",
            )
            gateway.wait_for_metric("info", model=digest)
            reload('mdoe = "shadow"', "did you mean `mode`")
            reload('mode = "shadow"', "the model was removed")
            reload("bitrate = 250000\n" + config_with_rule, "bit rate have changed")
            next((tmp_path / "car").glob("vehicle*")).write_text("{}")
            reload(config_with_rule.replace("protect", "shadow"), "is damaged")
        finally:
            done.set()
            sender.join()
        bus_a.send(pack_classic(0x555))
        gateway.wait_for_metric("frames_total", reason="rule", action="drop")
        assert gateway.get_metric("info", model=digest, mode="protect") == 1
        assert gateway.get_metric("faults_total", fault="reload-refused") == 4
        gateway.stop()
    assert bus_b.get_all_received() == sent


def test_sighup_during_start_up_reloads_once_ready(buses, tmp_path):
    config = tmp_path / "gatewayd.toml"
    os.mkfifo(config)  # start-up blocks on it, before the event loop exists
    with GatewayProcess(buses, "--config", config) as gateway:
        with config.open("w"):
            gateway.process.send_signal(signal.SIGHUP)
            config.unlink()
            config.write_text('mode = "protect"')
        gateway.wait_until_ready().wait_for_log("reloaded")
        gateway.wait_for_metric("info", mode="protect")
        gateway.stop()


def test_sighup_during_shutdown_is_ignored(buses):
    with GatewayProcess(buses).wait_until_ready() as gateway:
        gateway.process.terminate()
        wait_until(
            lambda: gateway.process.send_signal(signal.SIGHUP) or gateway.process.poll() is not None
        )
        assert gateway.process.returncode == 0
