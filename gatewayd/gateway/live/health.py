"""Collects the live gateway's counters, and logs each fault once per episode."""

from collections import Counter
from collections.abc import Sequence

from gatewayd.gateway.live.forwarder import Forwarder
from gatewayd.gateway.live.link import Link
from gatewayd.gateway.pipeline_adapter import PipelineAdapter
from gatewayd.telemetry.counters import ChannelCounters, Counters
from gatewayd.telemetry.fault_log import FaultLog
from gatewayd.telemetry.reporter.base import Reporter

SUPPRESSION_SECONDS = 30.0  # a fault that recurs sooner belongs to the same episode

# Every key is exported as a metric label. An empty message is logged elsewhere, with its cause.
LOSS_WARNINGS = {
    "overflow": "the receive buffer of {} overflowed; raise net.core.rmem_max",
    "malformed": "{} sent a message that is not a valid can_frame or canfd_frame",
    "echo": "{} echoes the frames of the other bus; the echoes are not forwarded",
    "loop": "frames from {} return in a loop, and are now suppressed; another bridge or cangw "
    "route also joins the buses, so remove it",
    "expired": "frames from {} were queued for longer than max-age-ms, and expired",
    "queue-full": "frames from {} overflowed the transmit queue",
    "refused": "the other bus refuses frames from {}; if they are CAN FD, enable FD on it",
    "link-down": "",
    "bus-off": "",
    "stopped": "",
}
FAULT_WARNINGS = {
    "stall": "the gateway stalled, and is processing a backlog of frames",
    "clock-step": "the wall clock was stepped; verdicts do not depend on it",
    "controller-overrun": "a CAN controller overflowed before the kernel could read it",
    "bus-off": "a CAN controller went bus-off",
    "link-outage": "",
    "judging-failed": "",
    "reload-refused": "",
    "capture-failed": "",
    "internal-error": "",
}
LINK_STATE_WARNINGS = {
    "down": "{name} is down; waiting for `ip link set {interface} up`",
    "bus-off": "{name} is bus-off or has no carrier; waiting for it to restart",
    "absent": "{absence_reason}",
}


class HealthMonitor:
    def __init__(
        self,
        forwarder: Forwarder,
        pipeline: PipelineAdapter,
        links: Sequence[Link],
        reporter: Reporter,
    ) -> None:
        self._forwarder = forwarder
        self._pipeline = pipeline
        self._links = links
        self._reporter = reporter
        self._fault_log = FaultLog(reporter.log_message, (), SUPPRESSION_SECONDS)
        self._counts_by_warning: dict[str, int] = {}
        self._logged_outages: set[str] = set()

    def record_fault(self, name: str, message: str) -> None:
        self._fault_log.record_fault(name, message)

    def record_reload_failure(self, error: Exception) -> None:
        """Never suppressed, since each reload is a user's request."""
        self._fault_log.counts["reload-refused"] += 1
        self._reporter.log_message("error", f"reload refused, so nothing has changed: {error}")

    def report_counters(self) -> Counters:
        counters = self._pipeline.get_counters()
        ports = self._forwarder.first_port, self._forwarder.second_port
        for index, (link, channel) in enumerate(zip(self._links, counters.channels, strict=True)):
            egress = ports[1 - index].transmitter
            channel.forwarded, channel.queued = egress.forwarded_count, egress.get_queue_length()
            channel.latency_buckets = egress.get_latency_buckets()
            channel.latency_nanoseconds = egress.latency_sum_ns
            channel.losses = dict.fromkeys(LOSS_WARNINGS, 0) | channel.losses | egress.losses
            _add_link_counters(channel, link)
            self._warn_on_increase(channel.error_frames, "{} reports error frames", channel.name)
            for cause, template in LOSS_WARNINGS.items():
                self._warn_on_increase(channel.losses[cause], template, channel.name)
        receivers = [port.receiver for port in ports]
        counters.faults = {
            **dict.fromkeys(FAULT_WARNINGS, 0),
            **counters.faults,
            **self._fault_log.counts,
            "stall": sum(receiver.stall_count for receiver in receivers),
            "clock-step": self._forwarder.clock.step_count,
            "controller-overrun": sum(receiver.overrun_count for receiver in receivers),
            "bus-off": sum(receiver.bus_off_count for receiver in receivers),
            "link-outage": sum(link.outage_count for link in self._links),
        }
        for name, template in FAULT_WARNINGS.items():
            self._warn_on_increase(counters.faults[name], template)
        self._reporter.report_counters(counters)
        return counters

    def report_totals(self) -> None:
        for channel in self.report_counters().channels:
            frames_by_action: Counter[str] = Counter()
            for outcome in channel.outcomes:
                frames_by_action[outcome.action] += outcome.frame_count
            self._reporter.log_message(
                "info",
                f"stopped: {frames_by_action.total()} frames evaluated on {channel.name}",
                side=channel.name,
                **frames_by_action,
                forwarded=channel.forwarded,
                error_frames=channel.error_frames,
                lost={cause: count for cause, count in channel.losses.items() if count},
            )

    def log_link_states(self) -> None:
        for link in self._links:
            if link.state != "up":
                message = LINK_STATE_WARNINGS[link.state].format(
                    name=link.name, interface=link.interface, absence_reason=link.absence_reason
                )
                if self._fault_log.warn_once(f"{link.name} {link.state}", message):
                    self._logged_outages.add(link.name)
            elif link.name in self._logged_outages:
                self._logged_outages.remove(link.name)
                self._reporter.log_message("info", f"{link.name} is up")

    def _warn_on_increase(self, count: int, template: str, channel_name: str = "") -> None:
        if count and template:
            message = template.format(channel_name)
            if count > self._counts_by_warning.get(message, 0):
                self._counts_by_warning[message] = count
                self._fault_log.warn_once(message, message)


def _add_link_counters(channel: ChannelCounters, link: Link) -> None:
    port = link.port
    channel.link, channel.bitrate = link.state, link.bitrate
    channel.bits = port.receiver.bit_count + port.transmitter.bit_count
    channel.losses |= {
        "overflow": port.receiver.overflow_count,
        "malformed": port.receiver.malformed_count,
        "echo": port.echo_count,
        "loop": port.loop_count,
    }
