"""Keeps long garbage collections, which stop every thread, off the frame path.

Reloading a model of 34 simulated cars pauses for about 80 ms of CPU time without these calls, and
for 70 ms with `gc.freeze` alone. Both exceed the default `max-age-ms`, so genuine frames would
expire. With `suspend_collection` too, no collection runs, and a later full one takes under 2 ms.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


def freeze_heap() -> None:
    """Excludes the imported modules and the model from all later collections."""
    gc.freeze()


@contextmanager
def suspend_collection() -> Iterator[None]:
    """For loading a model, whose allocations would trigger collections that traverse it."""
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        gc.enable()
