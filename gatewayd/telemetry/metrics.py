"""Exports the counters to Prometheus. No label value comes from the traffic."""

import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from http.server import ThreadingHTTPServer
from itertools import accumulate
from typing import TYPE_CHECKING, Any, Final

from prometheus_client import CollectorRegistry, MetricsHandler
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from gatewayd import __version__
from gatewayd.frames.frame import format_can_id
from gatewayd.telemetry.counters import (
    LATENCY_BOUNDS_MICROSECONDS,
    LINK_STATES,
    ChannelCounters,
    Counters,
)
from gatewayd.telemetry.coverage import compute_coverage

if TYPE_CHECKING:
    from gatewayd.telemetry.uplink.client import Uplink

type Rows = Iterable[tuple[Any, ...]]  # each row is the label values, then the sample value

REQUEST_TIMEOUT_SECONDS: Final = 10  # frees the thread of a stalled scraper
SHUTDOWN_POLL_SECONDS: Final = 60  # the server is never shut down, so it need not wake often


def serve_metrics(listener: socket.socket, collect_metrics: Callable[[], Iterable[Metric]]) -> None:
    class CallbackCollector(Collector):
        def collect(self) -> Iterable[Metric]:
            return collect_metrics()

    class Handler(MetricsHandler):
        # Without this option, `?name[]=` skips a collector that does not declare its names.
        registry = CollectorRegistry(support_collectors_without_names=True)
        timeout = REQUEST_TIMEOUT_SECONDS

    class Server(ThreadingHTTPServer):
        def handle_error(self, *_: Any) -> None:
            """Suppress the traceback for a scraper that disconnects."""

    Handler.registry.register(CallbackCollector())
    server = Server(listener.getsockname(), Handler, bind_and_activate=False)
    server.socket = listener
    threading.Thread(target=server.serve_forever, args=[SHUTDOWN_POLL_SECONDS], daemon=True).start()


def collect_gateway_metrics(counters: Counters, age_seconds: float) -> Iterator[Metric]:
    yield _build_gauge(
        "info",
        "The release, mode and model in use.",
        [(__version__, counters.mode, counters.model, 1)],
        "version mode model",
    )
    yield _build_gauge(
        "counters_age_seconds", "Time since the forwarder last reported.", [(age_seconds,)]
    )
    yield from _collect_channel_metrics(counters.channels)
    yield from _collect_coverage_metrics(counters.channels)
    yield _build_latency_histogram(counters.channels)
    yield _build_counter("incidents", "Incidents started.", counters.incidents.items(), "severity")
    yield _build_gauge(
        "open_incidents", "Incidents not ended.", counters.open_incidents.items(), "severity"
    )
    yield _build_counter(
        "rule_matches", "Frames that matched a rule.", counters.rule_matches.items(), "rule"
    )
    yield _build_counter("faults", "Faults of the gateway.", counters.faults.items(), "fault")


def collect_uplink_metrics(uplink: Uplink) -> Iterator[Metric]:
    spool, delayed_total = uplink.spool, uplink.budget.delayed_incident_total
    for build_metric, name, help_text, value in (
        (_build_gauge, "mqtt_connected", "1 while connected to the broker.", uplink.is_connected),
        (_build_counter, "mqtt_sent_bytes", "Payload bytes published.", uplink.sent_bytes),
        (_build_gauge, "spooled_events", "Unacknowledged events.", len(spool.event_ids)),
        (_build_gauge, "delayed_events", "Spooled events awaiting credit.", len(spool.delayed_ids)),
        (_build_counter, "shed_events", "Events deleted from a full spool.", spool.shed_count),
        (_build_counter, "withheld_incidents", "Incidents delayed by the budget.", delayed_total),
    ):
        yield build_metric(name, help_text, [(value,)])


