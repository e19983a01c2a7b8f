"""The best device beside the CPU, on the project's own drawings. Without a GPU, both are the CPU.

Beside torch and NumPy, a checkout needs only:

    pip install filelock imagecodecs jinja2 numba opencv-python-headless pillow pillow-heif \
        psutil pydantic safetensors tifffile
"""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
import torch

import icdt
from benchmarks.profiling import print_comparison, time_interleaved
from icdt.device import DeviceConfig
from icdt.media.image import Mask, Pixels, get_max_value
from icdt.media.io.reader import read_srgb
from icdt.resources import EXAMPLES_DIRECTORY

PHOTO_SIZE, MURAL_SIDE, ROUNDS = (4000, 3000), 512, 3
Operation = Callable[..., np.ndarray]


def compare_devices(
    name: str, operation: Operation, device: torch.device, region: Mask | slice = np.s_[:]
) -> None:
    run_on_device, run_on_cpu = (
        partial(operation, device=target_device) for target_device in (device, "cpu")
    )
    print(f"  {name}: {format_difference(run_on_device()[region], run_on_cpu()[region])}")
    device_seconds, cpu_seconds = time_interleaved(
        run_on_device, run_on_cpu, rounds=ROUNDS, warm_up=False
    )
    print_comparison(name, device_seconds, "the CPU", cpu_seconds)


def compare_tensor_input(name: str, photo: Pixels, device: torch.device) -> None:
    """The pixels are on the device already, and stay there."""
    tensor = torch.from_numpy(photo).to(device)

    def run_on_device() -> torch.Tensor:
        result = icdt.enhance(tensor, device=device)
        getattr(torch, device.type).synchronize()
        return result

    run_on_cpu = partial(icdt.enhance, photo, device="cpu")
    print(f"  {name}: {format_difference(run_on_device().cpu().numpy(), run_on_cpu())}")
    device_seconds, cpu_seconds = time_interleaved(
        run_on_device, run_on_cpu, rounds=ROUNDS, warm_up=False
    )
    print_comparison(name, device_seconds, "an array on the CPU", cpu_seconds)


def format_difference(actual: np.ndarray, expected: np.ndarray) -> str:
    if actual.dtype == bool:
        return f"{(actual != expected).mean():.2%} of the mask differs from the CPU's"
    differences = np.abs(actual.astype(np.float32) - expected) * (255 / get_max_value(actual.dtype))
    mean, maximum = differences.mean(), differences.max()
    return f"{mean:.2f} of 255 levels from the CPU's result, and {maximum:.0f} at most"


def run_benchmark(_inputs: object) -> None:
    device = DeviceConfig.select_device().device
    if device.type == "cpu":
        print("  There is no GPU here: the CPU stands in, and none of this is a GPU's result.")
    photo = cv2.resize(
        read_srgb(EXAMPLES_DIRECTORY / "underwater/synthetic-blue-reef.jpg"), PHOTO_SIZE
    )
    compare_devices("12 MP array", partial(icdt.enhance, photo), device)
    compare_tensor_input("12 MP tensor of 8 bits", photo, device)
    compare_tensor_input("12 MP tensor of 16 bits", photo * np.uint16(257), device)
    mural = read_srgb(EXAMPLES_DIRECTORY / "mural/synthetic-ceiling.jpg", MURAL_SIDE)
    blank = np.zeros(mural.shape[:2], np.uint8)
    masks = {
        "a stroke": cv2.line(blank.copy(), (60, 80), (450, 430), (1,), 9) > 0,
        "a wide region": cv2.circle(blank.copy(), (256, 256), 60, (1,), -1) > 0,
    }
    for kind, mask in masks.items():
        compare_devices(f"512x512 fill of {kind}", partial(icdt.inpaint, mural, mask), device, mask)
    compare_devices("Damage detection on 512x512", partial(icdt.find_damage, mural), device)
