"""The MQTT broker's address and credentials. No error message here may contain a secret."""

import ipaddress
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final
from urllib.parse import urlsplit

from gatewayd.common.errors import UserError
from gatewayd.telemetry import local_broker
from gatewayd.telemetry.settings import ReportSettings

if TYPE_CHECKING:
    import aiomqtt

DEFAULT_PORTS: Final = {"mqtt": 1883, "mqtts": 8883}


@dataclass(frozen=True)
class BrokerConfig:
    host: str
    port: int
    tls: ssl.SSLContext | None
    user: str | None
    password: str | None = field(repr=False)

    @classmethod
    def from_settings(cls, settings: ReportSettings) -> BrokerConfig:
        """Read the key and password files, without connecting."""
        uses_tls, host, port = _parse_url(settings.mqtt)
        if not uses_tls and (settings.mqtt_ca or settings.mqtt_cert or settings.mqtt_key):
            raise UserError("certificates need TLS: begin --mqtt with mqtts://")
        if not uses_tls and (local_password := local_broker.find_password(host, port)):
            # By address: another program may hold the same port on localhost's IPv6 address.
            return cls(local_broker.HOST, port, None, local_broker.USER, local_password)
        user, password = settings.mqtt_user or None, None
        if settings.mqtt_password_file:
            if not uses_tls and not _is_loopback(host):
                raise UserError("mqtt:// would send the password in the clear: use mqtts://")
            user = user or settings.vehicle
            if not user:
                raise UserError("--mqtt-password-file needs --mqtt-user")
            password = _read_password(Path(settings.mqtt_password_file))
        return cls(host, port, _create_tls_context(settings) if uses_tls else None, user, password)

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"

    def create_client(self, identifier: str | None, **options: Any) -> aiomqtt.Client:
        import aiomqtt

        return aiomqtt.Client(
            self.host,
            self.port,
            identifier=identifier,
            username=self.user,
            password=self.password,
            tls_context=self.tls,
            **options,
        )


def check_broker_connection(settings: ReportSettings) -> None:
    """Connects once, and raises a UserError if that fails."""
    import asyncio

    import aiomqtt

    broker = BrokerConfig.from_settings(settings)

    async def connect() -> None:
        async with broker.create_client(None, timeout=5):
            pass

    try:
        asyncio.run(connect())
    except aiomqtt.MqttError as error:
        raise UserError(
            f"the broker at {broker} did not accept a connection ({error}): "
            "check --mqtt, and the certificate or password"
        ) from None


def _parse_url(url: str) -> tuple[bool, str, int]:
    """Return whether TLS is used, the host and the port."""
    if "@" in url:
        raise UserError(
            "--mqtt must not contain a user or password, which other users could read: "
            "use --mqtt-user and --mqtt-password-file"
        )
    try:
        parts = urlsplit(url)
        host = (parts.hostname or "").encode("idna").decode()
        default_port = DEFAULT_PORTS[parts.scheme]
        if host and parts.port != 0 and parts.path in ("", "/") and not parts.query:
            return parts.scheme == "mqtts", host, parts.port or default_port
    except KeyError, ValueError:
        pass
    raise UserError("--mqtt must be mqtt://HOST[:PORT] or mqtts://HOST[:PORT]")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _read_password(path: Path) -> str:
    try:
        password = path.read_text("utf-8-sig").rstrip("\r\n")
    except OSError as error:
        # Omits the path, which may be a password passed by mistake.
        raise UserError(f"cannot read --mqtt-password-file: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UserError(f"{path}: save the password as UTF-8 text") from None
    if not password or "\n" in password:
        raise UserError(f"{path}: the file must contain only the password, on one line")
    return password


def _create_tls_context(settings: ReportSettings) -> ssl.SSLContext:
    if settings.mqtt_key and not settings.mqtt_cert:
        raise UserError("--mqtt-key needs --mqtt-cert")
    try:
        context = ssl.create_default_context(cafile=settings.mqtt_ca or None)
    except OSError as error:
        raise UserError(
            f"{settings.mqtt_ca}: {error.strerror}; --mqtt-ca must be a PEM certificate"
        ) from None
    if settings.mqtt_cert:
        try:
            # Without `password`, OpenSSL would prompt for one.
            context.load_cert_chain(settings.mqtt_cert, settings.mqtt_key or None, password="")
        except OSError as error:
            raise UserError(
                f"{settings.mqtt_cert}: {error.strerror}; --mqtt-cert and --mqtt-key must be "
                "a PEM certificate and its own key, not encrypted"
            ) from None
    return context