def _collect_channel_metrics(channels: list[ChannelCounters]) -> Iterator[Metric]:
    yield _build_counter(
        "frames",
        "Frames evaluated. In shadow mode, the action is what protect mode would have done.",
        [
            (channel.name, outcome.verdict, outcome.action, outcome.reason, outcome.frame_count)
            for channel in channels
            for outcome in channel.outcomes
        ],
        "side verdict action reason",
    )
    yield _build_counter(
        "lost_frames",
        "Frames that should have been forwarded and were not.",
        [(channel.name, *loss) for channel in channels for loss in channel.losses.items()],
        "side cause",
    )
    for build_metric, name, help_text, field in (
        (_build_counter, "forwarded_frames", "Frames forwarded from this side.", "forwarded"),
        (_build_counter, "error_frames", "Error frames, never forwarded.", "error_frames"),
        (_build_gauge, "queued_frames", "Frames from this side awaiting transmission.", "queued"),
        (_build_gauge, "model_mismatch", "1 while traffic does not match.", "model_mismatch"),
    ):
        rows = [(channel.name, getattr(channel, field)) for channel in channels]
        yield build_metric(name, help_text, rows, "side")
    yield _build_counter(
        "bus_bytes",
        "Size of the frames on the wire, including overhead.",
        [(channel.name, channel.bits / 8) for channel in channels],
        "side",
    )
    yield _build_counter(
        "bus_busy_seconds",
        "Transmission time of the frames, if the bit rate is known. Its rate is the bus load.",
        [(channel.name, channel.bits / channel.bitrate) for channel in channels if channel.bitrate],
        "side",
    )
    yield _build_gauge(
        "link_state",
        "1 for the current state of the link.",
        [
            (channel.name, state, channel.link == state)
            for channel in channels
            for state in LINK_STATES
        ],
        "side state",
    )


def _collect_coverage_metrics(channels: list[ChannelCounters]) -> Iterator[Metric]:
    yield _build_gauge(
        "model_coverage_ratio",
        "Fraction of the frames that the model describes, since it was loaded.",
        [
            (channel.name, coverage)
            for channel in channels
            if (coverage := compute_coverage([channel])) is not None
        ],
        "side",
    )
    yield _build_gauge(
        "unknown_ids",
        "IDs seen that the model lacks.",
        [(channel.name, channel.coverage.unknown_id_count) for channel in channels],
        "side",
    )
    yield _build_counter(
        "uncovered_frames",
        "Frames with unseen values, by ID of the model. All other IDs have the label `unknown`.",
        [(channel.name, "unknown", channel.coverage.unknown_frame_count) for channel in channels]
        + [
            (channel.name, format_can_id(can_id), count)
            for channel in channels
            for can_id, count in channel.coverage.novel_counts.items()
        ],
        "side id",
    )


def _build_counter(name: str, help_text: str, rows: Rows, labels: str = "") -> Metric:
    return _add_rows(
        CounterMetricFamily(f"gatewayd_{name}", help_text, labels=labels.split()), rows
    )


def _build_gauge(name: str, help_text: str, rows: Rows, labels: str = "") -> Metric:
    return _add_rows(GaugeMetricFamily(f"gatewayd_{name}", help_text, labels=labels.split()), rows)


def _add_rows(family: CounterMetricFamily | GaugeMetricFamily, rows: Rows) -> Metric:
    for *label_values, value in rows:
        family.add_metric(label_values, value)
    return family


def _build_latency_histogram(channels: list[ChannelCounters]) -> Metric:
    family = HistogramMetricFamily(
        "gatewayd_forward_latency_seconds",
        "Time from the kernel's receive timestamp to the send call.",
        labels=["side"],
    )
    bounds = [*(str(bound / 1e6) for bound in LATENCY_BOUNDS_MICROSECONDS), "+Inf"]
    for channel in channels:
        counts = channel.latency_buckets or [0] * len(bounds)
        buckets = list(zip(bounds, accumulate(counts), strict=True))
        family.add_metric([channel.name], buckets, channel.latency_nanoseconds / 1e9)
    return family
