"""What both pipelines share: loading, saving, the device, and the step callback."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self

import diffusers
import torch
from diffusers import SchedulerMixin
from diffusers.callbacks import MultiPipelineCallbacks, PipelineCallback
from diffusers.pipelines.pipeline_utils import DiffusionPipeline, ImagePipelineOutput
from huggingface_hub import snapshot_download

from icdt.checkpoint import CONFIG_NAME, WEIGHTS_NAME, Checkpoint, find_checkpoint
from icdt.config_file import create_key_error, read_config_file
from icdt.device import DeviceConfig, DeviceLike
from icdt.diffusion.sampler import SamplingStep
from icdt.diffusion.schedulers import DiffusersScheduler, create_scheduler, get_sampler_name
from icdt.engine import InferenceEngine
from icdt.errors import InputError
from icdt.hub import is_repository_id
from icdt.media.image import RasterImage
from icdt.pipelines.image_processor import (
    OUTPUT_TYPES,
    InputImage,
    PipelineImageInput,
    check_output_type,
    postprocess_images,
    preprocess_images,
)
from icdt.settings import check_choice, check_range

SCHEDULER_CONFIG_PATH = Path("scheduler", "scheduler_config.json")

StepEndCallback = Callable[[Any, int, Any, dict[str, Any]], dict[str, Any] | None]
# Takes the step's index and its batches, and returns the latents after the user's callback.
BoundCallback = Callable[[int, Sequence[SamplingStep]], torch.Tensor]
PipelineOutput = ImagePipelineOutput | tuple[Any]


class RestorationPipeline(DiffusionPipeline):
    task: ClassVar[str]
    _callback_tensor_inputs: ClassVar = ["latents", "pred_original_sample"]

    def __init__(self, checkpoint: Checkpoint, scheduler: DiffusersScheduler) -> None:
        super().__init__()
        self.register_modules(checkpoint=checkpoint, scheduler=scheduler)
        self._interrupt, self._is_float32, self._num_timesteps = False, False, 0
        self._device_config = DeviceConfig.select_device("cpu")
        self._engine: InferenceEngine | None = None

    @classmethod
    def from_pretrained(  # type: ignore[override]
        cls,
        pretrained_model_name_or_path: str | Path,
        *,
        scheduler: DiffusersScheduler = None,
        dtype: torch.dtype | None = None,
        torch_dtype: torch.dtype | None = None,
        device_map: DeviceLike = None,
        use_safetensors: bool | None = None,
        variant: str | None = None,
        cache_dir: str | Path | None = None,
        force_download: bool = False,
        local_files_only: bool = False,
        revision: str | None = None,
        token: str | bool | None = None,
    ) -> Self:
        """Load any model of this task, with the scheduler that was saved beside it."""
        _check_weights_format("use_safetensors", use_safetensors, variant)
        name = pretrained_model_name_or_path
        if is_repository_id(name):
            directory = _download_pipeline(
                Path(name).as_posix(),
                cache_dir=cache_dir,
                force_download=force_download,
                local_files_only=local_files_only,
                revision=revision,
                token=token,
            )
            checkpoint = replace(Checkpoint.from_pretrained(directory, cls.task), name=str(name))
        else:
            directory, checkpoint = (
                find_checkpoint(name),
                Checkpoint.from_pretrained(name, cls.task),
            )
        if scheduler is None:
            if (directory / SCHEDULER_CONFIG_PATH).is_file():
                scheduler = _load_scheduler(directory / SCHEDULER_CONFIG_PATH)
            else:
                scheduler = create_scheduler(checkpoint.config.schedule)
        return cls(checkpoint, scheduler).to(device_map, dtype or torch_dtype)

    def save_pretrained(  # type: ignore[override]
        self,
        save_directory: str | Path,
        safe_serialization: bool = True,
        variant: str | None = None,
    ) -> None:
        """The directory is also a checkpoint, which the command and the page can load."""
        _check_weights_format("safe_serialization", safe_serialization, variant)
        self.save_config(save_directory)
        self.scheduler.save_pretrained(save_directory / SCHEDULER_CONFIG_PATH.parent)
        self.checkpoint.save_pretrained(Path(save_directory))

    def to(self, device: DeviceLike | torch.dtype = None, dtype: torch.dtype | None = None) -> Self:
        """Any `dtype` but float32 leaves the precision to the device."""
        if isinstance(device, torch.dtype):
            device, dtype = None, device
        self._is_float32 = dtype == torch.float32 if dtype else self._is_float32
        device = torch.device(device) if isinstance(device, int) else device
        config = DeviceConfig.select_device(device or self.device)
        self._device_config = replace(config, use_bfloat16=False) if self._is_float32 else config
        self._engine = None
        return self

    @property
    def device(self) -> torch.device:
        return self._device_config.device

    @property
    def dtype(self) -> torch.dtype:
        return self._device_config.dtype

    @property
    def interrupt(self) -> bool:
        """As in diffusers, a callback or another thread stops a call by setting `_interrupt`."""
        return self._interrupt

    @property
    def num_timesteps(self) -> int:
        return self._num_timesteps

    def _prepare_engine(self, eta: float) -> InferenceEngine:
        """Start a call, and return its engine."""
        check_range("eta", eta, 0, 1)
        self._interrupt = False
        # An engine converts its network, and the checkpoint must stay saveable.
        self._engine = self._engine or InferenceEngine(
            deepcopy(self.checkpoint), self._device_config
        )
        sampler = get_sampler_name(self.scheduler, self.checkpoint.config.schedule)
        return self._engine.with_sampler(sampler or self.scheduler).with_eta(eta)

    def _bind_callback(
        self, callback: StepEndCallback | None, tensor_inputs: Sequence[str]
    ) -> BoundCallback | None:
        if isinstance(callback, PipelineCallback | MultiPipelineCallbacks):
            tensor_inputs = callback.tensor_inputs
        for name in tensor_inputs:
            choices = tuple(self._callback_tensor_inputs)
            check_choice("Each of callback_on_step_end_tensor_inputs", name, choices)
        if callback is None:
            return None

        def invoke_callback(index: int, steps: Sequence[SamplingStep]) -> torch.Tensor:
            latents = torch.cat([step.prev_sample for step in steps])
            predictions = torch.cat([step.pred_original_sample for step in steps])
            tensors = {"latents": latents, "pred_original_sample": predictions}
            inputs = {name: tensors[name] for name in tensor_inputs}
            outputs = callback(self, index, torch.tensor(steps[0].timestep), inputs)
            updated_latents = (outputs or {}).get("latents", latents)
            if updated_latents.shape != latents.shape:
                raise InputError(
                    f"callback_on_step_end returned latents of shape {[*updated_latents.shape]}: "
                    f"expected {[*latents.shape]}."
                )
            return updated_latents

        return invoke_callback

    def _preprocess_inputs(self, image: PipelineImageInput, output_type: str) -> list[InputImage]:
        check_choice("output_type", output_type, OUTPUT_TYPES)
        images = preprocess_images("image", image)
        check_output_type(images, output_type)
        return images

    def _build_output(
        self,
        results: Sequence[RasterImage],
        inputs: Sequence[InputImage],
        output_type: str,
        return_dict: bool,
    ) -> PipelineOutput:
        images = postprocess_images(results, inputs, output_type, self.device)
        return ImagePipelineOutput(images) if return_dict else (images,)


def _check_weights_format(name: str, is_safetensors: bool | None, variant: str | None) -> None:
    if is_safetensors is False:
        raise InputError(f"{name}=False is not supported: the weights are always safetensors.")
    if variant not in (None, "fp16"):
        raise InputError(f"variant='{variant}' is not supported: the weights are always fp16.")


def _download_pipeline(repository_id: str, **hub_options: Any) -> Path:
    filenames = [CONFIG_NAME, WEIGHTS_NAME, SCHEDULER_CONFIG_PATH.as_posix()]
    try:
        return Path(snapshot_download(repository_id, allow_patterns=filenames, **hub_options))
    except Exception as error:  # The hub's errors and its HTTP client's share no base class.
        raise InputError(
            f"{repository_id} is not a directory, and fetching it from the hub failed: {error}"
        ) from error


def _load_scheduler(path: Path) -> DiffusersScheduler:
    config = read_config_file(path)
    scheduler_class = getattr(diffusers, str(config.get("_class_name")), None)
    if not (isinstance(scheduler_class, type) and issubclass(scheduler_class, SchedulerMixin)):
        raise create_key_error(path, ["_class_name"], "expected a scheduler class of diffusers")
    try:
        return scheduler_class.from_config(config)
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"{path} has an invalid value: {error}") from error
