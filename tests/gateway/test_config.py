import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.cli import run_gatewayd

from gatewayd.cli.run import command
from gatewayd.common.errors import UserError
from gatewayd.frames.frame import EXTENDED_FLAG
from gatewayd.gateway.can_ids import parse_can_id
from gatewayd.gateway.config import Settings, load_settings

REPOSITORY_ROOT = Path(__file__).parents[2]
BUSES = 'bus = ["can0", "can1"]\n'


@pytest.fixture
def load_config(tmp_path):
    def load_config(text, **flags):
        path = tmp_path / "gatewayd.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_settings(path, flags)

    return load_config


def test_every_flag_is_a_documented_key():
    # --detector runs code, which a configuration file must not be able to do.
    flags = {option.opts[0][2:] for option in command.params} - {"version", "config", "detector"}
    keys = set(Settings.__struct_encode_fields__)
    assert flags == keys - {"rule"}
    manual = (REPOSITORY_ROOT / "docs/configuration.md").read_text()
    assert not [key for key in flags if f"`{key}`" not in manual]


def test_example_configurations_load(load_config):
    assert load_config((REPOSITORY_ROOT / "deploy/pi/gatewayd.toml").read_text()).bus == (
        "can-a",
        "can-b",
    )
    examples = re.findall(
        r"```toml\n(.*?)```", (REPOSITORY_ROOT / "docs/configuration.md").read_text(), re.S
    )
    assert load_config("".join(examples)).bus


def test_flags_override_the_file_and_paths_are_relative_to_it(load_config, tmp_path):
    loaded = load_config(
        BUSES + 'model = "car"\nmode = "protect"\nmetrics = 9108', mode="shadow", state="s"
    )
    assert (loaded.model, loaded.state, loaded.is_protect_mode) == (
        tmp_path / "car",
        Path("s"),
        False,
    )
    assert loaded.get_report_settings().metrics == "9108"


def test_default_mode_is_protect_for_replay_and_shadow_for_live():
    assert load_settings(None, {"replay": "-"}).is_protect_mode
    assert not load_settings(None, {"bus": ("can0",)}).is_protect_mode


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_windows_encodings_load_or_name_the_cause(load_config, encoding):
    saved = (BUSES + 'mode = "protect"\n').replace("\n", "\r\n").encode(encoding)
    if encoding == "utf-16":
        with pytest.raises(UserError, match="save it as UTF-8"):
            load_config(saved)
    else:
        assert load_config(saved).is_protect_mode


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        (BUSES + 'modle = "car"', "unknown key `modle`; did you mean .*`model`"),
        (BUSES + "max_age_ms = 5", "did you mean `max-age-ms`"),
        (BUSES + '[[rules]]\naction = "drop"', "did you mean `rule`"),
        (BUSES + '[[rule]]\nacton = "drop"', "did you mean `action`"),
        (BUSES + '[[rule]]\naction = "drop"\nmode = "protect"', "move it above"),
        (BUSES + '[[rule]]\naction = "limit"', "require each other"),
        (BUSES + '[[rule]]\naction = "drop"\nmask = 1', "requires an `id`"),
        (BUSES + '[[rule]]\naction = "drop"\nid = "12G"', "not a CAN ID"),
        (BUSES + '[[rule]]\naction = "drop"\nid = -1', "not a CAN ID"),
        (
            BUSES + '[[rule]]\naction = "drop"\nside = "can2"',
            "not one of the buses; use can0 or can1",
        ),
        (BUSES + '[[rule]]\naction = "block"', "use alert, drop, limit, .* or suppress"),
        (BUSES + 'mode = "protcet"', "mode: .*use protect or shadow"),
        (BUSES + "max-age-ms = 0", "max-age-ms"),
        (BUSES + "max-age-ms = nan", "max-age-ms"),
        (BUSES + "model = 3", "model: Expected a path"),
        (BUSES + 'out = "x.log"', "need --replay"),
        (BUSES + "mode = protect", "line 2"),
        ('bus = ["can0", "can0"]', "given twice"),
        ('bus = ["a", "b", "c"]', "joins two"),
        ("", "no input"),
    ],
)
def test_invalid_setting_is_named_in_the_error(load_config, text, expected_error):
    with pytest.raises(UserError, match=expected_error):
        load_config(text)


