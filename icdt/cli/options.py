"""Options and value types that several commands share."""

from collections.abc import Callable
from pathlib import Path

from icdt.settings import DEFAULT_SAMPLER, MAX_STEPS, SAMPLERS

CHECKPOINT_HELP = "a folder, a hub name or a shipped model's name"
SAMPLER_HELP = f"the sampling method (default: {DEFAULT_SAMPLER})"
POLARITY_HELP = "black is damage, or white is; a mask that marks over two thirds needs one of them"

AddOption = Callable[..., None]


def add_job_options(add_option: AddOption) -> None:
    add_option("-o --output", type=Path, required=True)
    add_option("--steps", f"1 to {MAX_STEPS} (default: automatic)", type=int, metavar="N")
    add_option("--sampler", SAMPLER_HELP, choices=SAMPLERS)
    add_option("--seed", "the same seed repeats a result", type=int, metavar="N")
    add_option("--checkpoint", f"{CHECKPOINT_HELP} (default: the shipped model)", metavar="MODEL")
    add_option("--overwrite", "replace results that exist already", action="store_true")


# argparse quotes these names in its errors: "invalid int_list value".
def name_list(text: str) -> list[str]:
    return [name.strip().lower() for name in text.split(",")]


def int_list(text: str) -> list[int]:
    return [int(number) for number in text.split(",")]


def float_list(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]
