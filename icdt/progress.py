"""Long jobs are generators, so that the page can show their progress and cancel them."""

from collections import deque
from collections.abc import Generator, Iterable
from contextlib import closing

# Yields the fraction completed, and returns a message for each omission from the written file.
WriteGenerator = Generator[float, None, list[str]]


def run_to_completion[T](steps: Iterable[T]) -> T:
    return deque(steps, maxlen=1)[0]


def rescale_progress(subtask: WriteGenerator, start: float, end: float) -> WriteGenerator:
    """Map the progress of `subtask` to the range from `start` to `end`."""
    with closing(subtask):
        try:
            while True:
                yield start + next(subtask) * (end - start)
        except StopIteration as stop_iteration:
            return list(stop_iteration.value)
