"""The command line: flags in, one command out."""

import argparse
import importlib
import logging
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from bbjax import __version__
from bbjax.errors import UserError, require

_OVERRIDES = "\nAny config key can be set too, as in --config.train.steps=500."
_MODEL_HELP = "a run folder, an exported .npz, or steady"
_CONFIG_HELP = "a .py file or a bundled name, with :smoke or :quick if wanted"


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        style = argparse.RawDescriptionHelpFormatter
        super().__init__(**options, allow_abbrev=False, formatter_class=style)

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message} (see {self.prog} --help)")


def _parser() -> _Parser:
    parser = _Parser(
        prog="bbjax",
        description="Long-horizon video prediction. With no command, it trains.",
        epilog="example:\n  bbjax train --config=steady:quick",
    )
    parser.add_argument("--version", action="version", version=f"bbjax {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str, example: str, more: str = "") -> Any:
        epilog = f"example:\n  bbjax {name} {example}"
        sub = commands.add_parser(name, help=summary, description=summary + more, epilog=epilog)
        return sub.add_argument

    def reader_flags(flag: Any) -> None:
        flag("--layout", default="", help="an array's axes, such as TNHW; F is a flat frame")
        flag("--key", default="", help="the array to take from a file that has several")
        flag("--range", default="", help="the values of black and white, such as 0,255")

    flag = command(
        "train",
        "Train or resume a run, score it and write its report.",
        "--config=seq2seq:quick --workdir=runs/a",
        _OVERRIDES,
    )
    flag("--config", required=True, help=_CONFIG_HELP)
    flag("--workdir", help="the run's folder (default: runs/CONFIG[-VARIANT])")
    flag("--coordinator", metavar="HOST:PORT", help="on several hosts: where process 0 listens")
    flag("--processes", type=int, metavar="N", help="how many share the run")
    flag("--process-id", type=int, metavar="I", help="this one's number, from 0")

    flag = command(
        "eval",
        "Score a run's best checkpoint again.",
        "--workdir=runs/a --config.data.balls=4",
        "\nIt takes --config.eval.*, data.*, model.* and precision. With the last three,"
        "\nthe scores go into a file of their own.",
    )
    flag("--workdir", help="the run's folder; with --model, where the results go")
    flag("--model", help="score an exported .npz or steady instead of a run")
    flag("--full", action="store_true", help="every video and every one-step window")

    flag = command(
        "predict",
        "Continue videos.",
        "--model=steady --input=a.npy --horizon=200 --output=next.gif",
    )
    flag("--model", required=True, help=_MODEL_HELP)
    flag("--input", required=True, help="an array file, a movie, or a folder")
    flag("--output", required=True, help="a .npy, .gif or .mp4")
    flag("--horizon", type=int, default=20, help="frames to predict (default: 20)")
    flag("--context", type=int, help="last frames to read (default: eval.context)")
    flag("--seed", type=int, default=0, help="for models that sample")
    reader_flags(flag)

    flag = command(
        "score",
        "Score any predictions against the truth; prints JSON.",
        "--input=predicted.npy --truth=true.npy",
    )
    flag("--input", required=True, help="the predicted frames")
    flag("--truth", required=True, help="the true frames")
    flag(
        "--balls",
        action=argparse.BooleanOptionalAction,
        help="measure balls (default: if the truth shows them)",
    )
    reader_flags(flag)

    flag = command(
        "generate",
        "Build the bouncing-ball dataset.",
        "--config=seq2seq --output=balls.npz",
        _OVERRIDES,
    )
    flag("--config", default="seq2seq", help=_CONFIG_HELP)
    flag("--output", help="also export it to this .npz")

    flag = command("report", "Set runs side by side on one page.", "runs/a runs/b --output=report/")
    flag("runs", nargs="+", metavar="RUN", help="a run's folder")
    flag("--output", default="report", help="the page's folder (default: report)")

    flag = command(
        "study",
        "Run a group of runs, and write one report.",
        "--config=curriculum:cpu --workdir=runs/curriculum",
        "\nIt skips finished runs and resumes the others. A --config.KEY=VALUE goes to all.",
    )
    studies = "paper, sweep, curriculum or hidden_states"
    flag("--config", required=True, help=f"a .py file, or {studies}; with :smoke or :cpu if wanted")
    flag("--workdir", help="holds a folder for each run (default: runs/CONFIG[-VARIANT])")
    flag("--dry-run", action="store_true", help="only list the runs, with their estimated times")
    flag("--index", type=int, help="do only this run, counting from 0, and write no report")

    flag = command("inspect", "Add a run's hidden states to its report.", "--workdir=runs/a")
    flag("--workdir", required=True, help="the run's folder")

    flag = command(
        "export",
        "Save a run's best weights as one small file.",
        "--workdir=runs/a --output=model.npz",
    )
    flag("--workdir", required=True, help="the run's folder")
    flag("--output", required=True, help="a .npz")
    return parser


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    """Parses flags; `--config.KEY=VALUE` and `--config.KEY VALUE` go into `overrides`."""
    plain, overrides, remaining = [], {}, iter(arguments)
    for argument in remaining:
        if argument.startswith("--config."):
            key, equals, value = argument.removeprefix("--config.").partition("=")
            overrides[key] = value if equals else next(remaining, "--")
            require(equals or not overrides[key].startswith("--"), f"{argument} needs a value")
        elif argument == "--range":  # argparse would take a value such as -1,1 for a flag.
            plain.append(f"--range={next(remaining, '')}")
        else:
            plain.append(argument)
    if plain and plain[0].startswith("-") and plain[0] not in ("-h", "--help", "--version"):
        plain.insert(0, "train")
    flags = _parser().parse_args(plain, argparse.Namespace(overrides=overrides))
    takes_overrides = flags.command in ("train", "eval", "generate", "study")
    require(takes_overrides or not overrides, f"{flags.command} takes no --config.* keys")
    return flags


def main(arguments: Sequence[str] | None = None) -> int:
    log = logging.getLogger("bbjax")
    log.handlers, log.propagate = [logging.StreamHandler(sys.stderr)], False
    log.setLevel(logging.INFO)
    try:
        flags = parse(sys.argv[1:] if arguments is None else arguments)
        importlib.import_module(f"bbjax.commands.{flags.command}").run(flags)
    except (UserError, OSError, MemoryError) as error:
        print("error:", *(str(error) or "out of memory").split(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        log.handlers, log.propagate = [], True
    return 0


if __name__ == "__main__":
    sys.exit(main())
