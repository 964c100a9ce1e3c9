"""Prometheus metrics of one cloud process. No label names a vehicle, so they need no login."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]
registry = CollectorRegistry()


def _create_counter(name: str, description: str, *labels: str) -> Counter:
    return Counter(f"gatewayd_cloud_{name}", description, labels, registry=registry)


def _create_gauge(name: str, description: str, *labels: str) -> Gauge:
    return Gauge(f"gatewayd_cloud_{name}", description, labels, registry=registry)


events_stored = _create_counter("events_stored", "Events stored for the first time.")
events_duplicate = _create_counter("events_duplicate", "Events that were already stored.")
messages_rejected = _create_counter("messages_set_aside", "Rejected messages.", "reason")
messages_shed = _create_counter("messages_shed", "Messages shed; vehicles resend them.", "reason")
database_errors = _create_counter("database_errors", "Database operations that were retried.")
incidents_indexed = _create_counter("incidents_indexed", "Incident changes that were indexed.")
webhook_calls = _create_counter("alerts", "Webhook calls.", "outcome")
broker_connected = _create_gauge("broker_connected", "1 while subscribed at the broker.")
messages_queued = _create_gauge("messages_queued", "Messages received and not yet stored.")
vehicles = _create_gauge("vehicles", "Vehicles in the database.", "state")
batch_seconds = Histogram(
    "gatewayd_cloud_batch_seconds", "Time to commit a batch.", registry=registry
)

# Prometheus sees a series' first increase only if the series already exists at 0.
for reason in ("malformed", "oversized", "forged", "excessive"):
    messages_rejected.labels(reason)
for reason in ("full", "excessive"):
    messages_shed.labels(reason)
for outcome in ("delivered", "failed"):
    webhook_calls.labels(outcome)
