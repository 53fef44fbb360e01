"""Tables and figures as the files that go into a paper."""

import base64
import csv
import io
import re
from pathlib import Path

from matplotlib.figure import Figure

from bbjax.files import replacing
from bbjax.report.tables import Table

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
_NUMBER = r"-?\d[\d,]*\.?\d*(e[-+]\d+)?"


def as_csv(table: Table) -> str:
    """Plain numbers, with each `±` in a column of its own."""

    def plain(cell: str) -> str:
        if re.fullmatch(_NUMBER, cell):
            return cell.replace(",", "")
        # A spreadsheet would run a name that starts like a formula.
        return "" if cell == "-" else re.sub(r"^(?=[-=+@\t\r])", "'", cell)

    columns: list[list[str]] = []
    for index, (head, *cells) in enumerate(zip(table.header, *table.rows, strict=True)):
        if index and any(re.fullmatch(f"{_NUMBER} ± .*", cell) for cell in cells):
            means, _, errors = zip(*(cell.partition(" ± ") for cell in cells), strict=True)
            columns += [[head, *means], [f"{head} ±", *errors]]
        else:
            columns.append([head or "name", *cells])
    text = io.StringIO()
    csv.writer(text).writerows(zip(*(map(plain, column) for column in columns), strict=True))
    return text.getvalue()


def as_latex(table: Table) -> str:
    """A `tabular` that needs no package."""

    def line(cells: list[str]) -> str:
        return " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in cells) + r" \\"

    columns = "l" + "r" * (len(table.header) - 1)
    body = [r"\hline", line(table.header), r"\hline", *map(line, table.rows), r"\hline"]
    note = " ".join(f"% {table.title}. {table.note}".split())
    return "\n".join([note, rf"\begin{{tabular}}{{{columns}}}", *body, r"\end{tabular}", ""])


def save_table(folder: Path, name: str, table: Table) -> None:
    save(folder / f"{name}.csv", as_csv(table).encode("utf-8-sig"))
    save(folder / f"{name}.tex", as_latex(table).encode())


def save_figure(folder: Path, name: str, figure: Figure) -> str:
    """Writes a PNG and a PDF, and returns the PNG as a data address."""
    with replacing(folder / f"{name}.pdf") as temporary:
        figure.savefig(temporary, format="pdf")
    figure.set_layout_engine("none")  # It is laid out now, which is most of the work.
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=DPI)
    save(folder / f"{name}.png", buffer.getvalue())
    return data_address("png", buffer.getvalue())


def save(path: Path, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def data_address(kind: str, image: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"
