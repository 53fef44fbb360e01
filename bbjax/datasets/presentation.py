"""How a report shows the scores of one kind of videos."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from bbjax.report.cells import Table

Results = Mapping[str, Any]
Rows = Sequence[tuple[str, Results]]


@dataclasses.dataclass(frozen=True)
class Presentation:
    """The defaults suit any videos.

    Attributes:
        mse: The metric that is shown as MSE.
        mse_unit: Its unit, in a few words.
        summed_pixels: If it is a sum over a frame, how many pixels that has.
        shows_mse: Whether it leads the headline and the curves.
        note: What the headline table says of its units.
        headline: The metrics that stand beside MSE, each with its heading and 1 if more is better,
            -1 if less is, or 0.
        curves: The metrics that are drawn by step beside MSE, with their titles.
        logarithmic: Those of them that span several powers of ten.
        long_run: Further measures of a long run, with their titles.
        references: The yardsticks' labels, by their names in the results.
        published: Rows of the headline table that others have measured.
        credit: Who those were.
        tables: Makes further tables, by the names of their files, from labelled results.
        readout_table: Makes the table of a run's linear read-out from its label and its figures.
    """

    mse: str = "mse_per_pixel"
    mse_unit: str = "per pixel"
    shows_mse: bool = True
    note: str = "MSE is the mean squared error of a pixel in [0, 1]."
    headline: Mapping[str, tuple[str, int]] = dataclasses.field(
        default_factory=lambda: {"ssim": ("SSIM", 1)}
    )
    curves: Mapping[str, str] = dataclasses.field(
        default_factory=lambda: {"psnr": "PSNR (dB)", "ssim": "SSIM"}
    )
    logarithmic: tuple[str, ...] = ()
    long_run: Mapping[str, str] = dataclasses.field(default_factory=dict)
    references: Mapping[str, str] = dataclasses.field(default_factory=dict)
    published: Mapping[str, tuple[float | None, ...]] = dataclasses.field(default_factory=dict)
    credit: str = ""
    tables: Callable[[Rows], dict[str, Table]] = lambda rows: {}
    readout_table: Callable[[str, Results], Table] | None = None
    summed_pixels: int = 1
