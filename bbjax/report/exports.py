"""Tables and figures as the files that go into a paper."""

import base64
import csv
import io
import re
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from PIL import Image

from bbjax.files import replacing
from bbjax.report.cells import Number, Table

DPI = 130

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # After a line break, these two would be read as its options.
    "*": "{*}",
    "±": r"$\pm$",
    "²": r"$^2$",
    "\n": " ",
}

_BOLD = r"{\fontseries{b}\selectfont %s}"  # The usual bold is wider, and would break the alignment.


def as_csv(table: Table) -> str:
    """Numbers at full precision, with each `±` in a column of its own."""

    def plain(cell: str) -> object:
        if isinstance(cell, Number):
            return cell.value
        # A spreadsheet would run a name that starts like a formula.
        return "" if cell == "-" else re.sub(r"^(?=[-=+@\t\r])", "'", cell)

    columns: list[list[object]] = []
    for head, *cells in zip(table.header, *table.rows, strict=True):
        columns.append([plain(head or "name"), *map(plain, cells)])
        errors = [getattr(cell, "error", None) for cell in cells]
        if any(error is not None for error in errors):
            columns.append([plain(f"{head} ±"), *errors])
    text = io.StringIO()
    csv.writer(text).writerows(zip(*columns, strict=True))
    return text.getvalue()


def as_latex(table: Table) -> str:
    """A `tabular` for booktabs. A column of numbers is two, which meet at the decimal point."""
    numeric = [
        any(isinstance(cell, Number) for cell in column)
        for column in zip(table.header, *table.rows, strict=True)
    ]

    def line(cells: list[str]) -> str:
        return " & ".join(map(_latex_cell, cells, numeric)) + r" \\"

    columns = "".join("r@{}l" if is_numeric else "l" for is_numeric in numeric)
    body = [r"\toprule", line(table.header), r"\midrule", *map(line, table.rows), r"\bottomrule"]
    note = " ".join(f"% {table.title}. {table.note}".split())
    head = [note, r"% Needs \usepackage{booktabs}.", rf"\begin{{tabular}}{{{columns}}}"]
    return "\n".join([*head, *body, r"\end{tabular}", ""])


def _latex_cell(cell: str, in_numbers: bool) -> str:
    def escaped(text: str) -> str:
        return text.translate(str.maketrans(_LATEX))

    if not isinstance(cell, Number):
        return rf"\multicolumn{{2}}{{c}}{{{escaped(cell)}}}" if in_numbers else escaped(cell)
    whole = re.split(r"[. e]", cell)[0]
    parts = whole.replace("-", "$-$"), escaped(cell[len(whole) :]).replace(" ", "~")
    return " & ".join(_BOLD % part if cell.best else part for part in parts)


def save_table(folder: Path, name: str, table: Table) -> None:
    save(folder / f"{name}.csv", as_csv(table).encode("utf-8-sig"))
    save(folder / f"{name}.tex", as_latex(table).encode())


def save_figure(folder: Path, name: str, figure: Figure, by_panel: bool) -> list[str]:
    """Writes a PNG and a PDF. Returns data addresses: of the PNG, or of its panels and its legend.

    A page can wrap those to its width.
    """
    # Publishers refuse Matplotlib's Type 3 fonts.
    with replacing(folder / f"{name}.pdf") as pdf, matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(pdf, format="pdf")
    figure.set_layout_engine("none")  # It is laid out now, which is most of the work.
    figure.set_dpi(DPI)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=DPI)
    save(folder / f"{name}.png", buffer.getvalue())
    if not by_panel:
        return [data_address("png", buffer.getvalue())]
    with Image.open(buffer) as whole:
        boxes = (part.get_tightbbox() for part in (*figure.axes, *figure.legends))
        return [_cropped(whole, box.padded(3)) for box in boxes if box]


def _cropped(image: Image.Image, box: Any) -> str:
    buffer, top = io.BytesIO(), image.height
    image.crop((box.x0, top - box.y1, box.x1, top - box.y0)).save(buffer, "PNG")
    return data_address("png", buffer.getvalue())


def save(path: Path, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def data_address(kind: str, image: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"
