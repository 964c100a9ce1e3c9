"""Selects the monitor's source, and draws its snapshots until they end or Ctrl-C."""

import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.live import Live

from gatewayd.common.errors import UserError
from gatewayd.gateway.can_ids import parse_can_id
from gatewayd.gateway.config import read_settings
from gatewayd.gateway.monitor.snapshot import Snapshot
from gatewayd.gateway.monitor.sources import read_buses, read_gateway, read_log
from gatewayd.gateway.monitor.view import MonitorView
from gatewayd.model.storage import load_model

PIPE_WIDTH = 240  # room for a few signals; a terminal has its own width


def run_monitor(config: Path | None, flags: Mapping[str, Any], id_texts: Sequence[str]) -> None:
    """`flags` is keyed by the field names of `Settings`."""
    if sum(name in flags for name in ("replay", "bus", "state")) > 1:
        raise UserError("pass only one of LOG, --bus and --state")
    try:
        can_ids = {parse_can_id(text) for text in id_texts}
    except ValueError as error:
        raise UserError(f"--id: {error}") from None
    settings = read_settings(config, flags)
    model = load_model(settings.model, lazy=True) if settings.model else None
    is_terminal = sys.stdout.isatty()
    if "bus" in flags:
        snapshots = read_buses(settings, model)
    elif settings.replay is not None:
        speed = settings.speed if is_terminal else math.inf
        snapshots = read_log(settings.replay, settings, model, speed)
    elif settings.state is not None:
        snapshots = read_gateway(settings.state)
    else:
        raise UserError("pass a LOG, a --bus, or the --config or --state of a gateway with `state`")
    console = Console(width=None if is_terminal else PIPE_WIDTH)
    _draw_snapshots(snapshots, MonitorView(model, can_ids), console)


def _draw_snapshots(snapshots: Iterator[Snapshot], view: MonitorView, console: Console) -> None:
    has_snapshot = False
    live = Live(console=console, screen=console.is_terminal, auto_refresh=False, transient=True)
    with suppress(KeyboardInterrupt), live:
        for snapshot in snapshots:
            view.add_snapshot(snapshot)
            has_snapshot = True
            if console.is_terminal:
                live.update(view.render(console.height), refresh=True)
    if has_snapshot:
        console.print(view.render(None))
