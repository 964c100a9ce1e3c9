"""The HTML report, rendered in Chromium."""

import shutil
from collections import Counter

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from support.cli import run_gatewayd

from gatewayd.evaluation.outcomes import PASSED_OK
from gatewayd.evaluation.report import collector
from gatewayd.evaluation.report.page import write_report
from gatewayd.evaluation.report.signal_plot import FrameSample, plot_signal
from gatewayd.evaluation.report.timeline import COLUMN_COUNT, MAX_IDS, Timeline
from gatewayd.frames.frame import EXTENDED_FLAG, SECOND, make_frame
from gatewayd.model.signal_decoder import format_signal_label
from gatewayd.sim.attacks import Attack, apply_attacks
from gatewayd.sim.disturbances import time_jump
from gatewayd.sim.vehicle import load_car

HTML_INJECTION = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def page():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()


@pytest.fixture(scope="module")
def attacked(drive):
    speed = load_car().get_message("Speed").can_id
    return apply_attacks(drive(20), [Attack("flood", 4, 1), Attack("plateau", 12, 2, speed)])


@pytest.fixture
def open_report(page, write_log, model_dir, tmp_path):
    def open_page(frames):
        write_report(write_log(frames), model_dir, tmp_path / "report.html")
        page.goto((tmp_path / "report.html").as_uri())
        return page

    return open_page


def read_count(page, name):
    return int(page.inner_text(f"#{name}").replace(",", ""))


def test_report_shows_each_incident_and_counts_every_frame(open_report, attacked):
    page = open_report(attacked.frames)
    frame_count = sum(read_count(page, state) for state in ("ok", "suspect", "dropped", "repaired"))
    assert (read_count(page, "attacks"), frame_count) == (2, len(attacked.frames))
    flood, plateau = page.locator("details.attack").all()
    assert "flood" in flood.inner_text()
    assert "checksum" in plateau.inner_text()
    forwarded, forged = (
        plateau.locator(f"path.{name}").bounding_box() for name in ("forwarded", "repaired")
    )
    assert forged["height"] < forwarded["height"] / 5, "the plateau is flat beside the true signal"
    assert forged["width"] == pytest.approx(forwarded["width"] * 2 / 5, rel=0.15)


def test_plot_shows_the_signal_of_its_heading_on_a_labelled_time_axis(open_report, attacked):
    plateau = open_report(attacked.frames).locator("details.attack").last
    name = plateau.locator("p b").inner_text()
    assert plateau.locator("figcaption b").inner_text().startswith(f"120 {name} (")
    assert "0:12.00" in plateau.locator("text.time").all_text_contents()
    assert "time into the log" in plateau.locator("figure svg").text_content()


def test_named_signal_is_plotted_even_if_another_deviates_more(model, drive):
    index = Counter(signal.message_index for signal in model.signals).most_common(1)[0][0]
    can_id = model.messages[index].can_id
    frames = [frame for frame in drive() if frame.can_id == can_id]
    samples = [FrameSample(frame.timestamp_ns / SECOND, frame, PASSED_OK) for frame in frames]
    for signal in (signal for signal in model.signals if signal.message_index == index):
        plot = plot_signal(model, can_id, format_signal_label(signal.name, signal.unit), samples)
        assert f" {signal.name} (" in plot.title


@pytest.mark.parametrize("jump", [0, 3600, -3600])
def test_timeline_position_ignores_clock_jumps(open_report, attacked, jump):
    page = open_report(time_jump(attacked.frames, 9, jump))
    track = page.locator("tbody tr", has=page.locator("th", has_text="120")).first.locator("svg")
    track_box = track.bounding_box()
    for mark in track.locator(".repaired"), page.locator("rect.attack").last:
        assert (mark.bounding_box()["x"] - track_box["x"]) / track_box["width"] == pytest.approx(
            0.6, 0.02
        )


def test_clean_drive_has_no_incident(open_report, drive):
    page = open_report(drive())
    assert (read_count(page, "attacks"), page.locator("details").count()) == (0, 0)


def test_incidents_past_the_limit_are_counted(open_report, attacked, monkeypatch):
    monkeypatch.setattr(collector, "MAX_LISTED_INCIDENTS", 1)
    page = open_report(attacked.frames)
    assert (read_count(page, "attacks"), page.locator("details.attack").count()) == (2, 1)
    assert "not listed" in page.inner_text("body")


def test_file_name_is_escaped_and_page_is_self_contained(
    page, attacked, write_log, model_dir, tmp_path
):
    log = write_log(attacked.frames, f"{HTML_INJECTION}.log")
    run_gatewayd("report", log, "--model", model_dir, cwd=tmp_path)
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    assert page.inner_text("h1") == f"{HTML_INJECTION}.log"
    assert fetched == [page.url]


def test_report_does_not_overwrite_its_input(drive, write_log, model_dir):
    log = write_log(drive())
    run = run_gatewayd("report", log, "--model", model_dir, "-o", log, check=False)
    assert "also being read" in run.stderr
    assert log.read_text().startswith("(")


def test_timeline_size_is_bounded_in_time_and_ids():
    timeline, count = Timeline({}), 3 * MAX_IDS
    frames = [make_frame(0, EXTENDED_FLAG | can_id, b"") for can_id in range(count)]
    timeline.add_frames(frames, np.arange(count) * SECOND, {})
    (others,) = timeline.build_rows()
    ((first, width),) = others.runs[0]
    assert (others.counts[0], first) == (count, 0)
    assert COLUMN_COUNT / 2 <= width <= COLUMN_COUNT
