"""Sets a config's dotted keys through `config_flags`, with one clear line for a mistake."""

import difflib
import functools
import math
import operator
from typing import Any

from absl import flags
from ml_collections import ConfigDict, config_flags
from ml_collections.config_flags.config_flags import UnsupportedOperationError

from bbjax.errors import UserError, require


def override(config: ConfigDict, key: str, value: Any) -> None:
    """Sets one key from text, or from a value, which must suit the type that is there."""
    known = _flat(config)
    if key not in known:
        close = difflib.get_close_matches(key, known, n=1)
        hint = f"; did you mean {close[0]}?" if close else ""
        raise UserError(f"no config key {key!r}{hint}")
    current = known[key]
    is_switch = isinstance(current, bool) or current is None
    require(is_switch or not isinstance(value, bool), f"{key} needs a value, like {current!r}")
    text = "()" if isinstance(current, tuple) and value == "" else str(value)
    try:
        _parse(config, key, text)
        require(_suits(_flat(config)[key], current), "wrong type")
    except UnsupportedOperationError:  # A key with no type, such as None.
        config.update_from_flattened_dict({key: value})
    except (flags.Error, ValueError, TypeError):
        raise UserError(f"{key} takes a value like {current!r:.80}, not {value!r}") from None


def _parse(config: ConfigDict, key: str, text: str) -> None:
    """`config_flags` prints all that it is given, slowly, so it gets a view of the one key."""
    *sections, name = key.split(".")
    section = functools.reduce(operator.getitem, sections, config)
    view = section if section[name] is None else ConfigDict({name: section.get_ref(name)})
    values, arguments = flags.FlagValues(), ["bbjax", f"--config.{name}={text}"]
    config_flags.DEFINE_config_dict("config", view, flag_values=values, sys_argv=arguments)
    values(arguments)


def _flat(config: ConfigDict) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in config.items():
        if isinstance(value, ConfigDict):
            flat |= {f"{name}.{key}": leaf for key, leaf in _flat(value).items()}
        else:
            flat[name] = value
    return flat


def _suits(new: Any, old: Any) -> bool:
    """`config_flags` takes any float, and does not look inside a tuple."""
    if not isinstance(new, tuple):
        return not isinstance(new, float) or math.isfinite(new)
    kind = type(old[0]) if old else (dict, float)
    return all(isinstance(item, (kind, int)) for item in new)
