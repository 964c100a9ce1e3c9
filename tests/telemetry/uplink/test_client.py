"""The vehicle's MQTT client, against a real Mosquitto."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from support.mosquitto import CertificateAuthority, Mosquitto, find_free_port, wait_until
from support.reports import FakeCloud, make_counters, make_event

from gatewayd.common.errors import UserError
from gatewayd.telemetry.broker import BrokerConfig, check_broker_connection
from gatewayd.telemetry.fault_log import FaultLog
from gatewayd.telemetry.reporter.factory import open_reporter
from gatewayd.telemetry.settings import ReportSettings
from gatewayd.telemetry.uplink.spool import Spool


@pytest.fixture
def make_settings(tmp_path):
    def build(url, **overrides):
        fields = {name: str(value) for name, value in overrides.items()}
        return ReportSettings(**{"mqtt": url, "vehicle": "van", "state": str(tmp_path)} | fields)

    return build


@pytest.fixture
def get_spooled_ids(tmp_path):
    return lambda: set(Spool(tmp_path / "spool-van.sqlite", 10**9, FaultLog(print)).event_ids)


def report_incidents(settings, *incidents):
    with open_reporter(settings, live=False) as reporter:
        reporter.report_counters(make_counters())
        for incident in incidents:
            reporter.report_event(make_event(incident))


def test_events_spooled_offline_are_logged_and_sent_by_the_next_run(
    broker, make_settings, get_spooled_ids, capfd
):
    names = [f"n{index}" for index in range(250)]
    report_incidents(make_settings(f"mqtt://127.0.0.1:{find_free_port()}"), *names)
    stderr = capfd.readouterr().err
    assert "has not acknowledged 250 events" in stderr
    assert stderr.count("no connection") == 1
    with FakeCloud(broker) as cloud:
        report_incidents(make_settings(broker.url))
        wait_until(lambda: cloud.statuses and not cloud.statuses[-1]["online"])
    assert list(dict.fromkeys(event["incident"] for event in cloud.events)) == names
    assert not get_spooled_ids()
    assert cloud.statuses[0]["online"]
    assert cloud.statuses[-1] | {"frames": 107, "mode": "protect"} == cloud.statuses[-1]


def test_only_a_cloud_acknowledgement_removes_an_event(
    broker, make_settings, get_spooled_ids, poll_until
):
    with (
        FakeCloud(broker, acknowledges=False) as cloud,
        open_reporter(make_settings(broker.url), live=True) as reporter,
    ):
        for index in range(10):
            reporter.report_event(make_event(f"n{index}"))
        poll_until(reporter, lambda: len(cloud.event_ids) == 10)
        for payload in (b"\xff", b'{"ids": 1}', b'{"x":' + b"[" * 10**5, b'{"ids": ["other"]}'):
            cloud.client.publish("gatewayd/van/acks", payload)
        poll_until(reporter, lambda: len(cloud.events) > 10)
        assert len(get_spooled_ids()) == 10
        assert len(cloud.events) < 15, "a silent cloud is probed with one event at a time"
        cloud.acknowledges = True
        poll_until(reporter, lambda: not get_spooled_ids())
        assert reporter._process.restart_count == 0


def test_no_event_is_lost_when_broker_and_reporter_are_killed(
    broker, make_settings, get_spooled_ids, poll_until, get_reporter_pid
):
    with (
        FakeCloud(broker) as cloud,
        open_reporter(make_settings(broker.url), live=True) as reporter,
    ):
        reporter.report_event(make_event("first"))
        poll_until(reporter, lambda: cloud.event_ids)
        os.kill(get_reporter_pid(), signal.SIGKILL)
        wait_until(lambda: cloud.statuses[-1] == {"version": 1, "online": False})  # the last will
        for index in range(200):
            reporter.report_event(make_event(f"n{index}"))
        poll_until(reporter, lambda: len(cloud.event_ids) > 20)
        broker.kill()
        reporter.report_event(make_event("last"))
        poll_until(reporter, lambda: "last-0" in get_spooled_ids())
        broker.start()
        poll_until(reporter, lambda: len(cloud.event_ids) == 202 and not get_spooled_ids())
        assert cloud.statuses[-1]["online"]


def test_tls_with_a_client_certificate(tmp_path, make_settings):
    authority, other_authority = (
        CertificateAuthority(tmp_path / "ours"),
        CertificateAuthority(tmp_path / "theirs"),
    )
    cert, key = authority.issue_certificate("van")
    config = (
        authority.create_broker_config() + "require_certificate true\nuse_identity_as_username true"
    )

    def prepare(client):
        client.tls_set(authority.cert, *authority.issue_certificate("cloud"))

    with Mosquitto(tmp_path, config) as broker, FakeCloud(broker, prepare=prepare) as cloud:
        report_incidents(
            make_settings(broker.url, mqtt_ca=authority.cert, mqtt_cert=cert, mqtt_key=key), "a"
        )
        assert cloud.event_ids == {"a-0"}
        with pytest.raises(UserError, match="certificate verify failed"):
            check_broker_connection(
                make_settings(
                    broker.url, mqtt_ca=other_authority.cert, mqtt_cert=cert, mqtt_key=key
                )
            )
    with pytest.raises(UserError, match="its own key"):
        check_broker_connection(
            make_settings(
                broker.url, mqtt_cert=cert, mqtt_key=other_authority.issue_certificate("van")[1]
            )
        )


def test_password_is_read_from_a_file_and_never_logged(tmp_path, make_settings, capfd, poll_until):
    users, secret = tmp_path / "users", tmp_path / "secret"
    subprocess.run(["mosquitto_passwd", "-c", "-b", users, "van", "s3same"], check=True)
    secret.write_bytes(b"\xef\xbb\xbfs3same\r\n")  # as Notepad saves it

    def prepare(client):
        client.username_pw_set("van", "s3same")

    with (
        Mosquitto(tmp_path, f"password_file {users}") as broker,
        FakeCloud(broker, prepare=prepare) as cloud,
    ):
        report_incidents(make_settings(broker.url, mqtt_password_file=secret), "a")
        assert cloud.event_ids == {"a-0"}
        secret.write_text("s3same-not")
        with open_reporter(
            make_settings(broker.url, mqtt_password_file=secret), live=True
        ) as reporter:
            poll_until(reporter, lambda: "Not authorized" in Path("/proc/self/fd/2").read_text())
    assert "s3same" not in capfd.readouterr().err


@pytest.mark.parametrize(
    ("url", "overrides", "message"),
    [
        ("mqtt://van:s3same@127.0.0.1", {}, "--mqtt-password-file"),
        ("mqtt://127.0.0.1?password=s3same", {}, "must be mqtt://"),
        ("http://127.0.0.1:80", {}, "must be mqtt://"),
        ("127.0.0.1:1883", {}, "must be mqtt://"),
        ("mqtt://127.0.0.1:99999", {}, "must be mqtt://"),
        ("mqtt://127.0.0.1", {"mqtt_ca": "ca.pem"}, "mqtts://"),
        ("mqtt://127.0.0.1", {"mqtt_password_file": "s3same"}, "cannot read"),
        ("mqtts://127.0.0.1", {"mqtt_ca": "missing.pem"}, "missing.pem: No such file"),
        ("mqtts://127.0.0.1", {"mqtt_key": "van.key"}, "needs --mqtt-cert"),
        ("mqtt://127.0.0.1", {"vehicle": ""}, "needs --vehicle"),
        ("mqtt://127.0.0.1", {"vehicle": "a/#"}, "letters, digits"),
        ("mqtt://127.0.0.1", {"state": "/dev/null/state"}, "--state"),
    ],
)
def test_invalid_settings_are_refused_before_startup(make_settings, url, overrides, message):
    with pytest.raises(UserError, match=message) as error:
        open_reporter(make_settings(url, **overrides), live=True)
    assert "s3same" not in str(error.value)


def test_password_without_tls_is_refused_for_a_remote_host(make_settings):
    with pytest.raises(UserError, match="in the clear"):  # `from_settings` opens no socket
        BrokerConfig.from_settings(
            make_settings("mqtt://broker.invalid", mqtt_password_file="secret")
        )


def test_duplicate_vehicle_name_is_logged_as_the_cause_of_disconnection(
    broker, make_settings, tmp_path, capfd
):
    output = []

    def has_logged_cause():
        first.poll()
        second.poll()
        output.append(capfd.readouterr().err)
        return "duplicate --vehicle van" in "".join(output)

    with (
        open_reporter(make_settings(broker.url), live=True) as first,
        open_reporter(make_settings(broker.url, state=tmp_path / "second"), live=True) as second,
    ):
        assert wait_until(has_logged_cause)


def test_replay_fails_if_events_are_neither_delivered_nor_spooled(make_settings, tmp_path):
    (tmp_path / "spool-van.sqlite").mkdir()
    with pytest.raises(UserError, match="reports are missing"):
        report_incidents(make_settings(f"mqtt://127.0.0.1:{find_free_port()}"), "a")
