"""The keys that fingerprints hash, independent of any Python name.

Changing a key, a value's type or the order of the files invalidates users' manifests. Add a new
setting's key only when the setting differs from its default, so that existing digests still hold.
"""

import json
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from icdt import resources
from icdt.storage.fingerprint import InputFingerprint, ModelIdentity, hash_file

if TYPE_CHECKING:
    from icdt.checkpoint import ModelConfig
    from icdt.damage.runner import DetectionRunner
    from icdt.engine import InferenceEngine
    from icdt.underwater.enhancer import UnderwaterEnhancer

# Identifies the shipped model of any release, so that results stay up to date after an upgrade.
SHIPPED_MODEL = "shipped"
# Release 0.2.0 recorded only its exact models. Later releases need no entry here.
RELEASE_0_2_MODELS: dict[str, Any] = json.loads(
    Path(__file__).with_name("release_0_2_models.json").read_bytes()
)


def build_enhancement_fingerprint(enhancer: UnderwaterEnhancer, source: Path) -> InputFingerprint:
    style, export, grey = enhancer.style, enhancer.export, enhancer.grey
    later_settings = {
        "highlights": style.highlights,
        "shadows": style.shadows,
        "saturation": style.saturation,
        "dehaze": style.dehaze,
        "denoise": style.denoise,
        "sharpen": style.sharpen,
        "backscatter": style.backscatter,
        # The file outlasts the encoded look, which changes with the shipped weights.
        "match": enhancer.reference_path or style.match or 0,
    }
    options = {
        "engine": identify_engine(enhancer.engine),
        "sampling": {"steps": enhancer.sampling.steps, "seed": enhancer.sampling.seed},
        "style": {
            "look": style.look,
            "strength": style.strength,
            "warmth": style.warmth,
            "tint": style.tint,
            "exposure": style.exposure,
            "water": style.water,
            "balance": style.balance,
            **{key: value for key, value in later_settings.items() if value != 0},
        },
        "export": {
            "format": export.format,
            "long_edge": export.long_edge,
            "location": export.location,
            "before_after": export.before_after,
        },
        "grey": grey and {"x": grey.x, "y": grey.y},
    }
    return InputFingerprint([options, source])


def build_detection_fingerprint(
    runner: DetectionRunner, source: Path, like: Path | None, unlike: Path | None
) -> InputFingerprint:
    """The detector is always the shipped one."""
    model = ModelIdentity([runner.detector.sha256, SHIPPED_MODEL], [RELEASE_0_2_MODELS["damage"]])
    return InputFingerprint([model, runner.sensitivity, source, like, unlike])


def identify_engine(engine: InferenceEngine) -> ModelIdentity:
    task, sampler = engine.config.task, engine.sampler
    sha256, config = engine.checkpoint.sha256, _serialise_config(engine.config)
    exact = [sha256, config, sampler]
    shipped_sha256, shipped_config = _read_shipped_model(resources.CHECKPOINTS_DIRECTORY / task)
    if not (sha256 == shipped_sha256 and config.items() <= shipped_config.items()):
        return ModelIdentity([exact])
    return ModelIdentity([exact, [SHIPPED_MODEL, sampler]], [[*RELEASE_0_2_MODELS[task], sampler]])


def _serialise_config(config: ModelConfig) -> dict[str, Any]:
    schedule = config.schedule
    return {
        "network": config.network,
        "architecture": config.architecture,  # Its keys are those of config.json.
        "schedule": {
            "timesteps": schedule.timesteps,
            "betas": schedule.betas,
            "prediction": schedule.prediction,
            "clip": schedule.clip,
        },
        "truncation": config.truncation,
        "sampling_steps": config.sampling_steps,
        "vae": config.vae,
    } | config.get_optional_settings()


@lru_cache
def _read_shipped_model(directory: Path) -> tuple[str, dict[str, Any]]:
    config = json.loads((directory / "config.json").read_bytes())
    return hash_file(directory / "model.safetensors"), config
