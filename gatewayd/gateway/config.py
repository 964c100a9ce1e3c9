"""The gateway's settings: one TOML file, overridden by command-line flags."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, Struct

from gatewayd.common.errors import UserError
from gatewayd.common.files import read_limited
from gatewayd.frames.bit_times import DEFAULT_BITRATE
from gatewayd.gateway.can_ids import parse_can_id
from gatewayd.gateway.rules.settings import (
    FrameConditionSetting,
    PositiveFloat,
    RepairMethod,
    RuleAction,
    RuleSetting,
    StateConditionSetting,
)
from gatewayd.logs.options import Radix, ReadOptions, TimeUnit
from gatewayd.logs.outputs import check_output_paths
from gatewayd.logs.source import STANDARD_STREAM
from gatewayd.telemetry.settings import ReportSettings

DIGEST_CHARS = 12  # of a SHA-256, like a model's digest
MAX_CONFIG_BYTES = 1_000_000  # over 20,000 rules
# The settings that a replay takes from a live configuration. None of them names an output.
POLICY_FIELDS = ("model", "rule", "diagnostics", "diagnostic_id")
# The settings that name a vehicle, an input or an output, and so differ within a uniform fleet.
DEPLOYMENT_FIELDS = frozenset({
    "replay", "model", "out", "verdicts", "features", "speed", "capture_megabytes",
    *ReportSettings.__struct_fields__,
})  # fmt: skip

Mode = Literal["shadow", "protect"]
DiagnosticsPolicy = Literal["read", "all"]
ErrorAction = Literal["pass", "drop"]
SCHEMAS_BY_KEY: dict[str, type[Struct]] = {
    "rule": RuleSetting,
    "if": FrameConditionSetting,
    "while": StateConditionSetting,
}
CHOICES_BY_KEY = {
    "mode": Mode,
    "time-unit": TimeUnit,
    "radix": Radix,
    "diagnostics": DiagnosticsPolicy,
    "on-error": ErrorAction,
    "action": RuleAction,
    "repair": RepairMethod,
}


class Settings(Struct, frozen=True, kw_only=True, rename="kebab"):
    """Each key in the file has the name of its flag. docs/configuration.md describes them."""

    bus: tuple[str, ...] = ()
    replay: Path | None = None  # "-" is standard input
    model: Path | None = None
    mode: Mode | None = None
    out: Path | None = None
    verdicts: Path | None = None
    features: Path | None = None
    events: Path | None = None
    speed: PositiveFloat = 1.0
    time_unit: TimeUnit | None = None
    radix: Radix | None = None
    columns: str | None = None

    one_way: str | None = None  # the only channel whose frames are forwarded
    diagnostics: DiagnosticsPolicy = "read"
    diagnostic_id: tuple[int | str, ...] = ()
    on_error: ErrorAction = "pass"
    max_age_ms: PositiveFloat = 50.0
    bitrate: Annotated[int, Meta(gt=0, le=20_000_000)] = DEFAULT_BITRATE
    rule: tuple[RuleSetting, ...] = ()

    state: Path | None = None
    capture_megabytes: Annotated[float, Meta(ge=0, le=1e6)] = 64.0
    metrics: int | str | None = None
    mqtt: str | None = None
    vehicle: str | None = None
    mqtt_ca: Path | None = None
    mqtt_cert: Path | None = None
    mqtt_key: Path | None = None
    mqtt_user: str | None = None
    mqtt_password_file: Path | None = None
    spool_megabytes: PositiveFloat = 64.0

    def __post_init__(self) -> None:
        for can_id in self.diagnostic_id:
            parse_can_id(can_id)

    @property
    def is_protect_mode(self) -> bool:
        """The default mode is `protect` for a replay, and `shadow` for a live gateway."""
        return self.mode == "protect" if self.mode else self.replay is not None

    def compute_digest(self) -> str:
        """Covers the settings that affect traffic. Defaults are omitted, so a new key keeps it."""
        values = {
            field.encode_name: getattr(self, field.name)
            for field in msgspec.structs.fields(Settings)
            if field.name not in DEPLOYMENT_FIELDS and getattr(self, field.name) != field.default
        }
        encoded = msgspec.json.encode(values, enc_hook=str, order="sorted")
        return hashlib.sha256(encoded).hexdigest()[:DIGEST_CHARS]

    def get_events_path(self) -> Path | None:
        """A live gateway defaults to a file in `state`, since the journal may be volatile."""
        if self.events is None and self.replay is None and self.state is not None:
            return self.state / "events.jsonl"
        return self.events

    def get_read_options(self) -> ReadOptions:
        return ReadOptions(self.time_unit, self.radix, self.columns)

    def get_report_settings(self) -> ReportSettings:
        values = msgspec.structs.asdict(self) | {"events": self.get_events_path()}
        strings = {name: str(value) for name, value in values.items() if value is not None}
        return msgspec.convert(strings, ReportSettings, strict=False)


class LivePolicySettings(Settings, frozen=True, kw_only=True):
    """A replay's settings, whose POLICY_FIELDS come from the live configuration `live`."""

    live: Settings


def load_settings(config: Path | None, flags: Mapping[str, Any]) -> Settings:
    settings = read_settings(config, flags)
    validate_settings(settings)
    inputs = [config, settings.model]
    if isinstance(settings, LivePolicySettings) and settings.live.events != STANDARD_STREAM:
        inputs.append(settings.live.get_events_path())
    check_output_paths(
        inputs, [settings.out, settings.verdicts, settings.features, settings.get_events_path()]
    )
    return settings


