"""Device selection and inference precision."""

import os
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

import torch

from icdt.errors import InputError

DeviceLike = str | torch.device | None


@dataclass(frozen=True)
class DeviceConfig:
    device: torch.device
    use_bfloat16: bool

    @classmethod
    def select_device(cls, requested_device: DeviceLike = None) -> DeviceConfig:
        """Default to CUDA, then MPS, then the CPU."""
        device_counts = {
            "cuda": max(torch.cuda.device_count(), 1) if torch.cuda.is_available() else 0,
            "mps": int(torch.backends.mps.is_available()),
            "cpu": 1,
        }
        available_types = [device_type for device_type, count in device_counts.items() if count]
        name = str(requested_device or available_types[0])
        indexed_names = [f"{k}:{i}" for k, count in device_counts.items() for i in range(count)]
        if name not in available_types + indexed_names:
            choices = ", ".join(available_types)
            raise InputError(f"There is no device '{name}' here: choose from {choices}.")
        device = torch.device(name)
        return cls(device, _has_fast_bfloat16(device) and not os.environ.get("ICDT_FLOAT32"))

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.use_bfloat16 else torch.float32

    @property
    def max_batch_pixels(self) -> int:
        """Pixels per network call. A CPU is fastest while they fit its cache."""
        return 2**16 if self.device.type == "cpu" else 2**21

    def get_image_batch_size(self, image_size: int) -> int:
        """On a CPU, batching changes rounding and gains almost no speed."""
        return 1 if self.device.type == "cpu" else max(1, self.max_batch_pixels // image_size**2)

    def autocast(self) -> AbstractContextManager[object]:
        # Never float16: its narrow range gives black results on older GPUs.
        if not self.use_bfloat16:
            return nullcontext()
        return torch.autocast(self.device.type, torch.bfloat16)

    @contextmanager
    def handle_out_of_memory(self) -> Iterator[None]:
        """Convert an out-of-memory error to `InputError`, and free the job's tensors."""
        try:
            yield
        except RuntimeError as error:
            if "out of memory" not in str(error):  # MPS has no class of its own for it.
                raise
            traceback.clear_frames(error.__traceback__)
            torch.cuda.empty_cache()
            raise InputError(
                f"The {self.device.type} device ran out of memory: close other programs that "
                "use it, or choose the device cpu."
            ) from None

    def __str__(self) -> str:
        is_cuda = self.device.type == "cuda"
        name = torch.cuda.get_device_name(self.device) if is_cuda else self.device.type.upper()
        return f"{name} ({'bfloat16' if self.use_bfloat16 else 'float32'})"


def _has_fast_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 is several times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
