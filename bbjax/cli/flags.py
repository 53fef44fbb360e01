"""Each command's flags, and the words of its help."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from absl import flags


class Flag(NamedTuple):
    name: str
    help: str
    default: Any = None
    define: Callable[..., Any] = flags.DEFINE_string


@dataclasses.dataclass(frozen=True)
class Command:
    """`overrides` is what the help says of `--config.KEY`; empty if the command takes none."""

    summary: str
    example: str
    flags: tuple[Flag, ...]
    required: tuple[str, ...] = ()
    overrides: str = ""
    arguments: str = ""


def _integer(name: str, help: str, default: int | None = None) -> Flag:
    return Flag(name, help, default, flags.DEFINE_integer)


def _switch(name: str, help: str, default: bool | None = False) -> Flag:
    return Flag(name, help, default, flags.DEFINE_bool)


_ANY_KEY = "Any config key can be set too, as in --config.train.steps=500."
_CONFIG = "a .py file or a bundled name, with :smoke, :quick or :cpu"
_RUN = Flag("workdir", "the run's folder")
_REPORT = _switch("report", "draw the report (default); --noreport skips it", True)
_BUILT_IN = _switch("builtin_only", "refuse a model that names code to import")
_READING = (
    Flag("layout", "an array's axes, such as TNHW; F is a flat frame", ""),
    Flag("key", "the array, or NetCDF variables, to take from a file", ""),
    Flag("range", "the values of black and white, such as 0,255", ""),
)

COMMANDS = {
    "train": Command(
        "Train or resume a run, score it and write its report.",
        "--config=seq2seq:quick --workdir=runs/a",
        (
            Flag("config", _CONFIG),
            Flag("workdir", "the run's folder (default: runs/CONFIG[-VARIANT])"),
            _REPORT,
            Flag("coordinator", "on several hosts: HOST:PORT, where process 0 listens"),
            _integer("processes", "how many share the run"),
            _integer("process_id", "this one's number, from 0"),
        ),
        ("config",),
        _ANY_KEY,
    ),
    "eval": Command(
        "Score a run's best checkpoint again.",
        "--workdir=runs/a --config.eval.horizon=30",
        (
            Flag("workdir", "the run's folder; with --model, where the results go"),
            Flag("model", "score an exported .npz or a bundled model instead of a run"),
            Flag("config", "use this config's videos and protocol, not the model's"),
            _switch("full", "every video and every one-step window"),
            _REPORT,
            _BUILT_IN,
        ),
        overrides="It takes --config.eval.*, data.*, model.*, seed and precision. Scores of "
        "another test than the run's own go into a file of their own.",
    ),
    "suite": Command(
        "Score a model or a function on all the suite's worlds.",
        "--model=steady_worlds --tests=gravity,curtain",
        (
            Flag("model", "a run folder, an exported or bundled model, or module:function"),
            Flag("tests", "only these (default: all)", define=flags.DEFINE_list),
            Flag("workdir", "keep each test's results and report in a folder here"),
            _REPORT,
            _BUILT_IN,
        ),
        ("model",),
        "It takes --config.eval.*, model.*, seed and precision.",
    ),
    "predict": Command(
        "Continue videos.",
        "--model=steady --input=a.npy --horizon=200 --output=next.gif",
        (
            Flag("model", "a run folder, an exported .npz, or a bundled model"),
            Flag("input", "an array file, a movie, or a folder"),
            Flag("output", "a .npy, .nc, .gif or .mp4"),
            _integer("horizon", "frames to predict (default: 20)", 20),
            _integer("context", "last frames to read (default: eval.context)"),
            _integer("samples", "how many futures to draw, from a model that samples"),
            _integer("seed", "for models that sample", 0),
            Flag(
                "resize",
                "the input to HEIGHT,WIDTH (default: data.resize)",
                define=flags.DEFINE_list,
            ),
            _integer("every", "take every n-th frame of it (default: data.every)"),
            *_READING,
            _BUILT_IN,
        ),
        ("model", "input", "output"),
    ),
    "score": Command(
        "Score any predictions against the truth; prints JSON.",
        "--input=predicted.npy --truth=true.npy",
        (
            Flag("input", "the predicted frames"),
            Flag("truth", "the true frames"),
            _switch("balls", "measure them, or --no-balls (default: if the truth has any)", None),
            *_READING,
            Flag("input_range", "the same for the prediction alone", ""),
            Flag("truth_range", "the same for the truth alone", ""),
            Flag("thresholds", "score fields, with the CSI and FSS at these, such as 1,5", ""),
            _integer("neighbourhood", "the side of the FSS's squares (default: 9)", 9),
        ),
        ("input", "truth"),
    ),
    "generate": Command(
        "Build a config's simulated dataset.",
        "--config=seq2seq --output=videos.npz",
        (Flag("config", _CONFIG, "seq2seq"), Flag("output", "also export it to this .npz")),
        overrides=_ANY_KEY,
    ),
    "report": Command(
        "Set runs side by side on one page.",
        "runs/a runs/b --output=report/",
        (Flag("output", "the page's folder (default: report)", "report"),),
        arguments="RUN...",
    ),
    "study": Command(
        "Run a group of runs, and write one report.",
        "--config=curriculum:cpu --workdir=runs/curriculum",
        (
            Flag("config", "a .py file or a bundled study, with :smoke or :cpu"),
            Flag("workdir", "holds a folder for each run (default: runs/CONFIG[-VARIANT])"),
            _switch("dry_run", "only list the runs, with their estimated times"),
            _integer("index", "do only this run, counting from 0, and write no report"),
        ),
        ("config",),
        "It skips finished runs and resumes the others. A --config.KEY=VALUE goes to all.",
    ),
    "inspect": Command(
        "Add a run's hidden states to its report.", "--workdir=runs/a", (_RUN,), ("workdir",)
    ),
    "export": Command(
        "Save a run's best weights as one small file.",
        "--workdir=runs/a --output=model.npz",
        (_RUN, Flag("output", "a .npz")),
        ("workdir", "output"),
    ),
}
