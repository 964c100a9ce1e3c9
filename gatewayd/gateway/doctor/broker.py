"""Checks that the MQTT broker is reachable, without taking over a running gateway's session."""

import socket
from contextlib import suppress

from gatewayd.common.errors import UserError
from gatewayd.gateway.doctor.findings import CheckResults
from gatewayd.telemetry.broker import BrokerConfig, check_broker_connection
from gatewayd.telemetry.settings import ReportSettings

CONNECT_TIMEOUT_SECONDS = 5.0
TLS_ALERT_TIMEOUT_SECONDS = 1.0  # a round trip on a mobile network


def check_broker(settings: ReportSettings) -> CheckResults:
    if not settings.mqtt:
        return
    broker = BrokerConfig.from_settings(settings)
    if not (broker.user or settings.mqtt_cert):
        check_broker_connection(settings)
        yield "ok", "accepts a connection"
        return
    # A broker may derive the client ID from the credentials (`use_username_as_clientid`), and
    # then disconnects the gateway at any CONNECT that carries them.
    try:
        _open_transport(broker)
    except OSError as error:
        raise UserError(
            f"cannot connect to the broker at {broker} ({error}): check --mqtt and the certificates"
        ) from None
    yield "ok", "reachable; no MQTT login was tried, since it would disconnect a running gateway"


def _open_transport(broker: BrokerConfig) -> None:
    address = broker.host, broker.port
    with socket.create_connection(address, CONNECT_TIMEOUT_SECONDS) as connection:
        if broker.tls is None:
            return
        with broker.tls.wrap_socket(connection, server_hostname=broker.host) as tls_connection:
            # In TLS 1.3, the alert for a rejected client certificate follows the handshake.
            tls_connection.settimeout(TLS_ALERT_TIMEOUT_SECONDS)
            with suppress(TimeoutError):
                if not tls_connection.recv(1):
                    raise ConnectionError("it closed the connection after the TLS handshake")
