"""Renders one self-contained HTML page that shows what protect mode would do with a log."""

from dataclasses import dataclass
from pathlib import Path

from gatewayd import __version__
from gatewayd.common.axis import Axis
from gatewayd.common.progress import Progress, ignore_progress
from gatewayd.common.templates import create_environment
from gatewayd.evaluation.report.collector import ReportCollector
from gatewayd.evaluation.report.signal_plot import HEIGHT_PIXELS, WIDTH_PIXELS
from gatewayd.evaluation.report.timeline import STATES
from gatewayd.frames.frame import SECOND
from gatewayd.gateway.config import Settings, check_log_channels
from gatewayd.gateway.replay.policy import DEFAULT_POLICY
from gatewayd.logs.options import DEFAULT_READ_OPTIONS, ReadOptions
from gatewayd.logs.outputs import check_output_paths, open_output
from gatewayd.logs.reader import open_log
from gatewayd.model.storage import load_model

MAX_NOTES = 20  # more would push the timeline off the first screen
MAX_EXPANDED_INCIDENTS = 30  # with more, every incident starts collapsed
MAX_TIMELINE_TICKS = 13
MAX_SPAN_IN_SECONDS = 600  # a longer timeline is labelled in minutes


@dataclass(frozen=True)
class ReportSummary:
    incident_count: int
    notes: list[str]


def write_report(
    log_path: Path,
    model_directory: Path,
    output_path: Path,
    progress: Progress = ignore_progress,
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
    policy: Settings = DEFAULT_POLICY,
) -> ReportSummary:
    check_output_paths([log_path, model_directory], [output_path])
    model = load_model(model_directory)
    with open_log(log_path, read_options) as log:
        collector = ReportCollector(model, log.channels, policy)
        for batch in filter(None, log):
            collector.add_frames(batch)
            progress(f"Replaying {log.name}", log.fraction_read)
    collector.finish()
    warnings = log.warnings + check_log_channels(policy, log.channels)
    notes = list(dict.fromkeys(warnings + collector.pipeline.take_notices()))[:MAX_NOTES]
    page = _render_page(collector, Path(log.name).name, model_directory.resolve().name, notes)
    with open_output(output_path) as file:
        file.write(page.encode(errors="replace"))
    return ReportSummary(sum(collector.incident_counts.values()), notes)


def _render_page(
    collector: ReportCollector, log_name: str, model_name: str, notes: list[str]
) -> str:
    environment = create_environment("gatewayd.evaluation.report", ".")
    environment.filters |= {"format_number": "{:,.15g}".format, "format_time": _format_time}
    rows = collector.timeline.build_rows()
    column_seconds = collector.timeline.column_duration_ns / SECOND
    column_count = int(collector.elapsed_seconds / column_seconds) + 1
    span_seconds = column_count * column_seconds
    return environment.get_template("report.html").render(
        version=__version__,
        log_name=log_name,
        model_name=model_name,
        elapsed_seconds=collector.elapsed_seconds,
        incident_counts=collector.incident_counts,
        notes=notes,
        states=STATES,
        totals=[sum(counts) for counts in zip(*(row.counts for row in rows), strict=True)],
        rows=rows,
        column_count=column_count,
        span_seconds=span_seconds,
        ticks=_build_timeline_ticks(span_seconds),
        incidents=sorted(collector.incidents.values(), key=lambda item: item.start_seconds),
        is_expanded=len(collector.incidents) <= MAX_EXPANDED_INCIDENTS,
        plot_width=WIDTH_PIXELS,
        plot_height=HEIGHT_PIXELS,
    )


def _build_timeline_ticks(span_seconds: float) -> list[tuple[float, str]]:
    """Returns pairs of seconds into the log and a label."""
    unit_seconds, unit = (60, "min") if span_seconds > MAX_SPAN_IN_SECONDS else (1, "s")
    ticks = Axis([0, span_seconds / unit_seconds], 0, 1).get_ticks(MAX_TIMELINE_TICKS)
    return [(tick.value * unit_seconds, f"{tick.value:g} {unit}") for tick in ticks]


def _format_time(seconds: float) -> str:
    minutes, hundredths = divmod(round(seconds * 100), 6000)
    return f"{minutes}:{hundredths / 100:05.2f}"
