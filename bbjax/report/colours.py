"""Colours that colour-blind readers can tell apart, with one kept for each model.

A model's line is always solid and coloured. A baseline's is always broken, and grey or black.
"""

import itertools
from collections.abc import Iterable, Mapping
from typing import NamedTuple


class Style(NamedTuple):
    colour: str
    line: str | tuple[int, tuple[int, ...]] = "-"
    marker: str = ""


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
# Later models share the colours of those that they seldom meet.
_SHARED = {"simvp": "convlstm", "predrnn": "multi_decoder", "flow": "lstm", "digits": "pgn"}
_MARKERS = ("", "o", "s", "^", "x")
BASELINES = {
    "init_from": Style("k", (0, (3, 1))),
    "last_frame": Style("0.45", "--"),
    "optical_flow": Style("0.2", (0, (4, 1, 1, 1, 1, 1))),
    "mean_frame": Style("0.45", ":"),
    "blank": Style("0.7", "-."),
}
REFERENCES = (Style("k", (0, (6, 1))), Style("k", ":"), Style("k", "-."))
TRUTH = Style("k", ":")


def in_order(labels: Iterable[str]) -> dict[str, Style]:
    """For curves that are all of one model."""
    looks = (Style(colour, marker=marker) for marker in _MARKERS for colour in _OF_MODEL.values())
    return dict(zip(labels, itertools.cycle(looks), strict=False))


def by_model(configs: Mapping[str, str]) -> dict[str, Style]:
    """Each label's style, given its config's name.

    A bundled model's first run has its colour. Any other run has markers, in a colour that the
    figure does not use yet.
    """
    styles: dict[str, Style] = {}
    for label, config in configs.items():
        name = config.partition(":")[0].removesuffix("_unrolled")
        colour = _OF_MODEL.get(_SHARED.get(name, name))
        if colour and Style(colour) not in styles.values():
            styles[label] = Style(colour)
    colours = sorted(_OF_MODEL.values(), key=lambda colour: Style(colour) in styles.values())
    spare = itertools.cycle(Style(c, marker=marker) for marker in _MARKERS[1:] for c in colours)
    return {label: styles.get(label) or next(spare) for label in configs}
