"""The settings of an offline evaluation: protect mode, with the owner's rules."""

from pathlib import Path

from gatewayd.gateway.config import POLICY_FIELDS, Settings, read_settings

DEFAULT_POLICY = Settings(mode="protect")


def load_policy(config: Path | None) -> Settings:
    """Takes only POLICY_FIELDS from the file `config`, so no bus or output is ever opened."""
    if config is None:
        return DEFAULT_POLICY
    settings = read_settings(config, {})
    return Settings(mode="protect", **{name: getattr(settings, name) for name in POLICY_FIELDS})
