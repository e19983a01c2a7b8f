"""Prefetch training batches in worker processes."""

import sys
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from icdt.device import DeviceConfig
from icdt.media.thread_pool import CPU_COUNT
from icdt.training.task import TrainingTask

MAX_WORKERS = 14


class StepData(NamedTuple):
    sampled_data: Any
    rng: np.random.Generator  # in its state after `sample_data`


@dataclass
class StepDataset(Dataset[StepData]):
    """Indexed by step. An item depends only on `seed`, the step and `process_index`."""

    task: TrainingTask
    batch_size: int
    total_steps: int
    seed: int
    process_index: int

    def __getitem__(self, step: int) -> StepData:
        rng = np.random.default_rng([self.seed, step, self.process_index])
        return StepData(self.task.sample_data(self.batch_size, step / self.total_steps, rng), rng)


def get_worker_count(hardware: DeviceConfig) -> int:
    """Zero on a CPU, which the network occupies, and where workers cannot safely fork."""
    use_workers = hardware.device.type != "cpu" and sys.platform == "linux"
    return min(MAX_WORKERS, CPU_COUNT - 1) if use_workers else 0


def create_data_loader(
    dataset: StepDataset, steps: range, worker_count: int
) -> DataLoader[StepData]:
    return DataLoader(
        dataset,
        batch_size=None,
        sampler=steps,
        num_workers=worker_count,
        collate_fn=lambda step_data: step_data,
        worker_init_fn=lambda _: cv2.setNumThreads(0),  # Threads do not survive a fork.
        multiprocessing_context="fork" if worker_count else None,
        generator=torch.Generator(),  # Leaves the global generator untouched.
    )
