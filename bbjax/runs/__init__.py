"""What training leaves behind: a run's folder, its checkpoints, exports, and the predictor."""

from bbjax.runs.folder import Run
from bbjax.runs.run_config import FORMAT_VERSION, RunConfig

__all__ = ["FORMAT_VERSION", "Run", "RunConfig"]
