"""A file as a grid of cells, and the number that each cell spells."""

import bz2
import csv
import gzip
import io
import lzma
import re
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

DECOMPRESS = {".gz": gzip.decompress, ".bz2": bz2.decompress, ".xz": lzma.decompress}
DELIMITERS = "\t;,| "  # The earlier wins a tie.
SAMPLE_LINES, SAMPLE_CHARACTERS = 50, 1000  # The corner of a file that shows its delimiter.
MISSING = r"(?i)|n[./]?a\.?|-?nan|<na>|null|none|missing|\\N|[.?\p{Pd}]+|#N/A|#[A-Z/0]+[!?]"
# A number in any dress, such as 1,5 or 12% or <0.1. What cannot be read is refused, not dropped.
NUMERAL = (
    r"(?i)[-+(<>$€£ ]*(inf|infinity|(\p{Nd}+([.,' ]\d{3})*([.,\x{ff0e}]\p{Nd}*)?|[.,]\d+)"
    r"(e[-+]?\d+)?)[-)%$€£ ]*"
)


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


def read_cells(path: Path, sheet: str | None, delimiter: str | None, encoding: str) -> Cells:
    header = None
    try:
        content, suffix = _unpack(path)
        if sheet is not None and suffix not in (".xlsx", ".xlsm"):
            raise ValueError("--sheet applies only to Excel workbooks")
        if suffix in (".xls", ".ods"):
            raise ValueError("save the workbook as .xlsx or CSV")
        if suffix in (".xlsx", ".xlsm"):
            rows = _excel_rows(content, sheet)
        elif suffix in (".parquet", ".pq"):
            rows, header = _parquet_rows(content), True
        elif suffix == ".npy":
            rows, header = _array_rows(content), False
        else:
            text = content.decode(encoding).removeprefix("\ufeff")
            delimiter = delimiter or _likeliest_delimiter(text)
            rows = _text_rows(text, delimiter)
    except UnicodeError as error:
        raise ValueError(
            f"is not {encoding} text; if it is text, pass --encoding, such as cp1252 or utf-16"
        ) from error
    except Exception as error:  # Each library has exceptions of its own for a damaged file.
        raise ValueError(f"cannot be read: {getattr(error, 'strerror', None) or error}") from error

    lengths = np.array([len(row) for row in rows], dtype=int)
    shape = len(rows), lengths.max(initial=0)
    padded = [cell for row in rows for cell in row + [""] * (shape[1] - len(row))]
    trimmed = pc.utf8_trim_whitespace(pa.array(padded, pa.string()))
    grid = trimmed.to_numpy(zero_copy_only=False).reshape(shape)
    numeral = matches(_plain_signs(trimmed), NUMERAL).reshape(shape)
    word = ~numeral
    word[word] = ~matches(grid[word], MISSING)
    kept = np.flatnonzero((grid != "").any(axis=1))
    return Cells(grid[kept], numeral[kept], word[kept], kept + 1, lengths[kept], delimiter, header)


def matches(text: np.ndarray | pa.Array, pattern: str) -> np.ndarray:
    """Whether each string of a flat array matches `pattern` from end to end."""
    found = pc.match_substring_regex(pa.array(text, pa.string()), f"^(?:{pattern})$")
    return found.to_numpy(zero_copy_only=False)


def read_numbers(cells: Cells, at: np.ndarray, decimal: str | None) -> np.ndarray:
    """The values of the cells at the flat indices `at`, with NaN for the missing ones."""
    present = (cells.numeral | cells.word).take(at)
    given = at[present]
    text = _plain_signs(pa.array(cells.text.take(given), pa.string()))
    if matches(text, r".*[$€£].*|.*[-)]").any():  # Accountants write $5, (5) and 5-.
        text = pc.replace_substring_regex(text, r"^([-(]?)[$€£] ?| ?[$€£]$", r"\1")
        text = pc.replace_substring_regex(text, r"^\((.+)\)$|^(.+)-$", r"-\1\2")
    fits = {".": matches(text, _number(".", ",")), ",": matches(text, _number(",", "."))}
    if decimal is None:
        points, commas = fits["."] & ~fits[","], fits[","] & ~fits["."]
        either = fits["."] & fits[","]
        # 1.234 is a decimal, except among semicolons, where points often group thousands.
        if cells.delimiter != ";":
            points |= either & pc.match_substring(text, ".").to_numpy(zero_copy_only=False)
        decimal = "," if commas.sum() > points.sum() else "."
        if not (points | commas).any() and (unsure := either & matches(text, ".*[.,].*")).any():
            raise ValueError(
                f"{cells.place(given[unsure][0])} has either a decimal mark or a thousands mark; "
                "pass --decimal . or --decimal ,"
            )
    if not fits[decimal].all():
        bad = fits[decimal].argmin()
        fix = (
            f"the decimal mark is taken to be {decimal!r}, so correct the cell or pass --decimal"
            if fits["."][bad] or fits[","][bad]
            else "correct or empty the cell, or name its column with --id or --label"
        )
        raise ValueError(f"{cells.place(given[bad])} is not a plain number; {fix}")
    for grouping in " '.,".replace(decimal, ""):
        text = pc.replace_substring(text, grouping, "")
    numbers = pc.replace_substring(text, decimal, ".").cast(pa.float64()).to_numpy()
    if np.isinf(numbers).any():
        raise ValueError(f"{cells.place(given[np.isinf(numbers)][0])} is too large for float64")
    values = np.full(at.shape, np.nan)
    values[present] = numbers
    return values


