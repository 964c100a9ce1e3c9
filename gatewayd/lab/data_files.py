"""Finds the data files in a data set's directory."""

from collections.abc import Iterable
from pathlib import Path

from gatewayd.common.errors import UserError

DATA_SUFFIXES = (".log", ".csv", ".txt", ".asc", ".trc", ".blf", ".mf4", ".pcap", ".pcapng")
# Beside its logs, ROAD ships decoded signals and an index of the captures.
IGNORED_NAMES = ("signal_extractions", "data_table.csv")
IGNORED_PREFIXES = (".", "__", "readme", "license", "licence")


def expand_directories(paths: Iterable[Path]) -> list[Path]:
    """Replaces each directory with the data files under it, in sorted order."""
    files = []
    for path in paths:
        found = _list_data_files(path) if path.is_dir() else [path]
        if not found:
            raise UserError(f"{path} has no file that ends in {', '.join(DATA_SUFFIXES)}")
        files += found
    return files


def _list_data_files(directory: Path) -> list[Path]:
    return [
        path
        for path in sorted(directory.rglob("*"))
        if path.is_file()
        and (name := path.name.lower().removesuffix(".gz")).endswith(DATA_SUFFIXES)
        and not name.endswith(".truth.csv")
        and not any(
            part in IGNORED_NAMES or part.lower().startswith(IGNORED_PREFIXES)
            for part in path.relative_to(directory).parts
        )
    ]
