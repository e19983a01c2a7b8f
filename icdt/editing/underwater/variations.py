"""The active item, sampled with several seeds. Selecting one only sets the steps and the seed."""

from icdt.editing.controller import Controller, Job, JobSteps
from icdt.editing.underwater.collection import MediaCollection
from icdt.editing.underwater.media_item import (
    CorrectionSample,
    InferenceConfig,
    strip_detail_filters,
)
from icdt.editing.view_state import LayerState, StateModel, ViewState
from icdt.errors import InputError
from icdt.underwater.correction import VARIATION_STEPS

VARIATION_COUNT = 4


class VariationState(StateModel):
    steps: int
    seed: int
    is_selected: bool
    layer: LayerState | None


class VariationController(Controller):
    def __init__(self, collection: MediaCollection) -> None:
        self._collection = collection
        self._input_key: object = None
        self._pending_configs: list[InferenceConfig] = []
        self._samples: list[CorrectionSample] = []

    def generate_variations(self) -> None:
        settings = self._collection.require_active_item()[0].settings
        if settings.style.match:
            raise InputError("A matched photo has no variations: remove its match first.")
        model, sampling = settings.inference_config
        variations = sampling.make_variations(VARIATION_COUNT, VARIATION_STEPS)
        self._pending_configs = [InferenceConfig(model, variation) for variation in variations]
        self._samples = []

    def reconcile_state(self) -> None:
        item = self._collection.active_item
        input_key = item and (item.id, item.timestamp), self._collection.model
        if input_key != self._input_key:
            self._input_key, self._pending_configs, self._samples = input_key, [], []

    def get_next_job(self) -> Job | None:
        configs, image = self._pending_configs, self._collection.loaded_image
        if not configs or image is None:
            return None

        def run_job() -> JobSteps:
            for step, samples in enumerate(image.iter_variations(configs), start=1):  # noqa: B007
                yield step / configs[0].sampling.steps
            for sample in samples:
                sample.precompute_transform()

            def store_samples() -> str:
                self._pending_configs, self._samples = [], samples
                return "Pick a variation."

            yield store_samples

        def handle_abort(_: str | None) -> None:
            self._pending_configs = []

        return Job((image.source.id, configs), "Sampling variations…", run_job, handle_abort)

    def get_state(self, view_state: ViewState) -> list[VariationState]:
        item, image = self._collection.active_item, self._collection.loaded_image
        if item is None or image is None:
            return []
        style = strip_detail_filters(item.settings.style)
        return [
            VariationState(
                steps=sample.inference_config.sampling.steps,
                seed=sample.inference_config.sampling.seed,
                is_selected=sample.inference_config == item.settings.inference_config,
                layer=view_state.add_layer(
                    f"variation-{index}", image.get_result_layer(sample, style, image.retouched)
                ),
            )
            for index, sample in enumerate(self._samples)
        ]
