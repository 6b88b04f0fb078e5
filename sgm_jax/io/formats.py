"""The rows of a file as text, whatever its format."""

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

from sgm_jax.io.numerals import is_numeral

DECOMPRESS = {".gz": gzip.decompress, ".bz2": bz2.decompress, ".xz": lzma.decompress}
DELIMITERS = "\t;,| "  # The earlier wins a tie.
SAMPLE_LINES, SAMPLE_CHARACTERS = 50, 1000  # The corner of a file that shows its delimiter.


class Contents(NamedTuple):
    rows: list[list[str]]
    delimiter: str | None
    header: bool | None  # None where the format does not say


def read_rows(path: Path, sheet: str | None, delimiter: str | None, encoding: str) -> Contents:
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
    return Contents(rows, delimiter, header)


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
        return is_numeral(pieces).sum() ** 2 / max(len(pieces), 1)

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
        if is_numeral(pa.array([str(c) for row in page.values for c in row], pa.string())).any()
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
