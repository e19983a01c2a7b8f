"""Score models and other tools, by the protocols in docs/figures.md."""

from collections.abc import Sequence
from datetime import datetime
from functools import partial
from pathlib import Path

from icdt.datasets import murals
from icdt.datasets.pairs import find_pairs, read_pairs
from icdt.datasets.random_masks import MASK_KINDS
from icdt.datasets.samples import EvaluationSample, resolve_subdirectory, subsample_evenly
from icdt.engine import load_engine
from icdt.errors import InputError
from icdt.evaluation.baselines import BASELINES
from icdt.evaluation.methods import (
    EvaluationMethod,
    enhance_sample,
    inpaint_sample,
    load_saved_results,
    predict_raw_output,
)
from icdt.evaluation.report import CSV_FILENAME, REPORT_FILENAME, ReportRow, write_report
from icdt.evaluation.scoring import INPAINTING_METRICS, METRICS, evaluate_method
from icdt.media.io.atomic import remove_stale_temp_files
from icdt.models.presets import NetworkPreset
from icdt.mural.options import InpaintingOptions
from icdt.settings import DEFAULT_SAMPLER, StyleOptions, check_choice, check_range
from icdt.storage.output_guard import OutputGuard, resolve_parent_references
from icdt.underwater.enhancer import EnhancementOptions

CROPS_PER_MURAL = 4


def run_evaluation(
    task: str,
    data: Path,
    output: Path | None = None,
    *,
    checkpoints: Sequence[str] = (),
    results: Sequence[Path] = (),
    peers: Sequence[str] = (),
    steps: Sequence[int] = (),
    metrics: Sequence[str] = (),
    split: str = "test",
    limit: int | None = None,
    sampler: str = DEFAULT_SAMPLER,
    seed: int = 0,
    look: str = "natural",
    raw: bool = False,
    invert_mask: bool | None = None,
    overwrite: bool = False,
    device: str | None = None,
) -> tuple[list[ReportRow], Path]:
    """Returns a row for each set and method, and the report's directory."""
    for metric in metrics:
        check_choice("A metric", metric, METRICS)
    for baseline in peers:
        check_choice("A peer", baseline, tuple(BASELINES))
    if (task == "mural" and raw) or (task == "underwater" and peers):
        raise InputError("--raw is for underwater models, and --peers for murals.")
    if task != "mural" and set(metrics) & set(INPAINTING_METRICS):
        raise InputError(f"These metrics are for murals: {', '.join(INPAINTING_METRICS)}.")
    if limit is not None:
        check_range("The limit", limit, 1, 10**9, is_integer=True)
    output = output or Path("runs", f"{task}-{datetime.now():%Y%m%d-%H%M%S}")
    output = resolve_parent_references(output)
    remove_stale_temp_files([output])
    guard = OutputGuard((), overwrite)
    sidecar_paths = [output / REPORT_FILENAME]
    reservation = guard.reserve_output(output / CSV_FILENAME, sidecar_paths=sidecar_paths)
    is_mural = task == "mural"
    methods = [] if is_mural else [EvaluationMethod("input", lambda sample: sample.degraded)]
    predict_underwater = predict_raw_output if raw else enhance_sample
    for name in checkpoints or ([] if results else [""]):
        engine = load_engine(task, device, name).with_sampler(sampler)
        cost = NetworkPreset(engine.config.network, engine.config.architecture).compute_cost()
        for step_count in steps or (None,):
            if is_mural:  # Its default step count depends on the mask.
                predict = partial(inpaint_sample, engine, InpaintingOptions(step_count, seed))
            else:
                step_count = engine.make_sampling_config(step_count, seed).steps
                options = EnhancementOptions(step_count, seed, style=StyleOptions(look))
                predict = partial(predict_underwater, engine, options)
            methods.append(EvaluationMethod(name or "icdt", predict, step_count, cost["gmacs"]))
    methods += map(_create_baseline_method, peers)
    directory = resolve_subdirectory(data, task)
    sample_sets = _load_sample_sets(task, directory, split, limit, invert_mask)
    # Resolved first, so that a missing result file fails before the slow evaluation.
    saved_methods = {
        kind: [load_saved_results(path, kind, samples, len(sample_sets) == 1) for path in results]
        for kind, samples in sample_sets.items()
    }
    rows = [
        ReportRow.from_result(kind, method, evaluate_method(method.predict, samples, metrics))
        for kind, samples in sample_sets.items()
        for method in methods + saved_methods[kind]
    ]
    with guard.stage_output(reservation) as path:
        write_report(rows, f"{task}: {data}", path.parent)
    return rows, output


def _create_baseline_method(name: str) -> EvaluationMethod:
    return EvaluationMethod(name, lambda sample: BASELINES[name](sample.degraded, sample.mask))


def _load_sample_sets(
    task: str, directory: Path, split: str, limit: int | None, invert_mask: bool | None
) -> dict[str, list[EvaluationSample]]:
    if task == "underwater":
        sample_sets = {split: read_pairs(subsample_evenly(find_pairs(directory, split), limit))}
    elif split == "test":
        crops = murals.read_masked_samples(resolve_subdirectory(directory, "test"), invert_mask)
        sample_sets = {kind: subsample_evenly(samples, limit) for kind, samples in crops.items()}
    else:
        mural_samples = murals.read_murals(directory, split)
        crack_masks = murals.read_crack_masks(directory)
        count = limit or CROPS_PER_MURAL * len(mural_samples)
        sample_sets = {
            kind: murals.generate_masked_samples(mural_samples, [kind], crack_masks, count)
            for kind in MASK_KINDS
        }
    if not all(sample_sets.values()):
        raise InputError(f"{directory} has too few pictures for any to be set aside as {split}.")
    return sample_sets
