"""Draws docs/suite.gif: the first test video of each world, above `steady_worlds`' prediction.

python -m tools.suite_animation
"""

import numpy as np

import bbjax
from bbjax.api.configs import load_settings
from bbjax.datasets import open as worlds
from bbjax.datasets.trajectories import to_bytes
from bbjax.evaluation.samples import Samples
from bbjax.report import exports, pictures
from tools.results_page import ROOT

_WORLDS = ("paper", "mixed", "gravity", "friction", "curtain", "outside")
_CONTEXT, _STEPS = 10, 70


def main() -> None:
    sources = (worlds.open_source(load_settings("steady", worlds.TESTS[name])) for name in _WORLDS)
    videos = np.concatenate([s.extended("test", 1, _CONTEXT + _STEPS).read() for s in sources])
    context, truth = videos[:, :_CONTEXT], videos[:, _CONTEXT:]
    future = bbjax.load("steady_worlds").predict(context, _STEPS)
    samples = Samples(to_bytes(context), to_bytes(truth), to_bytes(future), to_bytes(future))
    exports.save(ROOT / "docs" / "suite.gif", pictures.animation(samples))


if __name__ == "__main__":
    main()
