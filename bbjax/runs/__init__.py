"""What training leaves behind: a run's folder, its checkpoints, exports, and the predictor."""

from bbjax.runs.folder import Run
from bbjax.runs.recipe import FORMAT_VERSION, Recipe

__all__ = ["FORMAT_VERSION", "Recipe", "Run"]
