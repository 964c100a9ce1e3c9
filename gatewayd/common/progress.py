"""A progress bar on standard error, for long-running commands."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Progress = Callable[[str, float], None]
"""Called with the name of the current stage and its completed fraction."""


def ignore_progress(stage: str, fraction: float) -> None:
    """For non-interactive callers."""


@contextmanager
def show_progress_bar() -> Iterator[Progress]:
    """Draws a bar on a terminal, and nothing anywhere else."""
    if not sys.stderr.isatty():
        yield ignore_progress
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress as Bar

    with Bar(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=1)
        yield lambda stage, fraction: bar.update(
            task, description=escape(stage), completed=fraction
        )
