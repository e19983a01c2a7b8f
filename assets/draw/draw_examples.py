"""Redraw assets/examples: `python assets/draw/draw_examples.py`."""

from pathlib import Path

import damage
import fresco
import numpy as np
import reef
from PIL import Image

EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"


def save_image(colours: np.ndarray, name: str) -> None:
    path = EXAMPLES_DIRECTORY / name
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(np.rint(colours.clip(0, 1) * 255).astype(np.uint8))
    image.save(path, quality=92, subsampling=0, optimize=True)


def draw_reefs() -> None:
    water_parameters = {
        "synthetic-blue-reef": (1, (1.0, 0.1, 0.05), "0a96c0"),
        "synthetic-green-reef": (-1, (0.8, 0.05, 0.45), "28a070"),
    }
    for seed, (name, (slope, absorption, backscatter)) in enumerate(water_parameters.items()):
        scene = reef.draw_reef(np.random.default_rng(seed), slope)
        save_image(scene[..., :3], f"underwater/{name}_reference.jpg")
        save_image(reef.simulate_water(scene, absorption, backscatter), f"underwater/{name}.jpg")


def save_mural_pair(name: str, drawing: np.ndarray, alpha: np.ndarray, seed: int) -> np.ndarray:
    """Save the intact and the damaged image, and return the latter."""
    rng = np.random.default_rng(seed)
    save_image(image := fresco.apply_ageing(drawing, rng), f"mural/synthetic-{name}_reference.jpg")
    save_image(image := damage.apply_damage(image, alpha, rng), f"mural/synthetic-{name}.jpg")
    return image


def draw_murals() -> None:
    rng = np.random.default_rng(0)
    ceiling, frieze, canopy = fresco.draw_ceiling(), fresco.draw_frieze(), fresco.draw_canopy()

    save_mural_pair("ceiling", ceiling, alpha := damage.make_flake_alpha(ceiling.shape, rng), 3)
    save_image(
        damage.make_point_mask(alpha.shape, damage.find_deepest_point(alpha)),
        "mural/synthetic-ceiling_like.png",
    )
    save_image(
        damage.make_point_mask(alpha.shape, 722 + 128j), "mural/synthetic-ceiling_unlike.png"
    )  # on a pearl

    save_mural_pair(
        "frieze",
        frieze,
        alpha := damage.make_lacuna_alpha(frieze.shape, 700 + 250j, 130 + 150j, rng),
        4,
    )
    save_image(damage.alpha_to_mask(alpha), "mural/synthetic-frieze_mask.png")

    alpha = damage.make_lacuna_alpha(canopy.shape, 770 + 410j, 105 + 36j, np.random.default_rng(1))
    image, mask = save_mural_pair("ribbons", canopy, alpha, 5), damage.alpha_to_mask(alpha)
    save_image(mask, "mural/synthetic-ribbons_mask.png")
    save_image(damage.draw_ribbon_guides(image, mask), "mural/synthetic-ribbons_guides.png")


if __name__ == "__main__":
    draw_reefs()
    draw_murals()
