"""The manual's code blocks run, and its links resolve."""

import inspect
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from argparse import ArgumentParser
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pillow_heif
import pytest
from accelerate.commands.launch import launch_command_parser
from diffusers import AutoencoderKL
from PIL import Image
from torch.distributed.run import get_args_parser

import icdt
from icdt.training.recipe import TrainingRecipe
from icdt.ui.endpoints import ApiEndpoints
from tests.support.evidence import make_evidence_photo, make_wall_image
from tests.support.images import (
    add_flaking_damage,
    load_pixels,
    make_disc_mask,
    make_reef_image,
    make_stroke_mask,
    save_pixels,
)
from tests.support.paths import REPOSITORY_ROOT
from tests.support.videos import make_panning_frames, write_test_video

MANUAL_PAGES = [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]
MODEL_CARDS = sorted(REPOSITORY_ROOT.glob("checkpoints/*/README.md"))
CODE_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
SERVER_URL = "http://127.0.0.1:7860/"

# A command that matches one of these patterns is only parsed, by its own argument parser.
PARSED_COMMANDS = (
    r"icdt app\b",  # starts a server
    r"--checkpoint underwater-latent",  # downloads a VAE
    r"--metrics \S*(lpips|fid|distance|bias)",  # needs the metrics extra, and downloads networks
    r"^(accelerate launch|torchrun) ",  # starts training processes
    r"^python -m benchmarks",  # measures time, on large files
    r"^python -m icdt\.training\.backscatter",  # trains for 6,000 steps
)
# These change the environment or start this suite. Only their syntax and extras are checked.
EXTERNAL_PROGRAMS = ("uv", "pipx", "pip", "pytest", "export", "cp")
LAUNCHER_PARSERS = {"accelerate launch": launch_command_parser, "torchrun": get_args_parser}


class CodeBlock(NamedTuple):
    location: str
    language: str
    code: str


class ArgumentsParsed(Exception):
    """Stops a program after it has parsed its arguments."""


def find_code_blocks():
    for page in MANUAL_PAGES:
        text = page.read_text(encoding="utf-8")
        for match in CODE_BLOCK.finditer(text):
            line_number = text.count("\n", 0, match.start()) + 1
            yield CodeBlock(f"{page.name}:{line_number}", match[1], match[2])


CODE_BLOCKS = list(find_code_blocks())


def parametrize_blocks(language):
    blocks = [block for block in CODE_BLOCKS if block.language == language]
    return pytest.mark.parametrize("block", blocks, ids=[block.location for block in blocks])


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    """The files that the examples name."""
    directory = tmp_path_factory.mktemp("inputs")
    photo, wall = make_reef_image(96, 64), make_wall_image()
    mask = make_stroke_mask(wall.shape, (90, 110), (110, 120), 5)
    guides = np.zeros((*mask.shape, 4), np.uint8)
    guides[114:117] = 200, 0, 0, 255
    images = {
        "dive.jpg dive.png card/turtle.jpg card/reef/fish.jpg": photo,
        "wall.tif wall.png scans/a.tif": add_flaking_damage(wall),
        "mask.png masks/a.png": mask,
        "more-damage.png": mask[::-1],
        "on-damage.png labels/a.png": make_disc_mask(wall.shape, (40, 40), 2),
        "on-paint.png": make_disc_mask(wall.shape, (200, 200), 2),
        "border.png": make_disc_mask(wall.shape, (160, 160), 60),
        "guides.png": guides,
        "1931.jpg": make_evidence_photo(wall),
        # Training holds out cave-257/b.png, by the hash of its name.
        "cave-257/a.png cave-257/b.png murals/a.png": wall,
        "DATA/underwater/train/input/a.png DATA/underwater/test/input/a.png": photo // 2,
        "DATA/underwater/train/reference/a.png DATA/underwater/test/reference/a.png": photo,
        "EUVP/Paired/underwater_imagenet/trainA/a.png UIEB/raw-890/a.png": photo // 2,
        "EUVP/Paired/underwater_imagenet/trainB/a.png UIEB/reference-890/a.png": photo,
        "other-tool/a.png": photo,
        "DATA/mural/test/reference/a.png": wall,
        "DATA/mural/test/strokes/a.png": mask,
    }
    for names, pixels in images.items():
        for name in names.split():
            save_pixels(pixels, directory / name)
    pillow_heif.from_pillow(Image.fromarray(photo)).save(directory / "turtle.heic")
    write_test_video(directory / "clip.mp4", make_panning_frames(make_reef_image(), 3))
    AutoencoderKL(
        block_out_channels=[8] * 4,
        norm_num_groups=2,
        down_block_types=["DownEncoderBlock2D"] * 4,
        up_block_types=["UpDecoderBlock2D"] * 4,
    ).save_pretrained(directory / "vae")
    return directory


