"""Help that fits one screen."""

import textwrap

from bbjax.cli.flags import COMMANDS

_WIDTH = 80
_SHARED = "--helpfull adds the flags of absl and JAX; --flagfile=FILE reads flags."


def overview() -> str:
    rows = [f"  {name:<10}{command.summary}" for name, command in COMMANDS.items()]
    about = "Long-horizon video prediction. With no command, it trains."
    usage = "usage: bbjax [COMMAND] [FLAGS] | --version"
    return _page([usage, about, "\n".join(rows)], "train --config=steady:quick")


def of_command(name: str) -> str:
    command = COMMANDS[name]
    needed = (f"--{flag}=..." for flag in command.required)
    usage = " ".join(filter(None, [f"usage: bbjax {name}", *needed, command.arguments, "[FLAGS]"]))
    rows = [f"  --{flag.name.replace('_', '-'):<14}{flag.help}" for flag in command.flags]
    about = textwrap.fill(f"{command.summary} {command.overrides}", _WIDTH)
    return _page([usage, about, "\n".join(rows)], f"{name} {command.example}")


def _page(paragraphs: list[str], example: str) -> str:
    return "\n\n".join([*paragraphs, _SHARED, f"example:\n  bbjax {example}"])
