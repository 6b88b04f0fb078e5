"""Find the table among a file's titles, headers, totals and footnotes.

Cells are passed around as flat indices into the file's grid, so that a message can name the
place of any cell after rows have been set aside or the table has been transposed.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from sgm_jax.io.cells import Cells
from sgm_jax.io.numerals import matches

IDENTIFIERS = {"id", "date", "datetime", "timestamp", "unnamed: 0"}
SUMMARY = r"(?i)((grand )?totals?|sum|mean|average|median|sd|std)[:.]?"


def header_row(cells: Cells, header: bool | None) -> int | None:
    """The row with the most distinct names above the first row that is mostly numbers."""
    if header is False:
        return None
    lower = slice(len(cells.text) // 2, None)  # Clear of the title and the header.
    numeric = cells.numeral[lower].sum(axis=0) > cells.word[lower].sum(axis=0)
    numeric = numeric if numeric.any() else cells.numeral.any(axis=0)
    text = cells.text[:, numeric]
    coded = matches(text.ravel(), r"0\d+").reshape(text.shape)
    named = cells.word[:, numeric] | (coded & ~coded[lower].any(axis=0))
    counts = (cells.numeral[:, numeric] & ~named).sum(axis=1)
    start = int(np.argmax(2 * counts > counts.max()))

    filled = (cells.text[:start] != "").sum(axis=1)
    above = np.flatnonzero(named[:start].any(axis=1) & (2 * filled > numeric.sum()))
    after_gap = np.diff(cells.lines, prepend=0) > 1
    row = max(above, key=lambda r: (len(set(text[r]) - {""}), after_gap[r]), default=start)
    if header or (row < start and not matches(text[row], r"[-+]?\d*[.,]\d+").any()):
        return int(row)
    if list(cells.text[row]) == ["", *map(str, range(cells.text.shape[1] - 1))]:
        return int(row)  # As pandas saves a frame that has no column names.
    if named[row].any() or _numbered(text[row], text[row + 1 :]):
        raise ValueError(
            f"line {cells.lines[row]} ({quote(cells.text[row])}) could be names or data; "
            "pass --header or --no-header"
        )
    return None


def _numbered(row: np.ndarray, below: np.ndarray) -> bool:
    """Whether a row of numbers looks like names: years, wavelengths, column numbers."""
    steps = np.diff(pd.to_numeric(row[row != ""], errors="coerce").astype(float))
    evenly_spaced = len(steps) > 1 and steps[0] > 0 and np.allclose(steps, steps[0])
    fractions = matches(below.ravel(), r".*[.,].*").reshape(below.shape)
    return evenly_spaced or (are_keys(row) and 2 * fractions.sum() > fractions.size)


def are_keys(text: np.ndarray) -> bool:
    return len(set(text)) == len(text) and bool(matches(text, r"\d+").all())


def data_rows(
    cells: Cells, head: int | None, wanted: Sequence[str | None], notes: list[str]
) -> np.ndarray:
    """The rows between the title, header and units above and the totals and footnotes below."""
    rows = np.arange(0 if head is None else head + 1, len(cells.text))
    if cells.header is None:
        spelled_missing = ~cells.word.any(axis=1) & (cells.text != "").all(axis=1)
        is_wanted = np.array([first in wanted for first in cells.text[:, 0]])
        inner = rows[(cells.numeral.any(axis=1) | spelled_missing | is_wanted)[rows]]
        rows = np.arange(inner[0], inner[-1] + 1) if inner.size else inner
        while rows.size and _is_summary(cells, rows):
            rows = rows[:-1]
    if not rows.size:
        raise ValueError("has no rows of numbers under its header")
    for row in (*range(rows[0]), *range(rows[-1] + 1, len(cells.text))):
        if row != head:
            notes.append(f"Set aside line {cells.lines[row]} ({quote(cells.text[row])}).")
    return rows


def _is_summary(cells: Cells, rows: np.ndarray) -> bool:
    """Whether the last row says that it is a total or a mean, in a word that is not a class."""
    columns = np.flatnonzero(matches(cells.text[rows[-1]], SUMMARY))
    return any((cells.text[rows, j] == cells.text[rows[-1], j]).sum() == 1 for j in columns)


def align(cells: Cells, head: int | None, rows: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Each column's name and cells, once every line is known to have the same columns."""
    lengths, filled = cells.lengths[rows], cells.text[rows] != ""
    usual = Counter(lengths.tolist()).most_common(1)[0][0]
    width = cells.text.shape[1]
    names = [f"V{j + 1}" if filled[:, j].any() else "" for j in range(usual * (head is None))]
    if head is not None:
        names = list(cells.text[head, : cells.lengths[head]])
        if len(names) == usual - 1 and filled[:, usual - 1].any():
            names = ["", *names]  # R's write.table gives the row names no header cell.
    needed = max((j + 1 for j, name in enumerate(names) if name), default=0)
    ragged = (lengths < needed) | filled[:, max(needed, usual) :].any(axis=1)
    if ragged.any():
        row = rows[ragged][0]
        raise ValueError(
            f"line {cells.lines[row]} has {cells.lengths[row]} cells where {needed} are expected; "
            f"correct it, or pass --delimiter if {cells.delimiter!r} is not the delimiter"
        )
    names += [""] * (width - len(names))
    used = [j for j, has_cells in enumerate(filled.any(axis=0)) if has_cells or names[j]]
    return [names[j] for j in used], rows[:, None] * width + np.array(used)


def transpose(
    cells: Cells, names: list[str], at: np.ndarray, ids: Sequence[str], notes: list[str]
) -> tuple[list[str], np.ndarray, list[str]]:
    """Turn rows into columns, named by the first id or text column; return the ids left over."""
    numerals = cells.numeral.take(at).sum(axis=0)
    texts = (cells.word.take(at).any(axis=0) & (numerals == 0)).tolist()
    texts[0] |= cells.word.take(at[:, 0]).sum() > numerals[0]
    keys = [j for j, name in enumerate(names) if name in ids] + np.flatnonzero(texts).tolist()
    if names[0] == "" or names[0].lower() in IDENTIFIERS:
        keys.append(0)
    if not keys and _numbered(cells.text.take(at[:, 0]), cells.text.take(at[:, 1:])):
        raise ValueError(f"column {names[0]!r} seems to name the variables; pass it as --id")
    notes += [f"Set aside column {names[j]!r}." for j in sorted(set(keys) - set(keys[:1]))]
    variables = cells.text.take(at[:, keys[0]]) if keys else [f"V{i + 1}" for i in range(len(at))]
    return list(variables), np.delete(at, keys, axis=1).T, [i for i in ids if i not in names]


def quote(cells: Sequence[str] | np.ndarray, most: int = 5) -> str:
    filled = [repr(cell) for cell in cells if cell]
    return ", ".join(filled[:most] + ["..."] * (len(filled) > most))
