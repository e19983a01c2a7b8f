"""The `icdt` command. Heavy imports wait until a command runs, so that `--help` is instant."""

import atexit
import gc
import json
import os
import sys
from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import icdt
from icdt.cli.detect import add_detect_options
from icdt.cli.enhance import add_enhance_options
from icdt.cli.inpaint import add_inpaint_options
from icdt.cli.options import (
    CHECKPOINT_HELP,
    POLARITY_HELP,
    SAMPLER_HELP,
    AddOption,
    int_list,
    name_list,
)
from icdt.errors import EXPECTED_ERRORS, describe_error
from icdt.settings import (
    DEFAULT_SAMPLER,
    LOOKS,
    SAMPLERS,
    TASKS,
)

EXIT_FAILURE, EXIT_INTERRUPTED = 1, 130


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(_build_parser().parse_args(arguments))
    try:
        return int(options.pop("run")(**options) or 0)
    except EXPECTED_ERRORS as error:
        print(f"icdt: {describe_error(error)}", file=sys.stderr)
        return EXIT_FAILURE
    except KeyboardInterrupt:
        print("icdt: Stopped. Run the same command to resume.", file=sys.stderr)
        return EXIT_INTERRUPTED


def _build_parser() -> ArgumentParser:
    parser = ArgumentParser("icdt", description="Restore dive photos and damaged murals.")
    parser.add_argument("--version", action="version", version=f"icdt {icdt.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(name: str, handler: Callable[..., Any] | str, summary: str) -> AddOption:
        """A `handler` given by name is a function of `icdt.api`, whose defaults then apply."""
        subparser = commands.add_parser(name, help=summary, description=summary)
        if isinstance(handler, str):
            subparser.argument_default, handler = SUPPRESS, partial(_run_file_command, handler)
        subparser.set_defaults(run=handler)

        def add_option(flags: str, help_text: str | None = None, **keywords: Any) -> None:
            subparser.add_argument(*flags.split(), help=help_text, **keywords)

        if name != "models":
            add_option("--device", "cuda, mps or cpu (default: the first available)")
        return add_option

    summary = "Restore the colour of a photo, a clip or a folder of them."
    add_enhance_options(add_command("enhance", "enhance_files", summary))
    summary = "Propose a mask of the damage in a picture or a folder."
    add_detect_options(add_command("detect", "detect_files", summary))
    summary = "Fill the damage in a picture, a project or a folder."
    add_inpaint_options(add_command("inpaint", "inpaint_files", summary))
    summary = "Train or fine-tune a model, or resume a stopped run."
    _add_train_options(add_command("train", _run_train_command, summary))
    summary = "Score models, or other tools, against references."
    _add_evaluate_options(add_command("evaluate", _run_evaluate_command, summary))
    summary = "List the shipped models and the papers' presets."
    add_option = add_command("models", _run_models_command, summary)
    _add_checkpoint_option(add_option, "to list instead")
    add_option("--json", action="store_true", dest="as_json")
    _add_app_options(add_command("app", _run_app_command, "Open the page in a browser."))
    return parser


def _add_train_options(add_option: AddOption) -> None:
    add_option("name", "a TOML file, a shipped recipe or a preset", metavar="RECIPE")
    add_option("--data", type=Path, required=True, metavar="DIR")
    add_option("-o --output", "default: runs/RECIPE", type=Path, metavar="DIR")
    add_option("--from --checkpoint", f"fine-tune {CHECKPOINT_HELP}", dest="start", metavar="MODEL")


def _add_evaluate_options(add_option: AddOption) -> None:
    add_option("task", choices=TASKS)
    add_option("--data", type=Path, required=True, metavar="DIR")
    add_option("-o --output", "for the report (default: under runs/)", type=Path, metavar="DIR")
    _add_checkpoint_option(add_option, "to score in place of the shipped model")
    add_option("--results", "another tool's", type=Path, action="append", default=[], metavar="DIR")
    add_option("--steps", "such as 1,4,16", type=int_list, default=[], metavar="LIST")
    add_option("--sampler", SAMPLER_HELP, choices=SAMPLERS, default=DEFAULT_SAMPLER)
    add_option("--seed", type=int, default=0, metavar="N")
    add_option("--look", "default: natural", choices=LOOKS, default="natural")
    add_list = partial(add_option, type=name_list, default=[], metavar="LIST")
    add_list("--metrics", "lpips,uiqm,fid; for murals also drawing,distance,bias")
    add_list("--peers", "murals: smooth,telea,patchmatch")
    add_option("--split", "val: the held-out images", choices=("test", "val"), default="test")
    add_option("--invert-mask", POLARITY_HELP, action=BooleanOptionalAction)
    add_option("--limit", "score only N pictures of each set", type=int, metavar="N")
    add_option("--raw", "score the model's output, with no colour transfer", action="store_true")
    add_option("--overwrite", "replace a report that exists already", action="store_true")


def _add_app_options(add_option: AddOption) -> None:
    add_option("--examples", "show these in place of the synthetic ones", type=Path, metavar="DIR")
    _add_checkpoint_option(add_option, "to offer in its task's tab")
    add_option("--port", "if it is busy, the next free one (default: 7860)", type=int, default=7860)
    add_option("--host", "0.0.0.0 serves other machines, and needs --auth", default="127.0.0.1")
    add_option("--auth", "ask visitors to log in (or set ICDT_AUTH)", metavar="USER:PASSWORD")
    add_option("--no-browser", "only print the address", action="store_false", dest="browser")


def _add_checkpoint_option(add_option: AddOption, purpose: str) -> None:
    keywords = {"action": "append", "default": [], "dest": "checkpoints", "metavar": "MODEL"}
    add_option("--checkpoint", f"{CHECKPOINT_HELP}, {purpose}; may be repeated", **keywords)


@cache
def _import_api() -> ModuleType:
    """Garbage collection during imports frees nothing, and costs a third of a run's time."""
    gc.disable()
    try:
        return import_module("icdt.api")
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(_configure_gc_at_exit)


def _configure_gc_at_exit() -> None:
    """Skip the collection at exit too, unless Triton would report frozen objects as leaks."""
    if "triton" in sys.modules:
        gc.unfreeze()
    else:
        gc.freeze()


def _run_file_command(function_name: str, input_path: Path, **options: Any) -> int:
    handler = getattr(_import_api(), function_name)
    from tqdm import tqdm

    is_directory = input_path.is_dir()
    bar_format = "{percentage:3.0f}%|{bar}| {n:.0f}/{total} [{elapsed}<{remaining}]"
    progress_bar = tqdm(
        total=1,
        bar_format=bar_format,
        leave=is_directory,
        disable=False if is_directory else None,
        delay=0.01,
    )
    batch_result, printed_messages = None, set()

    def report_progress(partial_result: Any) -> None:
        nonlocal batch_result
        batch_result = partial_result
        for path, message in _iter_messages(batch_result, is_directory):
            if (path, message) not in printed_messages:
                printed_messages.add((path, message))
                progress_bar.clear()
                print(f"icdt: {path}: {message}", file=sys.stderr)
        progress_bar.total = batch_result.total
        progress_bar.update(batch_result.progress - progress_bar.n)

    with progress_bar:
        try:
            batch_result = handler(input_path, **options, progress=report_progress)
        finally:  # Files in flight may still have finished after Ctrl+C.
            if batch_result:
                report_progress(batch_result)
    if is_directory or batch_result.kept:
        counts = [f"{len(batch_result.written)} written", f"{len(batch_result.failed)} failed"]
        if batch_result.kept:
            counts.insert(1, f"{len(batch_result.kept)} already there (--overwrite redoes them)")
        print(f"{', '.join(counts)}.")
    return EXIT_FAILURE if batch_result.failed else 0


def _iter_messages(batch_result: Any, is_directory: bool) -> Iterator[tuple[Path, str]]:
    """Iterate over copies, because worker threads still add to `batch_result`."""
    if is_directory:
        yield from batch_result.failed.copy().items()
    for path, messages in batch_result.left_out.copy().items():
        yield from ((path, message) for message in messages)
    for directory, count in Counter(path.parent for path in batch_result.passed_over).items():
        yield directory, f"Skipped {count} here, as earlier results or as part of the output."


def _run_train_command(name: str, output: Path | None, **options: Any) -> None:
    from icdt.training.run import train_model
    from icdt.training.run_directory import lock_run_directory

    with lock_run_directory(name, output) as directory:
        if train_model(name, output_directory=directory, **options):
            print(f"The checkpoint is in {directory}.")


def _run_evaluate_command(**options: Any) -> None:
    from icdt.evaluation.report import REPORT_FILENAME, format_table
    from icdt.evaluation.run import run_evaluation

    rows, directory = run_evaluation(**options)
    print(f"{format_table(rows)}\nThe report is {directory / REPORT_FILENAME}.")


def _run_models_command(checkpoints: list[str], as_json: bool) -> None:
    from icdt.checkpoint import find_checkpoint, list_shipped_checkpoints, read_config
    from icdt.models.presets import PRESETS, NetworkPreset

    names = checkpoints or list_shipped_checkpoints()
    configs = {name: read_config(find_checkpoint(name)) for name in names}
    presets = {
        name: NetworkPreset(config.network, config.architecture) for name, config in configs.items()
    }
    presets |= {} if checkpoints else PRESETS
    rows = [{"name": name, **preset.compute_cost()} for name, preset in presets.items()]
    if as_json:
        print(json.dumps(rows, indent=2))
        return
    width = max(map(len, presets))
    print(f"{'name':{width}}{'parameters':>14}{'gmacs':>10}")
    for row in rows:
        print(f"{row['name']:{width}}{row['parameters']:14,}{row['gmacs']:10.2f}")


def _run_app_command(auth: str | None, **options: Any) -> None:
    from icdt.ui.server import run_server

    run_server(auth=auth or os.environ.get("ICDT_AUTH"), **options)
