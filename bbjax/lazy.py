"""Names that a package offers, but imports only on first use."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any


def lazy_names(package: str, **homes: Sequence[str]) -> Callable[[str], Any]:
    """A `__getattr__` for `package`, given the names that each of its modules holds."""

    def find(name: str) -> Any:
        for module, names in homes.items():
            if name in names:
                return getattr(importlib.import_module(f"{package}.{module}"), name)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find
