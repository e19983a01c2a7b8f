"""Timing and memory."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import psutil


def time_interleaved(
    *functions: Callable[[], object], rounds: int = 7, warm_up: bool = True
) -> list[float]:
    """Return each function's median seconds. Interleaving spreads system noise over all of them.

    If a function returns a float, that value replaces the measured duration.
    """
    times: list[list[float]] = [[] for _ in functions]
    for _ in range(rounds + warm_up):
        for function, durations in zip(functions, times, strict=True):
            start_time = time.perf_counter()
            reported_seconds = function()
            durations.append(
                reported_seconds
                if isinstance(reported_seconds, float)
                else time.perf_counter() - start_time
            )
    return [statistics.median(durations[warm_up:]) for durations in times]


def print_comparison(
    label: str, seconds: float, baseline_label: str, baseline_seconds: float
) -> None:
    ratio = f"{seconds / baseline_seconds:.2f}x {baseline_label} ({baseline_seconds:.3f} s)"
    print(f"  {label}: {seconds:.3f} s, {ratio}", flush=True)


def read_peak_megabytes(pid: int) -> float:
    """Linux only."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024 if "VmHWM:" in status else 0


def run_python(*arguments: object) -> float:
    """Run a new interpreter, and return its peak memory in megabytes."""
    peak = 0.0
    with psutil.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, read_peak_megabytes(process.pid))
            time.sleep(0.01)
    if process.returncode:
        raise RuntimeError(f"Python exited with code {process.returncode} for {arguments}.")
    return peak
