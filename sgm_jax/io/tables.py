"""`read_table`: a file's variables, apart from its identifiers, labels and text."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from sgm_jax.data.covariates import pooled_classes_note
from sgm_jax.io.cells import Cells, as_cells
from sgm_jax.io.formats import read_rows
from sgm_jax.io.layout import (
    IDENTIFIERS,
    align,
    are_keys,
    data_rows,
    header_row,
    quote,
    transpose,
)

CHANCE_ROWS = 10  # In fewer rows than this, real data can count up or add up by chance.


class Table(NamedTuple):
    """Samples by variables (float64, NaN where missing), their labels, and what was set aside."""

    values: pd.DataFrame
    labels: pd.Series | None
    notes: list[str]


def read_table(
    path: Path,
    *,
    ids: Sequence[str] = (),
    label: str | None = None,
    covariates: Sequence[str] = (),
    variables_in_rows: bool = False,
    sheet: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    encoding: str = "utf-8-sig",
) -> Table:
    """Read a CSV, TSV, Excel, Parquet or `.npy` file, compressed or not, as it was saved.

    Args:
        path: The file.
        ids: The names of columns to set aside.
        label: The name of the column of classes, which is returned as text.
        covariates: The names of columns that stay among the values even if they hold text.
        variables_in_rows: Each row of the file is a variable.
        sheet: The sheet of a workbook.
        delimiter, decimal, header: Worked out from the file unless given.
        encoding: That of a text file.

    Returns:
        The samples by variables, their labels, and notes on what was set aside.

    Raises:
        ValueError: If the file has no reading, or has two. It names the place and the fix.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Path(folder, "t.csv").write_text("a;b\\n1,5;2\\n3;4,25\\n")
    ...     read_table(Path(folder, "t.csv")).values.to_numpy().tolist()
    [[1.5, 2.0], [3.0, 4.25]]
    """
    delimiter = "\t" if delimiter in ("tab", r"\t") else delimiter
    if delimiter is not None and len(delimiter) != 1:
        raise ValueError(f"--delimiter is one character or 'tab', not {delimiter!r}")
    if decimal not in (None, ".", ","):
        raise ValueError(f"--decimal is '.' or ',', not {decimal!r}")
    try:
        cells = as_cells(read_rows(Path(path), sheet, delimiter, encoding))
        if not cells.numeral.any():
            raise ValueError("holds no numbers" if cells.text.size else "is empty")
        notes: list[str] = []
        head = header_row(cells, header) if cells.header is None else 0 if cells.header else None
        if head is None and header is None and cells.header is None:
            notes.append("Found no header, so the columns are named V1, V2, ...")
        rows = data_rows(
            cells, head, [*ids, *covariates, label] if variables_in_rows else [], notes
        )
        names, at = align(cells, head, rows)
        if variables_in_rows:
            names, at, ids = transpose(cells, names, at, ids, notes)
        return _table(cells, names, at, ids, label, covariates, decimal, notes)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _table(
    cells: Cells,
    names: list[str],
    at: np.ndarray,
    ids: Sequence[str],
    label: str | None,
    covariates: Sequence[str],
    decimal: str | None,
    notes: list[str],
) -> Table:
    shown = [name or f"V{j + 1}" for j, name in enumerate(names)]
    for name in (*ids, *covariates, label):
        if name is not None and shown.count(name) != 1:
            raise ValueError(
                f"--id, --label and --covariate need one column named {name!r}, and there are "
                f"{shown.count(name)} among {quote(shown)}"
            )
    numeral, word = cells.numeral.take(at), cells.word.take(at)
    numerals, words = numeral.sum(axis=0), word.sum(axis=0)
    kept, text = [], []
    for j, name in enumerate(shown):
        if name in ids or name in covariates or name == label:
            continue
        if not numerals[j]:
            notes.append(f"Set aside column {name!r}: {'text' if words[j] else 'no values'}.")
            text.append(j)
        elif name.lower() in IDENTIFIERS or (j == 0 and _names_rows(cells, names[0], at[:, 0])):
            notes.append(f"Set aside column {name!r}: it identifies the rows.")
        elif not names[j]:
            raise ValueError(
                f"{cells.place(at[numeral[:, j], j][0])} is in a column with no name; "
                f"name the column, or set it aside with --id {name}"
            )
        else:
            kept.append(j)
    if not kept or not len(at):
        raise ValueError("has no column of numbers; check --delimiter, --id and --label")
    variables = pd.Index([shown[j] for j in kept])
    if variables.has_duplicates:
        raise ValueError(f"two variables are named {variables[variables.duplicated()][0]!r}")

    values = cells.numbers(at[:, kept], decimal)
    if len(at) > CHANCE_ROWS and cells.header is None and _ends_in_sums(values):
        notes.append(f"Set aside the sums that begin at {cells.place(at[-1, kept[0]])}.")
        values, at = values[:-1], at[:-1]
    for j in text:
        notes += pooled_classes_note(values, cells.text.take(at[:, j]), shown[j])
    frame = pd.DataFrame(values, columns=variables)
    for name in covariates:
        j = shown.index(name)
        own = (
            _classes(cells, at[:, j], name)
            if words[j]
            else cells.numbers(at[:, [j]], decimal)[:, 0]
        )
        frame[name] = own
    labels = None if label is None else _classes(cells, at[:, shown.index(label)], label)
    return Table(frame, labels, notes)


def _classes(cells: Cells, at: np.ndarray, name: str) -> pd.Series:
    labels = pd.Series(cells.text.take(at), name=name)
    return labels.mask(labels.isin(["", "NA", "N/A", "#N/A", "NaN", "nan"]))


def _names_rows(cells: Cells, name: str, at: np.ndarray) -> bool:
    """Whether a first column holds row names or row numbers."""
    text = cells.text.take(at)
    if not name:
        return are_keys(text) or cells.word.take(at).sum() > cells.numeral.take(at).sum()
    return len(text) >= CHANCE_ROWS and any(
        all(cell == str(i) for i, cell in enumerate(text, first)) for first in (0, 1)
    )


def _ends_in_sums(values: np.ndarray) -> bool:
    sums = np.nansum(values[:-1], axis=0)
    return bool(sums.any()) and np.allclose(values[-1], sums, atol=0)