@pytest.mark.parametrize(
    ("value", "can_id"),
    [(0x123, 0x123), ("7df", 0x7DF), ("0x123", 0x123), ("00000123", 0x123 | EXTENDED_FLAG),
     (0x18FEF100, 0x18FEF100 | EXTENDED_FLAG)],
)  # fmt: skip
def test_can_ids_parse_as_candump_prints_them(value, can_id):
    assert parse_can_id(value) == can_id


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.sampled_from(Settings.__struct_encode_fields__),
    st.sampled_from(["1", "-1", "inf", '""', '"\\u0000"', "[]", "[1]", "[{}]", "{}", "1979-05-27"]),
)
def test_any_value_loads_or_raises_a_one_line_error(tmp_path_factory, key, value):
    path = tmp_path_factory.getbasetemp() / "any.toml"
    path.write_text(f"{key} = {value}")
    try:
        assert load_settings(path, {"bus": ("can0",)}).get_report_settings()
    except UserError as error:
        assert "\n" not in str(error)


LIVE_CONFIG = """
bus = ["can0", "can1"]
model = "car"
mode = "shadow"
diagnostics = "all"
diagnostic-id = ["6B6"]
events = "events.jsonl"
state = "state"
metrics = 9108
mqtt = "mqtt://127.0.0.1"
vehicle = "car"
one-way = "can0"
[[rule]]
side = "can1"
action = "drop"
"""


def test_replay_takes_only_the_policy_from_a_live_configuration(load_config):
    live, replay = load_config(LIVE_CONFIG), load_config(LIVE_CONFIG, replay="drive.log")
    defaults = Settings(replay=Path("drive.log"))
    for name in Settings.__struct_fields__:
        source = live if name in ("model", "rule", "diagnostics", "diagnostic_id") else defaults
        assert getattr(replay, name) == getattr(source, name), name


def test_replay_transmits_only_if_bus_and_replay_are_named_together(load_config):
    both_keys = 'bus = ["can0"]\nreplay = "a.log"'
    assert load_config(both_keys).bus == ("can0",)
    assert load_config(both_keys, replay="b.log").bus == ()
    for text in (both_keys, LIVE_CONFIG):
        assert load_config(text, replay="b.log", bus=("vcan0",)).bus == ("vcan0",)
    for text in (both_keys, 'replay = "a.log"'):
        with pytest.raises(UserError, match="--bus would transmit"):
            load_config(text, bus=("can1",))


def test_replay_with_a_live_configuration_touches_no_bus_or_events_file(buses, tmp_path):
    bus = buses[0].start_receiving()
    config, events, log = (tmp_path / name for name in ("live.toml", "events.jsonl", "drive.log"))
    config.write_text(f'bus = ["{bus.name}"]\nevents = "events.jsonl"')
    events.write_text("earlier\n")
    log.write_text("(1.0) can0 123#11\n")
    arguments = "--config", config, "--replay", log
    with bus.gateway_socket:
        run_gatewayd(*arguments, pass_fds=[bus.gateway_socket.fileno()])
    assert run_gatewayd(*arguments, "--out", events, check=False).returncode == 1
    assert (bus.get_all_received(), events.read_text()) == ([], "earlier\n")


@pytest.mark.parametrize(
    ("text", "exit_code", "message"),
    [
        ('[[rule]]\nside = "cna0"\naction = "drop"', 1, "`cna0` is not one of .*use can0 or can1"),
        ('one-way = "cna0"', 1, "one-way: `cna0` is not one of .*use can0 or can1"),
        ('bus = ["a", "b"]\n[[rule]]\nside = "c"\naction = "drop"', 1, "use a or b"),
        ('bus = ["can0", "b"]\n[[rule]]\nside = "b"\naction = "drop"', 0, "no frame on `b`"),
    ],
)
def test_replay_reports_a_channel_name_that_the_log_lacks(tmp_path, text, exit_code, message):
    config, log = tmp_path / "gatewayd.toml", tmp_path / "drive.log"
    config.write_text(text)
    log.write_text("(1.0) can0 123#11\n(1.1) can1 124#11\n")
    result = run_gatewayd("--config", config, "--replay", log, check=False)
    assert result.returncode == exit_code
    assert re.search(message, result.stderr)


def test_oversized_configuration_is_refused(load_config):
    with pytest.raises(UserError, match="larger than 1,000,000 bytes"):
        load_config(BUSES + "#" * 1_000_000)
    with pytest.raises(UserError, match="larger than"):
        load_settings(Path("/dev/zero"), {})


def test_installed_configuration_keeps_events_in_the_state_directory():
    settings = load_settings(REPOSITORY_ROOT / "deploy/pi/gatewayd.toml", {})
    assert settings.get_report_settings().events == "/var/lib/gatewayd/events.jsonl"
