"""Renders snapshots as a table of IDs, under the open incidents."""

from collections import defaultdict, deque
from collections.abc import Collection

from rich import box
from rich.console import Group
from rich.table import Column, Table
from rich.text import Text

from gatewayd.common.logging import CONTROL_CHARACTER_TABLE
from gatewayd.frames.frame import SECOND, format_can_id, make_frame
from gatewayd.gateway.monitor.activity import OTHER_IDS
from gatewayd.gateway.monitor.snapshot import IdRow, Snapshot
from gatewayd.model.definitions import list_definitions
from gatewayd.model.schema import Model, SignalDefinition
from gatewayd.model.signal_decoder import DefinitionDecoder

RATE_WINDOW_SNAPSHOTS = 5  # about two seconds, so that a 1 Hz ID shows a steady rate
FIXED_LINES = 4  # the title, the table's heading and rule, and the footer
COUNT_HEADINGS = ("per s", "frames", "suspect", "dropped", "repaired")


class MonitorView:
    """`can_ids` selects the IDs to show, or all if empty."""

    def __init__(self, model: Model | None, can_ids: Collection[int]) -> None:
        self._model = model = model or Model(channels=[], messages=[])
        self._can_ids = can_ids
        self._names = {message.can_id: message.name for message in model.messages}
        self._signals = defaultdict[int, list[tuple[SignalDefinition, DefinitionDecoder]]](list)
        for message, definition in list_definitions(model):
            self._signals[message.can_id].append((definition, DefinitionDecoder(definition)))
        self._history = deque[tuple[Snapshot, dict[tuple[int, int], IdRow]]](
            maxlen=RATE_WINDOW_SNAPSHOTS
        )

    def add_snapshot(self, snapshot: Snapshot) -> None:
        self._history.append((snapshot, {_get_key(row): row for row in snapshot.rows}))

    def render(self, height: int | None) -> Group:
        """If the rows exceed `height` lines, those with dropped or repaired frames are kept."""
        snapshot = self._history[-1][0]
        rows = [row for row in snapshot.rows if not self._can_ids or row.can_id in self._can_ids]
        rows.sort(key=lambda row: (-row.dropped_count - row.repaired_count, _get_key(row)))
        max_rows = height and max(height - FIXED_LINES - len(snapshot.incidents), 1)
        shown_rows = sorted(rows[:max_rows], key=_get_key)
        lines: list[Text | Table] = [self._render_title(snapshot)]
        for incident in snapshot.incidents:
            text = f"{incident.severity} ({incident.finding}) {incident.summary}"
            lines.append(_create_text(text, "red" if incident.severity == "attack" else "yellow"))
        lines.append(self._render_table(snapshot, shown_rows))
        if hidden_count := len(rows) - len(shown_rows):
            lines.append(_create_text(f"{hidden_count} more IDs; choose some with --id", "dim"))
        return Group(*lines)

    def _render_title(self, snapshot: Snapshot) -> Text:
        mode = snapshot.mode + " (counts are what protect would do)" * (snapshot.mode == "shadow")
        model = f"model {snapshot.model_digest}" if snapshot.model_digest else "no model"
        if snapshot.model_digest != self._model.digest:
            model += " (pass it with --model to decode signals)"
        return _create_text(f"{mode}, {model}, open incidents: {len(snapshot.incidents)}", "bold")

    def _render_table(self, snapshot: Snapshot, rows: list[IdRow]) -> Table:
        cells = [self._render_cells(snapshot, row) for row in rows]
        headings = ("bus", "ID", *COUNT_HEADINGS, "payload")
        columns = [
            Column(
                heading,
                justify="right" if heading in COUNT_HEADINGS else "left",
                no_wrap=True,
                width=max(len(heading), *(len(row[index]) for row in cells), 0),
            )
            for index, heading in enumerate(headings)
        ]
        # Selected IDs have room for all their signals.
        signals = Column("signals", no_wrap=not self._can_ids, ratio=1)
        style = {"show_edge": False, "pad_edge": False, "collapse_padding": True}
        table = Table(*columns, signals, box=box.SIMPLE_HEAD, expand=True, **style)  # type: ignore[arg-type]
        for row_cells in cells:
            table.add_row(*row_cells)
        return table

    def _render_cells(self, snapshot: Snapshot, row: IdRow) -> list[Text]:
        oldest, oldest_rows = self._history[0]
        earlier = oldest_rows.get(_get_key(row))
        frame_count = row.frame_count - (earlier.frame_count if earlier else 0)
        seconds = (snapshot.time_ns - oldest.time_ns) / SECOND
        is_named = snapshot.model_digest == self._model.digest
        label = "others" if row.can_id == OTHER_IDS else format_can_id(row.can_id)
        name = self._names.get(row.can_id, "") if is_named else ""
        return [
            _create_text(snapshot.channels[row.channel_index]),
            _create_text(f"{label} {name}".rstrip()),
            Text(f"{frame_count / seconds:,.1f}" if seconds > 0 else "-"),
            Text(f"{row.frame_count:,}"),
            Text(f"{row.suspect_count or ''}", "yellow"),
            Text(f"{row.dropped_count or ''}", "red"),
            Text(f"{row.repaired_count or ''}", "red"),
            _render_payload(row.payload, earlier.payload if earlier else row.payload),
            Text(self._format_signals(row).translate(CONTROL_CHARACTER_TABLE) if is_named else ""),
        ]

    def _format_signals(self, row: IdRow) -> str:
        frame = make_frame(0, row.can_id, row.payload)
        return ", ".join(
            f"{definition.name} {decoder.to_physical(decoder.get_unwrapped_value(frame)):g} "
            f"{definition.unit}".rstrip()
            for definition, decoder in self._signals.get(row.can_id, ())
            if decoder.is_present(frame)
        )


def _get_key(row: IdRow) -> tuple[int, int]:
    return row.channel_index, row.can_id


def _create_text(text: str, style: str = "") -> Text:
    return Text(text.translate(CONTROL_CHARACTER_TABLE), style, no_wrap=True, overflow="ellipsis")


def _render_payload(payload: bytes, earlier: bytes) -> Text:
    """Highlights the bytes that changed. Of an FD payload, shows the first eight."""
    text = Text()
    for index, byte in enumerate(payload[:8]):
        text.append(f"{byte:02X}", "" if earlier[index : index + 1] == bytes([byte]) else "cyan")
    return text.append("+" * (len(payload) > 8))
