"""`bbjax score`."""

import argparse

from bbjax.data.reader import read_videos
from bbjax.evaluation.comparison import compare
from bbjax.files import to_json


def run(flags: argparse.Namespace) -> None:
    how = (flags.layout, flags.key, flags.range)
    truth = read_videos(flags.truth, *how)
    # A blurred or blank prediction may say too little about its own axes and colours.
    predicted = read_videos(flags.input, *how, like=truth, keep_colour=truth.frame_shape[-1] == 3)
    if (predicted.frame_shape[-1], truth.frame_shape[-1]) == (3, 1):
        truth = read_videos(flags.truth, *how, keep_colour=True)
    print(to_json(compare(predicted, truth, flags.balls)))
