"""A file as a grid of cells."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sgm_jax.io.formats import Contents
from sgm_jax.io.numerals import MISSING, is_numeral, matches, parse


class Cells(NamedTuple):
    """The non-empty rows of a file, padded to one width."""

    text: np.ndarray  # (rows, columns), trimmed
    numeral: np.ndarray  # (rows, columns), whether the cell is meant as a number
    word: np.ndarray  # (rows, columns), whether it is neither a numeral nor a missing value
    lines: np.ndarray  # (rows,), counted from 1
    lengths: np.ndarray  # (rows,), the number of cells before padding
    delimiter: str | None
    header: bool | None  # None where the format does not say

    def place(self, at: int) -> str:
        """Name the cell at a flat index, for a message."""
        row, column = divmod(at, self.text.shape[1])
        return f"line {self.lines[row]}, column {column + 1}: {self.text[row, column]!r}"

    def numbers(self, at: np.ndarray, decimal: str | None) -> np.ndarray:
        """The values of the cells at the flat indices `at`, with NaN for the missing ones."""
        present = (self.numeral | self.word).take(at)
        given, values = at[present], np.full(at.shape, np.nan)
        text = pa.array(self.text.take(given), pa.string())
        values[present] = parse(text, decimal, self.delimiter, lambda i: self.place(given[i]))
        return values


def as_cells(contents: Contents) -> Cells:
    rows, delimiter, header = contents
    lengths = np.array([len(row) for row in rows], dtype=int)
    shape = len(rows), lengths.max(initial=0)
    padded = [cell for row in rows for cell in row + [""] * (shape[1] - len(row))]
    trimmed = pc.utf8_trim_whitespace(pa.array(padded, pa.string()))
    grid = trimmed.to_numpy(zero_copy_only=False).reshape(shape)
    numeral = is_numeral(trimmed).reshape(shape)
    word = ~numeral
    word[word] = ~matches(grid[word], MISSING)
    kept = np.flatnonzero((grid != "").any(axis=1))
    return Cells(grid[kept], numeral[kept], word[kept], kept + 1, lengths[kept], delimiter, header)
