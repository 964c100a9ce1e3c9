"""Factories for events and counters, metrics helpers, and a fake cloud."""

import json
import urllib.request

import paho.mqtt.client as mqtt
from prometheus_client.parser import text_string_to_metric_families
from support.mosquitto import wait_until

from gatewayd.telemetry.counters import ChannelCounters, Counters, OutcomeCount
from gatewayd.telemetry.events import Event, format_event_id


def make_event(incident="abc", sequence=0, phase="start", **overrides):
    fields = {
        "version": 1, "id": format_event_id(incident, sequence), "incident": incident,
        "sequence": sequence, "phase": phase, "source": "can", "time": 1.8e9, "began": 5.0,
        "duration": 0.1, "severity": "attack", "finding": "flood", "summary": "000: too many",
        "mode": "protect", "action": "drop", "count": 9,
    }  # fmt: skip
    return Event(**fields | overrides)


def make_counters(frames=100):
    channel = ChannelCounters(
        name="can0",
        outcomes=[
            OutcomeCount("ok", "pass", "none", frames),
            OutcomeCount("attack", "drop", "flood", 7),
        ],
        forwarded=frames - 1,
        losses={"expired": frames // 100},
        bits=111 * frames,
        bitrate=500_000,
        latency_buckets=[0, 0, frames - 2, 1, *[0] * 10],
        latency_nanoseconds=15_000 * frames,
    )
    return Counters(
        mode="protect", model="d1ge57", channels=[channel], faults={"stall": frames // 100}
    )


def scrape_metrics(port):
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics", timeout=60) as page:
        return page.read().decode()


def sum_metric(page, name, **labels):
    samples = (
        sample for family in text_string_to_metric_families(page) for sample in family.samples
    )
    return sum(
        sample.value
        for sample in samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )


class FakeCloud:
    """Records every vehicle's messages, and acknowledges events if `acknowledges` is true."""

    def __init__(self, broker, acknowledges=True, prepare=lambda client: None):
        self.acknowledges = acknowledges
        self.events = []
        self.statuses = []
        self.subscription_count = 0
        self.client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
        self.client.on_connect = lambda client, *_: client.subscribe("gatewayd/#", qos=1)
        self.client.on_subscribe = self._on_subscribe
        self.client.on_message = self._on_message
        self.client.reconnect_delay_set(0.1, 0.2)
        prepare(self.client)
        self.client.connect("127.0.0.1", broker.port)

    def __enter__(self):
        self.client.loop_start()
        wait_until(lambda: self.subscription_count)
        return self

    def __exit__(self, *_):
        self.client.disconnect()
        self.client.loop_stop()

    @property
    def event_ids(self):
        return {event["id"] for event in list(self.events)}

    def _on_subscribe(self, *_):
        self.subscription_count += 1

    def _on_message(self, client, _, message):
        prefix, _, kind = message.topic.rpartition("/")
        if kind == "status":
            self.statuses.append(json.loads(message.payload))
        elif kind == "events":
            acknowledges = self.acknowledges
            self.events.append(event := json.loads(message.payload))
            if acknowledges:
                client.publish(f"{prefix}/acks", json.dumps({"ids": [event["id"]]}))
