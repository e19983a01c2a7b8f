"""Translate a pipeline's generators and keywords to the library's seeds and options."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from icdt.errors import InputError
from icdt.settings import MAX_SEED, check_range

GeneratorInput = torch.Generator | Sequence[torch.Generator] | None

MAX_IMAGES_PER_PROMPT = 1000
# The library's keywords that diffusers spells differently.
DIFFUSERS_EQUIVALENTS = {
    "steps": "num_inference_steps",
    "seed": "generator",
    "sampler": "pipe.scheduler",
    "device": "pipe.to",
    "checkpoint": "from_pretrained",
}


def check_option_names(names: Iterable[str], library_function: Callable[..., Any]) -> None:
    """Raise `TypeError` unless each name is a keyword-only parameter of `library_function`."""
    valid_names = [
        name
        for name in inspect.getfullargspec(library_function).kwonlyargs
        if name not in DIFFUSERS_EQUIVALENTS
    ]
    for name in names:
        if name not in valid_names:
            equivalent = DIFFUSERS_EQUIVALENTS.get(name)
            hint = (
                f"use {equivalent}" if equivalent else f"the options are {', '.join(valid_names)}"
            )
            raise TypeError(f"The pipeline got an unexpected keyword argument '{name}': {hint}.")


def draw_seeds(generator: GeneratorInput, image_count: int, images_per_prompt: int) -> list[int]:
    """One seed for each result, with the results of an image adjacent.

    A single generator gives an image's results consecutive seeds, like the library's candidates.
    """
    check_range(
        "num_images_per_prompt", images_per_prompt, 1, MAX_IMAGES_PER_PROMPT, is_integer=True
    )
    generators: Any = generator if isinstance(generator, list | tuple) else [generator]
    result_count = image_count * images_per_prompt
    if len(generators) == result_count:
        return [*map(_draw_seed, generators)]
    if len(generators) != 1:
        raise InputError(
            f"generator has {len(generators)} items: expected 1, or {result_count} for the results."
        )
    seeds = [_draw_seed(generators[0]) for _ in range(image_count)]
    return [(seed + i) % (MAX_SEED + 1) for seed in seeds for i in range(images_per_prompt)]


def _draw_seed(generator: torch.Generator | None) -> int:
    """A generator that is fresh from `manual_seed(n)` means seed n. Each use advances it."""
    generator = torch.default_generator if generator is None else generator
    if not isinstance(generator, torch.Generator):
        raise InputError(f"generator must be a torch.Generator, not {type(generator).__name__}.")
    initial_seed, device = generator.initial_seed(), generator.device
    is_fresh = generator.get_state().equal(
        torch.Generator(device).manual_seed(initial_seed).get_state()
    )
    drawn_seed = int(torch.randint(MAX_SEED + 1, (), generator=generator, device=device))
    return initial_seed if is_fresh and initial_seed <= MAX_SEED else drawn_seed
