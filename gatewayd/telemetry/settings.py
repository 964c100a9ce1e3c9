"""The reporter's output settings."""

from msgspec import Struct


class ReportSettings(Struct, kw_only=True, frozen=True):
    """Each field is the option of the same name. An empty string disables it."""

    events: str = ""
    metrics: str = ""
    mqtt: str = ""
    vehicle: str = ""
    state: str = ""
    mqtt_ca: str = ""
    mqtt_cert: str = ""
    mqtt_key: str = ""
    mqtt_user: str = ""
    mqtt_password_file: str = ""
    spool_megabytes: float = 64

    @property
    def is_networked(self) -> bool:
        """Whether the reporter serves a socket, and so must run even without events."""
        return bool(self.metrics or self.mqtt)
