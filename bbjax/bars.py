"""Progress bars, which show on a terminal and in a notebook, but not in a log file."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def bar(items: Iterable[Any] | None = None, hidden: bool = False, **options: Any) -> tqdm:
    """A text bar: a widget would need a package that a notebook may lack."""
    in_notebook = "ipykernel" in sys.modules
    return tqdm(items, disable=hidden or (False if in_notebook else None), **options)