@pytest.fixture
def working_directory(input_directory, tmp_path, monkeypatch):
    shutil.copytree(input_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def tiny_recipes(monkeypatch):
    """Load each real recipe, and reduce it to one step that needs no download."""
    load_recipe = TrainingRecipe.from_name

    def load_tiny_recipe(name):
        recipe = replace(load_recipe(name), steps=1, batch=2, validation_cases=1, sampling_steps=1)
        if recipe.network == "UViT":
            return replace(recipe, optimiser="adamw", data={"side": 64})
        architecture = recipe.architecture | {"depth": 2, "width": 32, "heads": 2, "side": 32}
        return replace(recipe, architecture=architecture, vae="vae")

    monkeypatch.setattr(TrainingRecipe, "from_name", load_tiny_recipe)


def check_arguments(module_name, arguments):
    """Run `python -m module_name` until it has parsed `arguments`. Invalid ones exit."""
    parse_args = ArgumentParser.parse_args

    def parse_and_stop(parser, *values):
        parse_args(parser, *values)
        raise ArgumentsParsed

    with pytest.MonkeyPatch.context() as patch, pytest.raises(ArgumentsParsed):
        patch.setattr(ArgumentParser, "parse_args", parse_and_stop)
        patch.setattr(sys, "argv", [module_name, *arguments])
        runpy.run_module(module_name, run_name="__main__")


def check_external_command(command):
    subprocess.run(["bash", "-n", "-c", command], check=True)
    project = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())["project"]
    for extras in re.findall(r"\.\[(.*?)\]", command):
        assert set(extras.split(",")) <= project["optional-dependencies"].keys()


def test_every_code_block_has_a_tested_language():
    assert {block.language for block in CODE_BLOCKS} == {"sh", "python", "toml"}


@pytest.mark.slow
@pytest.mark.usefixtures("working_directory", "tiny_recipes")
@parametrize_blocks("sh")
def test_shell_example_runs(block, run_cli):
    for command in re.findall(r"^[^#\n].*", block.code.replace("\\\n", ""), re.MULTILINE):
        program, *arguments = shlex.split(re.sub(r"^\w+=\S+ ", "", command), comments=True)
        if program in EXTERNAL_PROGRAMS:
            check_external_command(command)
        elif any(re.search(pattern, command) for pattern in PARSED_COMMANDS):
            for launcher, create_parser in LAUNCHER_PARSERS.items():
                if command.startswith(launcher):
                    create_parser().parse_args(shlex.split(command.removeprefix(launcher)))
            if "-m" in arguments:
                program, *arguments = arguments[arguments.index("-m") + 1 :]
            check_arguments(program, arguments)
        else:
            assert program == "icdt"
            existing_paths = set(Path().iterdir())
            if arguments[0] == "evaluate":
                arguments += ["--limit", "1"]
            exit_code, output = run_cli(*arguments)
            assert exit_code == 0, f"{command}\n{output}"
            assert "-o" not in arguments or set(Path().iterdir()) > existing_paths, command


@pytest.mark.slow
@pytest.mark.usefixtures("working_directory")
@pytest.mark.filterwarnings("error::UserWarning")
@parametrize_blocks("python")
def test_python_example_runs(block, request):
    if SERVER_URL not in block.code:
        exec(compile(block.code, block.location, "exec"), {})
        return
    namespace = {}
    exec(block.code.replace(SERVER_URL, request.getfixturevalue("app").url), namespace)
    namespace["client"].close()
    photo, wall, mask = map(load_pixels, ("dive.png", "wall.tif", "mask.png"))
    assert np.array_equal(load_pixels(namespace["photo"]), icdt.enhance(photo, strength=0.8))
    assert np.array_equal(load_pixels(namespace["wall"]), icdt.inpaint(wall, mask))


@parametrize_blocks("toml")
def test_recipe_example_loads(block, tmp_path):
    (path := tmp_path / "recipe.toml").write_text(block.code)
    assert TrainingRecipe.from_name(str(path)).steps == tomllib.loads(block.code)["steps"]


@pytest.mark.parametrize("name", ["enhance", "inpaint"])
def test_every_library_option_is_a_documented_endpoint_argument(name):
    arguments = list(inspect.signature(getattr(ApiEndpoints, name)).parameters)[1:]
    library_names = inspect.signature(getattr(icdt, name)).parameters.keys()
    assert library_names - {"image", "device", "checkpoint"} <= set(arguments)
    documentation = (REPOSITORY_ROOT / "docs/reference.md").read_text(encoding="utf-8")
    (row,) = (line for line in documentation.splitlines() if line.startswith(f"| `/{name}` |"))
    assert [word for word in row.split("`") if word.isidentifier()] == arguments


def read_prose(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def find_anchors(page):
    """GitHub's anchors for the headings of `page`."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page",
    [*MANUAL_PAGES, *MODEL_CARDS, REPOSITORY_ROOT / "CHANGELOG.md"],
    ids=lambda page: page.relative_to(REPOSITORY_ROOT).as_posix(),
)
def test_relative_links_resolve(page):
    broken_links = []
    for link in re.findall(r"\]\((?!\w+:)([^)]+)\)", read_prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in find_anchors(target)):
            broken_links.append(link)
    assert not broken_links