def _number(decimal: str, grouping: str) -> str:
    whole = rf"\d+|[1-9]\d?\d?([{grouping}' ]\d\d\d)+"
    return rf"[-+]?(({whole})([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?"


def _plain_signs(text: pa.Array) -> pa.Array:
    """Turn no-break spaces, full-width digits and the typographic minus into ASCII."""
    if pc.all(pc.string_is_ascii(text)).as_py():
        return text
    return pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "\N{MINUS SIGN}", "-")


def _unpack(path: Path) -> tuple[bytes, str]:
    """The decompressed content, and the suffix that gives its format."""
    suffix = path.suffix.lower()
    if suffix in DECOMPRESS:
        return DECOMPRESS[suffix](path.read_bytes()), Path(path.stem).suffix.lower()
    if suffix != ".zip":
        return path.read_bytes(), suffix
    with zipfile.ZipFile(path) as archive:
        names = [n for n in archive.namelist() if not (n.endswith("/") or "__MACOSX" in n)]
        if len(names) != 1:
            raise ValueError(f"the archive holds {len(names)} files; unpack the one with the table")
        return archive.read(names[0]), Path(names[0]).suffix.lower()


def _likeliest_delimiter(text: str) -> str:
    """The delimiter that cuts the last lines into the most numbers and the least else."""
    sample = [line[:SAMPLE_CHARACTERS] for line in text.rstrip().splitlines()[-SAMPLE_LINES:]]

    def score(delimiter: str) -> float:
        rows = csv.reader(sample, delimiter=delimiter, skipinitialspace=True)
        pieces = pa.array([cell.strip() for row in rows for cell in row], pa.string())
        return matches(_plain_signs(pieces), NUMERAL).sum() ** 2 / max(len(pieces), 1)

    return max(DELIMITERS, key=score)


def _text_rows(text: str, delimiter: str) -> list[list[str]]:
    if "\0" in text:
        raise ValueError("it holds binary data; if it is text, pass --encoding, such as utf-16-le")
    if delimiter == " ":
        text = re.sub(r"(?m)^# ", "", text)  # numpy.savetxt writes its header as a comment.
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    rows: list[list[str]] = []
    try:
        for row in reader:
            # A quoted line break gets an empty row, so that rows keep their line numbers.
            rows += [row] + [[]] * (reader.line_num - len(rows) - 1)
    except csv.Error as error:
        raise ValueError(f"line {len(rows) + 1}: {error}; check its quotes") from error
    return rows


def _excel_rows(content: bytes, sheet: str | None) -> list[list[str]]:
    results, formulas = (
        openpyxl.load_workbook(io.BytesIO(content), data_only=data_only)
        for data_only in (True, False)
    )
    used = [
        page.title
        for page in results.worksheets
        if matches(np.array([str(c) for row in page.values for c in row], object), NUMERAL).any()
    ]
    if sheet not in results.sheetnames and (sheet is not None or len(used) > 1):
        raise ValueError(f"choose one of the sheets {used} with --sheet")
    sheet = sheet or (used or results.sheetnames)[0]
    # Without a stored result a formula stays text, so that it cannot pass for a missing value.
    computed = any(
        cell.data_type == "f" and results[sheet][cell.coordinate].value is not None
        for row in formulas[sheet]
        for cell in row
    )
    rows = (results if computed else formulas)[sheet].values
    return [["" if cell is None else str(cell) for cell in row] for row in rows]


def _parquet_rows(content: bytes) -> list[list[str]]:
    frame = pd.read_parquet(io.BytesIO(content))
    if not isinstance(frame.index, pd.RangeIndex):
        # With no name above it, the index is set aside like a CSV file's row names.
        frame = frame.set_axis(frame.index.to_flat_index()).reset_index(names="")
    rows = frame.astype(object).where(frame.notna(), "NA").to_numpy()
    return [list(map(str, row)) for row in (frame.columns, *rows)]


def _array_rows(content: bytes) -> list[list[str]]:
    array = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        raise ValueError(f"expected a real matrix, not {array.dtype} of shape {array.shape}")
    return [list(map(str, row)) for row in array.astype(float).tolist()]
