"""Both models as pipelines of diffusers. See docs/diffusers.md."""

from icdt.pipelines.pipeline_mural import MuralPipeline
from icdt.pipelines.pipeline_underwater import UnderwaterPipeline

__all__ = ["MuralPipeline", "UnderwaterPipeline"]
