"""Parses a command line with absl's argparse, so that absl's and JAX's own flags work too."""

import argparse
import difflib
import re
import textwrap
from collections.abc import Sequence
from typing import Any, NoReturn

from absl import flags, logging
from absl.flags import argparse_flags

from bbjax import __version__
from bbjax.cli.flags import COMMANDS
from bbjax.errors import UserError, require

_KINDS: dict[type, dict[str, Any]] = {
    bool: {"action": argparse.BooleanOptionalAction},
    list: {"type": lambda text: text.split(",") if text else [], "metavar": "A,B"},
    int: {"type": int, "metavar": "N"},
    float: {"type": float, "metavar": "X"},
    str: {},
}


class _Parser(argparse_flags.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message} (see {self.prog} --help)")


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    """The `command`, its flags by name, and its `--config.KEY` flags as `overrides`."""
    require(arguments, "give a command (see bbjax --help)")
    try:
        plain, overrides = _without_overrides(flags.FLAGS.read_flags_from_files(list(arguments)))
        if for_jax := any(re.match(r"--(helpfull|(no)?jax_)", word) for word in plain):
            import jax  # It takes a second, so only if its flags are wanted.

            if not jax.config.use_absl:
                jax.config.config_with_absl()
        name = _pop_command(plain)
        parser, names = _parser(name), [flag.name for flag in COMMANDS[name].flags]
        found, unknown = parser.parse_known_intermixed_args([_respelt(w, name) for w in plain])
    except flags.Error as error:
        raise UserError(str(error)) from None
    if unknown:
        close = difflib.get_close_matches(unknown[0].lstrip("-").partition("=")[0], names, n=1)
        hint = f"; did you mean --{close[0].replace('_', '-')}?" if close else ""
        parser.error(f"unrecognized arguments: {' '.join(unknown)}{hint}")
    require(COMMANDS[name].overrides or not overrides, f"{name} takes no --config.* keys")
    if for_jax:
        jax.config.complete_absl_config(flags)
    verbosity = flags.FLAGS["verbosity"]
    level = verbosity.value if verbosity.present else logging.INFO
    verbosity.present = 0  # It outlives this call.
    return argparse.Namespace(command=name, overrides=overrides, verbosity=level, **vars(found))


def _pop_command(words: list[str]) -> str:
    """A command may follow flags that are whole, as `--verbosity=1` is. With none, it trains."""
    first = next((word for word in words if not re.match(r"-.*=", word)), "")
    if first in COMMANDS:
        words.remove(first)
        return first
    if not words:
        return "train"
    if words[0] in ("-h", "--help", "--helpshort", "--version"):
        rows = "".join(f"\n  {name:<10}{command.summary}" for name, command in COMMANDS.items())
        about = f"Long-horizon video prediction. With no command, it trains.\n{rows}"
        parser = _new_parser("bbjax", "[COMMAND]", about, "train --config=steady:quick")
        parser.add_argument("--version", action="version", version=f"bbjax {__version__}")
        parser.parse_args(words[:1])
    require(words[0].startswith("-"), f"no command {words[0]!r}; use {', '.join(COMMANDS)}")
    return "train"


def _new_parser(program: str, usage: str, about: str, example: str) -> _Parser:
    return _Parser(
        prog=program,
        usage=" ".join(f"{program} {usage} [FLAGS]".split()),
        description=about,
        epilog=f"--flagfile=FILE reads flags from a file.\n\nexample:\n  bbjax {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )


def _parser(name: str) -> _Parser:
    command = COMMANDS[name]
    usage = "RUN..." if name == "report" else " ".join(f"--{f}=..." for f in command.required)
    about = textwrap.fill(f"{command.summary} {command.overrides}", 80)
    parser = _new_parser(f"bbjax {name}", usage, about, f"{name} {command.example}")
    if name == "report":
        parser.add_argument("runs", nargs="+", metavar="RUN", help="a run's folder")
    for flag in command.flags:
        parser.add_argument(
            f"--{flag.name.replace('_', '-')}",
            help=flag.help.replace("%", "%%"),
            default=flag.default,
            required=flag.name in command.required,
            **_KINDS[flag.kind],
        )
    return parser


def _without_overrides(left: list[str]) -> tuple[list[str], dict[str, Any]]:
    """Only the config knows these flags' types, and a study has many configs."""
    plain: list[str] = []
    overrides: dict[str, Any] = {}
    while left:
        word = left.pop(0)
        if match := re.fullmatch(r"--(no-?)?config\.([^=]*)(?:=(.*))?", word, re.DOTALL):
            negated, key, value = match.groups()
            require(not negated or value is None, f"{word} cannot have both no and a value")
            if value is None:
                spaced = not negated and left and not left[0].startswith("--")
                value = left.pop(0) if spaced else not negated
            overrides[key] = value
        elif left and re.fullmatch(r"--[\w-]+", word) and re.match(r"-[\d.]", left[0]):
            plain.append(f"{word}={left.pop(0)}")  # argparse takes the -1,1 of a range for a flag.
        else:
            plain.append(word)
    return plain, overrides


def _respelt(word: str, command: str) -> str:
    """absl's `--dry_run`, `--noreport` and `--report=false`, as argparse spells them."""
    spelt, equals, value = word.partition("=")
    name = spelt.removeprefix("--").replace("-", "_") if spelt.startswith("--") else ""
    kinds = {flag.name: flag.kind for flag in COMMANDS[command].flags}
    is_switch = kinds.get(name) is bool or (name in flags.FLAGS and flags.FLAGS[name].boolean)
    if is_switch and value.lower() in ("true", "t", "1", "false", "f", "0"):
        return _respelt(f"--{'no' * (value[0] in 'fF0')}{name}", command)
    if name.startswith("no") and kinds.get(name[2:]) is bool:
        return f"--no-{name[2:].replace('_', '-')}{equals}{value}"
    return f"--{name.replace('_', '-')}{equals}{value}" if name in kinds else word
