import csv

import cv2
import numpy as np
import pytest
import scipy.linalg

from icdt.datasets.murals import create_masked_sample
from icdt.evaluation.baselines import inpaint_pull_push
from icdt.evaluation.fid import compute_frechet_distance
from icdt.evaluation.inpainting_metrics import compute_contrast_ratio
from icdt.evaluation.metrics import compute_psnr, compute_ssim, compute_uiqm
from icdt.evaluation.run import run_evaluation
from tests.support.images import make_mural_image, make_reef_image, make_stroke_mask, save_pixels
from tests.support.paths import STORED_DIRECTORY


def test_psnr_counts_only_the_mask():
    reference, mask = np.zeros((4, 4, 3), np.uint8), np.eye(4, dtype=bool)
    image = np.where(mask[..., None], 51, 255).astype(np.uint8) + reference
    assert compute_psnr(image, reference, mask) == pytest.approx(20 * np.log10(5))


def test_blur_and_haze_lower_the_scores(mural):
    blurred = cv2.GaussianBlur(mural, (0, 0), 2)
    assert compute_ssim(mural, mural) == pytest.approx(1)
    assert compute_ssim(blurred, mural) < 0.7
    assert compute_uiqm(blurred // 4 + 120) < compute_uiqm(mural) - 0.3


def test_frechet_distance_matches_the_matrix_square_root():
    rng = np.random.default_rng(0)
    first = rng.normal(size=(60, 5))
    second = rng.normal(1, 2, (40, 5)) @ rng.random((5, 5))
    covariances = np.cov(first.T), np.cov(second.T)
    root = scipy.linalg.sqrtm(np.matmul(*covariances)).real
    expected = ((first.mean(0) - second.mean(0)) ** 2).sum() + np.trace(sum(covariances) - 2 * root)
    assert compute_frechet_distance(first, second) == pytest.approx(expected)


def test_underwater_model_meets_its_scores_on_real_photos(shared_data, tmp_path):
    scores = run_evaluation("underwater", shared_data, tmp_path)[0][-1].means
    assert scores["psnr"] >= 27.4
    assert scores["ssim"] >= 0.89


def test_mural_model_outscores_telea_on_real_murals(shared_data, tmp_path):
    rows, _ = run_evaluation(
        "mural", shared_data, tmp_path, peers=["telea"], metrics=["drawing"], limit=20
    )
    rows = {row.title: row.means for row in rows}
    for kind in ("cracks", "brush"):
        assert rows[f"{kind}, icdt"]["psnr"] >= rows[f"{kind}, telea"]["psnr"] + 0.3
    assert rows["losses, telea"]["drawing"] < 0.7 < rows["losses, icdt"]["drawing"] < 1.2


def test_contrast_ratio_is_relative_to_the_reference(mural):
    sample = create_masked_sample("a", mural, make_stroke_mask(mural.shape, width=40))
    assert compute_contrast_ratio(mural, sample) == pytest.approx(1)
    assert compute_contrast_ratio(mural // 2, sample) == pytest.approx(0.5, abs=0.02)
    assert compute_contrast_ratio(inpaint_pull_push(sample.degraded, sample.mask), sample) < 0.4


def read_scores(directory):
    with (directory / "scores.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_saved_results_match_by_name_and_names_are_escaped(run_cli, tmp_path):
    names = ["=cmd|x", "<b>珊瑚, 1"]
    for index, name in enumerate(names):
        save_pixels(make_reef_image() // 2, tmp_path / f"data/raw-890/{name}.png")
        save_pixels(
            np.full((90, 90, 3), 100, np.uint8), tmp_path / f"data/reference-890/{name}.png"
        )
        save_pixels(np.full((40, 30, 3), 151 - 46 * index, np.uint8), tmp_path / f"tool/{name}.bmp")
    command = [
        "evaluate",
        "underwater",
        "--data",
        tmp_path / "data",
        "--results",
        tmp_path / "tool",
    ]
    assert run_cli(*command, "-o", tmp_path / "out", "--metrics", "uiqm")[0] == 0
    psnr_by_name = {row["picture"]: float(row["psnr"]) for row in read_scores(tmp_path / "out")[2:]}
    assert psnr_by_name == pytest.approx(
        {"'=cmd|x.png": 13.979, "<b>珊瑚, 1.png": 34.151}, abs=1e-3
    )
    report = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "<b>" not in report
    assert report.split("Best by")[1].index("&lt;b&gt;珊瑚") < report.split("Best by")[1].index(
        "=cmd"
    )
    assert "exists already" in run_cli(*command, "-o", tmp_path / "out")[1]
    (tmp_path / "tool/=cmd|x.bmp").unlink()
    assert "no picture to go with =cmd|x.png" in run_cli(*command, "-o", tmp_path / "other")[1]


def test_report_plots_steps_and_multiply_adds(run_cli, tmp_path):
    save_pixels(make_mural_image(), tmp_path / "data/reference/a.png")
    save_pixels(make_stroke_mask((192, 256)), tmp_path / "data/brush/a.png")
    small_checkpoint = STORED_DIRECTORY / "checkpoint-v1-mural"
    models = ["--checkpoint", "mural", "--checkpoint", small_checkpoint, "--steps", "1,2"]
    assert (
        run_cli("evaluate", "mural", "--data", tmp_path / "data", *models, "-o", tmp_path)[0] == 0
    )
    assert [row["steps"] for row in read_scores(tmp_path)] == ["1", "2", "1", "2"]
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert report.count('src="data:image/png') == 2
    assert "against multiply-adds" in report


def test_evaluation_uses_the_requested_sampler(run_cli, tmp_path):
    save_pixels(make_reef_image() // 2, tmp_path / "data/input/a.png")
    save_pixels(make_reef_image(), tmp_path / "data/reference/a.png")
    for name in ("ddpm", "ddim"):
        options = ("--steps", 4, "--look", "vivid", "--sampler", name, "-o", tmp_path / name)
        assert run_cli("evaluate", "underwater", "--data", tmp_path / "data", *options)[0] == 0
    assert len({(tmp_path / name / "scores.csv").read_text() for name in ("ddpm", "ddim")}) == 2
