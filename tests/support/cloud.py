"""The cloud's processes, started as a user starts them, and events to send them."""

import json
import os
import re
import socket
import subprocess
import time
import uuid
from contextlib import closing

import httpx
import paho.mqtt.client as paho
from prometheus_client.parser import text_string_to_metric_families
from support.cli import GATEWAYD_COMMAND, run_gatewayd
from support.mosquitto import wait_until

from gatewayd.cloud.ingest.validation import Message, build_batch
from gatewayd.cloud.store.batches import write_batch
from gatewayd.cloud.store.fleet import VehicleFilter, list_vehicles
from gatewayd.cloud.store.indexing import drain_queue
from gatewayd.cloud.store.paging import PageRequest
from gatewayd.cloud.store.search import IncidentFilter, iterate_incidents
from gatewayd.telemetry.local_broker import find_password

HTTP = httpx.Client(trust_env=False, timeout=60)
PASSWORD = "a long enough password"


def make_event(incident="i1", sequence=0, **fields):
    """Returns a minimal valid event, as a dict."""
    return {
        "version": 1, "id": f"{incident}-{sequence}", "incident": incident, "sequence": sequence,
        "phase": "update" if sequence else "start", "source": "can", "time": 1.8e9, "began": 1.8e9,
        "duration": 0.5, "severity": "attack", "finding": "flood", "summary": "000: a flood",
        "mode": "protect", "action": "drop", "count": 1 + sequence, **fields,
    }  # fmt: skip


def list_incidents(db, *arguments):
    output = run_gatewayd("cloud", "incidents", "--db", db, "--json", *arguments).stdout
    return [json.loads(line) for line in output.splitlines()]


class Process:
    """`gatewayd cloud ARGUMENTS`. It binds port 0, so parallel tests cannot collide."""

    def __init__(self, directory, *arguments):
        self.log = directory / f"cloud-{uuid.uuid4().hex}.log"
        self._directory = directory
        self._command = [*GATEWAYD_COMMAND, "cloud", *map(str, arguments)]

    def start(self):
        # A proxy or a webhook from the environment would lead off this machine.
        environment = {
            k: v for k, v in os.environ.items() if not re.search("(?i)proxy$|^GATEWAYD_", k)
        }
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                self._command, stdout=log, stderr=log, cwd=self._directory, env=environment
            )
        self.wait_for_log("subscribed at")
        return self

    __enter__ = start

    def __exit__(self, *_):
        self.process.terminate()
        try:
            assert self.process.wait(60) == 0, self.log.read_text()
        finally:
            self.kill()
        assert "Traceback" not in self.log.read_text(), self.log.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def wait_for_log(self, pattern):
        def search_log():
            assert self.process.poll() is None, self.log.read_text()
            return re.search(pattern, self.log.read_text())

        return wait_until(search_log)

    def get_metric(self, name, **labels):
        page = HTTP.get(f"{self.url}/metrics").text
        samples = (s for family in text_string_to_metric_families(page) for s in family.samples)
        return next(s.value for s in samples if s[:2] == (f"gatewayd_cloud_{name}", labels))


class Worker(Process):
    def __init__(self, directory, db, *arguments):
        super().__init__(directory, "worker", "--db", db, "--metrics", 0, *arguments)

    @property
    def url(self):
        return "http://127.0.0.1:" + self.wait_for_log(r"metrics on port (\d+)")[1]


class Server(Process):
    """On the embedded broker and the default database, unless `arguments` say otherwise."""

    def __init__(self, directory, *arguments):
        self.db = f"sqlite:///{directory}/gatewayd-cloud.db"
        super().__init__(directory, "serve", "--listen", 0, "--broker-port", 0, *arguments)

    @property
    def url(self):
        return self.login_link.partition("/login")[0]

    @property
    def broker_port(self):
        return int(self.wait_for_log(r"Broker: +\S+:(\d+)")[1])

    @property
    def login_link(self):
        return self.wait_for_log(r"Console: (\S+)")[1]

    def send_events(self, vehicle, *events):
        """Returns once the cloud has acknowledged them all."""
        with closing(Client(self.broker_port, vehicle)) as client:
            client.deliver_events(*events)


