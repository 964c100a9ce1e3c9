"""Selects the reporter for a run."""

from gatewayd.telemetry.reporter.base import Reporter
from gatewayd.telemetry.reporter.replay import ReplayReporter
from gatewayd.telemetry.settings import ReportSettings


def open_reporter(settings: ReportSettings, *, live: bool, streaming: bool = False) -> Reporter:
    """A `live` reporter never blocks: it drops and counts what its process cannot accept.

    `streaming` marks a replay of a pipe, whose events file must be readable while it runs.
    """
    if live:
        from gatewayd.telemetry.reporter.remote import RemoteReporter

        return RemoteReporter(settings, live=True)
    return ReplayReporter(settings, streaming=streaming)
