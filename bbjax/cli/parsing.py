"""Parses a command line with absl."""

import re
import types
from collections.abc import Sequence
from typing import Any, NoReturn

from absl import flags
from absl import logging as absl_logging

from bbjax import __version__
from bbjax.cli import help
from bbjax.cli.flags import COMMANDS
from bbjax.errors import UserError, require

_HELP = {"-h", "-?", "--help", "--helpshort", "--helpfull"}
_LOGGING = ("verbosity", "logtostderr", "alsologtostderr", "stderrthreshold")


def parse(arguments: Sequence[str]) -> types.SimpleNamespace:
    """The `command`, its flags by name, and its `--config.KEY` flags as `overrides`."""
    name = "train"
    try:
        name, rest = _command(flags.FlagValues().read_flags_from_files(list(arguments)))
        command, values = COMMANDS[name], _flags_of(name, rest)
        if _HELP.intersection(rest):
            shared = f"{values.get_help()}\n\n" if "--helpfull" in rest else ""
            _show(shared + help.of_command(name))
        plain, overrides = _without_overrides(rest)
        _, *positional = values(["bbjax", *(_respelt(argument, values) for argument in plain)])
    except flags.Error as error:
        raise UserError(f"{error} (see bbjax {name} --help)") from None
    found = {flag.name: values[flag.name].value for flag in command.flags}
    missing = [f"--{flag}" for flag in command.required if found[flag] is None]
    missing += [command.arguments] if command.arguments and not positional else []
    stray, see = [] if command.arguments else positional, f"(see bbjax {name} --help)"
    require(not stray, f"unrecognized arguments: {' '.join(stray)} {see}")
    require(not missing, f"the following arguments are required: {', '.join(missing)} {see}")
    require(command.overrides or not overrides, f"{name} takes no --config.* keys")
    given = values["verbosity"].present
    verbosity = absl_logging.get_verbosity() if given else absl_logging.INFO
    values["verbosity"].present = 0  # It outlives this call.
    if any(flag.startswith("jax_") for flag in values):
        import jax

        jax.config.complete_absl_config(flags)
    return types.SimpleNamespace(
        command=name, overrides=overrides, runs=positional, verbosity=verbosity, **found
    )


def _command(arguments: list[str]) -> tuple[str, list[str]]:
    """A command may follow flags that are whole, as `--verbosity=1` is. With none, it trains."""
    for index, argument in enumerate(arguments):
        if argument in COMMANDS:
            return argument, arguments[:index] + arguments[index + 1 :]
        if "=" not in argument:
            break
    require(arguments, "give a command (see bbjax --help)")
    first = arguments[0]
    if first == "--version":
        _show(f"bbjax {__version__}")
    if first in _HELP - {"--helpfull"}:
        _show(help.overview())
    require(first.startswith("-"), f"no command {first!r}; use {', '.join(COMMANDS)}")
    return "train", arguments


def _flags_of(name: str, arguments: list[str]) -> flags.FlagValues:
    values, shared = flags.FlagValues(), list(_LOGGING)
    for flag in COMMANDS[name].flags:
        flag.define(flag.name, flag.default, flag.help, flag_values=values, module_name=name)
    if any(re.match(r"--?(helpfull|(no)?jax_)", argument) for argument in arguments):
        import jax  # It takes a second, so only if its flags are wanted.

        if not jax.config.use_absl:
            jax.config.config_with_absl()
        shared += [flag for flag in flags.FLAGS if flag.startswith("jax_")]
    for flag_name in shared:
        values[flag_name] = flags.FLAGS[flag_name]
        module = "jax" if flag_name.startswith("jax_") else "absl.logging"
        values.register_flag_by_module(module, flags.FLAGS[flag_name])
    return values


def _without_overrides(arguments: list[str]) -> tuple[list[str], dict[str, Any]]:
    """Only the config knows these flags' types, and a study has many configs."""
    plain, left = [], list(arguments)
    overrides: dict[str, Any] = {}
    while left:
        argument = left.pop(0)
        match = re.fullmatch(r"--(no-?)?config\.([^=]*)(?:=(.*))?", argument, re.DOTALL)
        if not match:
            plain.append(argument)
            continue
        negated, key, value = match.groups()
        require(not negated or value is None, f"{argument} cannot have both no and a value")
        if value is None:
            spaced = not negated and left and not left[0].startswith("--")
            value = left.pop(0) if spaced else not negated
        overrides[key] = value
    return plain, overrides


def _respelt(argument: str, values: flags.FlagValues) -> str:
    """`--dry-run` and `--no-report`, as absl spells them."""
    match = re.fullmatch(r"--(no-)?([\w-]+)(=.*)?", argument, re.DOTALL)
    if not match or (name := match[2].replace("-", "_")) not in values:
        return argument
    return f"--{'no' * bool(match[1])}{name}{match[3] or ''}"


def _show(text: str) -> NoReturn:
    print(text)
    raise SystemExit(0)
