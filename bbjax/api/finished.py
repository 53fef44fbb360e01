"""What `bbjax.train` returns."""

import dataclasses
from pathlib import Path
from typing import Any

from bbjax.api.results import Scored
from bbjax.evaluation.samples import load_samples
from bbjax.runs import Run
from bbjax.runs.predictor import Predictor


@dataclasses.dataclass(frozen=True, repr=False)
class FinishedRun:
    """A trained and scored run. A notebook shows it as its scores and an animation.

    Attributes:
        folder: Its workdir.
        model: Its best weights, as `bbjax.load` gives them.
        scored: Its scores and their files; None in all but the first of several processes.
    """

    folder: Path
    model: Predictor
    scored: Scored | None

    @property
    def results(self) -> dict[str, Any]:
        """What `results.json` holds."""
        return self.scored.results if self.scored else {}

    @property
    def log(self) -> list[dict[str, Any]]:
        """The rows of `metrics.jsonl`."""
        return Run(self.folder).rows()

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return str(self.scored or self.folder)

    def _repr_html_(self) -> str:
        from bbjax.report.page import summary_html  # Matplotlib is slow to import.

        return summary_html(self.results, load_samples(Run(self.folder).samples))
