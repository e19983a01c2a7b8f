"""A tab consists of controllers. Each owns some state, the commands that change it, and a job."""

import time
from collections.abc import Callable, Generator
from dataclasses import dataclass
from enum import IntEnum

from icdt.editing.view_state import ImageLayer

StateUpdate = Callable[[], str | None]  # changes the state, and may return a status message


@dataclass(frozen=True)
class JobProgress:
    fraction: float
    text: str = ""
    preview: ImageLayer | None = None  # displayed instead of the result while the job runs


JobSteps = Generator[float | JobProgress | StateUpdate]


class JobPriority(IntEnum):
    """A job suspends those with a greater value."""

    SAVE = 0  # must end before another document replaces the current one
    LOAD = 1
    INTERACTIVE = 2
    BATCH = 3
    EXPLANATION = 4
    BACKGROUND = 5  # From here on, a job shows no progress and ignores Cancel.
    PREFETCH = 6


@dataclass(eq=False)
class Job:
    """Long work. `run` changes no state itself: it yields progress and state updates.

    The job lives while its controller returns one with an equal `key`, which must cover all of its
    inputs. The last update must end that request. So must `handle_abort`, whose argument is the
    error message, or None for Cancel.
    """

    key: object
    label: str
    run: Callable[[], JobSteps]
    handle_abort: Callable[[str | None], object]
    priority: JobPriority = JobPriority.INTERACTIVE


class Controller:
    """The session calls each of these methods, and each command, with its lock held."""

    def reconcile_state(self) -> None:
        """Update derived state. Called after every command and every state update."""

    def get_next_job(self) -> Job | None:
        """Return the job that the state requires, without changing any state."""
        return None

    def require_image(self, image_id: str) -> None:
        """Raise `InputError` if this controller displays an image other than `image_id`."""

    def release_memory(self) -> None:
        """Free the memory whose contents can be read from disk again."""


def format_duration(start_time: float, device: object) -> str:
    return f"in {time.monotonic() - start_time:.2f} s on {device}"