class Client:
    """An MQTT client that acts as a vehicle, and can publish arbitrary messages."""

    def __init__(self, port, vehicle, tls=None, identifier="", will=None):
        self.vehicle = vehicle
        self.received = []
        self._suback_ids = []
        self._mqtt = mqtt = paho.Client(
            paho.CallbackAPIVersion.VERSION2, identifier, reconnect_on_failure=False
        )
        mqtt.on_message = lambda _, __, message: self.received.append(message)
        mqtt.on_subscribe = lambda _, __, number, *___: self._suback_ids.append(number)
        if tls:
            mqtt.tls_set(*map(str, tls))
        elif password := find_password("127.0.0.1", port):
            mqtt.username_pw_set(vehicle, password)
        if will:
            mqtt.will_set(*will, qos=1)
        mqtt.connect("127.0.0.1", port)
        mqtt.loop_start()
        self.subscribe(f"gatewayd/{vehicle}/acks")

    def subscribe(self, topic):
        _, number = self._mqtt.subscribe(topic)
        wait_until(lambda: number in self._suback_ids or self._mqtt.socket() is None)
        if number not in self._suback_ids:
            raise ConnectionRefusedError

    def publish(self, message, channel="events", vehicle=None, retain=False):
        payload = message if isinstance(message, bytes) else json.dumps(message)
        topic = f"gatewayd/{vehicle or self.vehicle}/{channel}"
        self._mqtt.publish(topic, payload, qos=1, retain=retain).wait_for_publish(60)

    def send_unconfirmed(self, payload):
        self._mqtt.publish(f"gatewayd/{self.vehicle}/events", payload)

    def deliver_events(self, *events):
        for item in events:
            self.publish(item)
        wait_until(lambda: {item["id"] for item in events} <= set(self.get_acknowledged_ids()))

    def get_acknowledged_ids(self):
        acks = [m for m in self.received if m.topic == f"gatewayd/{self.vehicle}/acks"]
        return [name for message in acks for name in json.loads(message.payload)["ids"]]

    def abort_connection(self):
        """Closes the socket without DISCONNECT, so that the broker sends the last will."""
        self._mqtt.socket().shutdown(socket.SHUT_RDWR)
        self._mqtt.loop_stop()

    def close(self):
        self._mqtt.disconnect()
        self._mqtt.loop_stop()


def classify_by_finding(events):
    return [(item.finding, 0.95) for item in events]


def store_messages(database, vehicle, *messages, channel="events", retain=False):
    """Validates and stores messages without a broker. An event's `finding` becomes its class."""
    topic = f"gatewayd/{vehicle}/{channel}"
    payloads = [m if isinstance(m, bytes) else json.dumps(m).encode() for m in messages]
    batch = build_batch(
        [Message(topic, item, retain, time.time()) for item in payloads], classify_by_finding
    )
    write_batch(database, batch)
    drain_queue(database)
    return batch


def store_status(database, vehicle, retain=False, **fields):
    status = {"version": 1, "online": True, "time": time.time(), **fields}
    return store_messages(database, vehicle, status, channel="status", retain=retain)


def find_incidents(database, **criteria):
    return list(iterate_incidents(database, IncidentFilter(**criteria)))


def find_vehicles(database, **criteria):
    with database.connect() as connection:
        page = list_vehicles(connection, VehicleFilter(**criteria), PageRequest())
    return {vehicle.name: vehicle for vehicle in page.items}


def accept_invitation(client, link):
    """Sets PASSWORD, which logs the HTTP client in."""
    origin, _, token = link.partition("/login?token=")
    form = {"token": token, "new": PASSWORD, "repeat": PASSWORD}
    return client.post(f"{origin}/invitation", data=form)