def read_settings(config: Path | None, flags: Mapping[str, Any]) -> Settings:
    """`flags` holds only the flags that were given, keyed by the field names of `Settings`."""
    file_settings = _read_config_file(config) if config else Settings()
    try:
        document = {name.replace("_", "-"): value for name, value in flags.items()}
        flag_settings = _convert_document(document, Path())
    except msgspec.ValidationError as error:
        raise UserError(_format_validation_error(error, "--")) from None
    overrides = {name: getattr(flag_settings, name) for name in flags}
    # A log is transmitted only if `bus` and `replay` are both flags, or both keys of the file.
    if "replay" in flags and file_settings.bus:
        if file_settings.replay is None:
            policy = {name: getattr(file_settings, name) for name in POLICY_FIELDS}
            return LivePolicySettings(live=file_settings, **policy | overrides)
        overrides.setdefault("bus", ())
    elif "bus" in flags and "replay" not in flags and file_settings.replay is not None:
        raise UserError(
            f"{config} sets `replay`, so --bus would transmit that log; "
            "to do that, pass --replay too, or move `bus` into the file"
        )
    return msgspec.structs.replace(file_settings, **overrides)


def validate_settings(settings: Settings) -> None:
    """Checks the constraints between settings."""
    buses = settings.bus
    if len(buses) > 2:
        raise UserError(f"{len(buses)} buses are given; a gateway joins two")
    if len(set(buses)) < len(buses):
        raise UserError(f"{buses[0]} is given twice; name two different buses")
    if isinstance(settings, LivePolicySettings):
        _require_known_channels(settings.live, settings.live.bus, "the buses")
    if settings.replay is not None:
        return
    if not buses:
        raise UserError("no input; pass --bus can0 --bus can1, or --replay LOG")
    if settings.out or settings.verdicts or settings.features:
        raise UserError(
            "--features, --out and --verdicts need --replay; use --state to save live incidents"
        )
    _require_known_channels(settings, buses, "the buses")


def check_log_channels(settings: Settings, log_channels: Sequence[str]) -> list[str]:
    """Raises UserError if `settings` name an unknown channel. Call it once the log has been read.

    Returns a warning for each bus of a live configuration that a rule names and the log lacks.
    """
    live_buses = settings.live.bus if isinstance(settings, LivePolicySettings) else ()
    valid_names = list(dict.fromkeys([*log_channels, *live_buses]))
    _require_known_channels(settings, valid_names, "the log's channels")
    return [
        f"{key}: the log has no frame on `{name}`, only on {' and '.join(log_channels)}"
        for key, name in _get_channel_references(settings).items()
        if name not in log_channels
    ]


def _get_channel_references(settings: Settings) -> dict[str, str]:
    references = {"one-way": settings.one_way} | {
        f"`side` of rule #{number}": rule.side for number, rule in enumerate(settings.rule, 1)
    }
    return {key: name for key, name in references.items() if name is not None}


def _require_known_channels(
    settings: Settings, valid_names: Sequence[str], description: str
) -> None:
    for key, name in _get_channel_references(settings).items():
        if valid_names and name not in valid_names:
            raise UserError(
                f"{key}: `{name}` is not one of {description}; use {' or '.join(valid_names)}"
            )


def _read_config_file(config: Path) -> Settings:
    import tomllib

    try:
        contents = read_limited(config, MAX_CONFIG_BYTES, "a configuration file")
        document = tomllib.loads(contents.decode("utf-8-sig"))
        _reject_unknown_keys(document, Settings)
        return _convert_document(document, config.parent)
    except OSError as error:
        raise UserError(f"{config}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UserError(f"{config} is not UTF-8 text; save it as UTF-8") from None
    except msgspec.ValidationError as error:
        raise UserError(f"{config}: {_format_validation_error(error, '')}") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{config}: {error}") from None


def _convert_document(document: dict[str, Any], base_directory: Path) -> Settings:
    def decode_path(_: type, value: object) -> Path:
        if not isinstance(value, str) or not value or "\0" in value:
            raise TypeError("Expected a path in quotes")
        return STANDARD_STREAM if value == "-" else base_directory / value

    return msgspec.convert(document, Settings, dec_hook=decode_path)


def _reject_unknown_keys(table: dict[str, Any], schema: type[Struct]) -> None:
    valid_keys = schema.__struct_encode_fields__
    for key in table:
        if key in valid_keys:
            continue
        if schema is RuleSetting and key in Settings.__struct_encode_fields__:
            raise ValueError(f"`{key}` is not a rule key; move it above the first [[rule]]")
        from difflib import get_close_matches

        if matches := get_close_matches(key.lower(), valid_keys, n=2):
            raise ValueError(f"unknown key `{key}`; did you mean `{'` or `'.join(matches)}`?")
        raise ValueError(f"unknown key `{key}`; use {', '.join(valid_keys)}")
    for key, nested_schema in SCHEMAS_BY_KEY.items():
        value = table.get(key)
        for nested_table in value if isinstance(value, list) else [value]:
            if isinstance(nested_table, dict):
                _reject_unknown_keys(nested_table, nested_schema)


def _format_validation_error(error: msgspec.ValidationError, key_prefix: str) -> str:
    message, _, key_path = str(error).partition(" - at `$.")
    key_path = key_path.rstrip("`")
    if message.startswith("Invalid enum value"):
        *choices, last_choice = sorted(get_args(CHOICES_BY_KEY[key_path.rpartition(".")[2]]))
        value = message.rpartition(" ")[2]
        message = f"invalid value {value}; use {', '.join(choices)} or {last_choice}"
    return f"{key_prefix}{key_path}: {message}" if key_path else message
