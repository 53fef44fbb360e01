"""How a report shows the scores of fields."""

from bbjax.datasets.presentation import Presentation, Results, Rows
from bbjax.report.cells import Table, mark_best, with_error

_HEADLINE_COLUMNS = 2


def of_fields(results: Results) -> Presentation | None:
    """None unless the results were measured on a field."""
    fields = results["protocol"].get("fields")
    if not fields:
        return None
    side, by_channel = (
        results["protocol"]["neighbourhood"],
        {f["name"]: _columns(f, len(fields) > 1) for f in fields},
    )
    every = {key: column for columns in by_channel.values() for key, column in columns.items()}
    leading = [key for kind in (" rmse", " csi ", " mae") for key in every if kind in key]
    note = (
        "Sums are pooled over all observed pixels before dividing. "
        f"The FSS is in squares of {side} x {side} pixels."
    )
    return Presentation(
        mse_unit="per pixel, scaled to [0, 1]",
        shows_mse=False,
        note="Errors are in the data's own units, over the observed pixels.",
        headline={key: every[key] for key in leading[:_HEADLINE_COLUMNS]},
        curves={key: title for key, (title, _) in every.items()},
        tables=lambda rows: {
            f"channel_{number}": _table(f"The rollout of {name}", rows, columns, note)
            for number, (name, columns) in enumerate(by_channel.items(), 1)
        },
    )


def _columns(field: Results, named: bool) -> dict[str, tuple[str, int]]:
    name, unit = field["name"], field["unit"] and f" ({field['unit']})"
    errors = {"rmse": ("RMSE", -1), "mae": ("MAE", -1), "bias": ("bias", 0)}
    columns = {key: (title + unit, way) for key, (title, way) in errors.items()}
    for level in field["thresholds"]:
        columns |= {f"{k} {level:g}": (f"{k.upper()} at {level:g}", 1) for k in ("csi", "fss")}
    return {
        f"{name} {key}": (f"{name} " * named + title, way) for key, (title, way) in columns.items()
    }


def _table(title: str, rows: Rows, columns: dict[str, tuple[str, int]], note: str) -> Table:
    cells = [[label, *(with_error(r["rollout"].get(key)) for key in columns)] for label, r in rows]
    mark_best(cells, [way for _, way in columns.values()])
    return Table(title, ["", *(head for head, _ in columns.values())], cells, note)
