"""Colours that colour-blind readers can tell apart, with one kept for each model."""

import itertools
from collections.abc import Iterable, Mapping

Style = tuple[str, str]

# Okabe and Ito's palette, then three of Paul Tol's.
_OF_MODEL = {
    "convlstm": "#0072B2",
    "seq2seq": "#D55E00",
    "steady": "#009E73",
    "multi_decoder": "#CC79A7",
    "lstm": "#E69F00",
    "bottleneck": "#56B4E9",
    "seq2seq_lstm": "#999933",
    "pgn": "#332288",
    "rtrbm": "#882255",
    "dtsbn": "#44AA99",
}
_LINES = ("-", "--", ":", "-.")


def in_order(labels: Iterable[str]) -> dict[str, Style]:
    """For curves that are all of one model."""
    looks = itertools.cycle((colour, line) for line in _LINES for colour in _OF_MODEL.values())
    return dict(zip(labels, looks, strict=False))


def by_model(configs: Mapping[str, str]) -> dict[str, Style]:
    """Each label's style, given its config's name.

    A bundled model's first run is a solid line of its colour. Any other run is dashed, in a colour
    that the figure does not use yet.
    """
    styles: dict[str, Style] = {}
    for label, config in configs.items():
        colour = _OF_MODEL.get(config.partition(":")[0].removesuffix("_unrolled"))
        if colour and (colour, "-") not in styles.values():
            styles[label] = colour, "-"
    colours = sorted(_OF_MODEL.values(), key=lambda colour: (colour, "-") in styles.values())
    spare = itertools.cycle((colour, line) for line in _LINES[1:] for colour in colours)
    return {label: styles.get(label) or next(spare) for label in configs}
