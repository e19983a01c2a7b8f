"""A shared thread pool for processing the strips of one large image."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from icdt.media.image import Pixels

CPU_COUNT = os.cpu_count() or 1
VALUES_PER_THREAD = 2_000_000
_POOL = ThreadPoolExecutor(CPU_COUNT)
if hasattr(os, "register_at_fork"):  # A forked child has the pool, but none of its threads.
    os.register_at_fork(after_in_child=lambda: _POOL.__init__(CPU_COUNT))  # type: ignore[misc]


def get_thread_count(pixels: Pixels) -> int:
    return min(CPU_COUNT, 1 + pixels.size // VALUES_PER_THREAD)


def map_parallel(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """`function` must release the GIL. The calling thread processes the first item."""
    futures = [_POOL.submit(function, item) for item in items[1:]]
    return [function(items[0]), *(future.result() for future in futures)]
