"""The folder of results that `sgm-jax fit` writes."""

import hashlib
import json
import re
import tempfile
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from sgm_jax import plots
from sgm_jax.results.fit import Fit
from sgm_jax.results.storage import plain

FILES = (
    "edges.csv",
    "precision.csv",
    "precision.mtx",
    "graph.graphml",
    "network.png",
    "stability.csv",
    "fit.npz",
    "summary.txt",
    "summary.json",
)
# Above this p the matrix is written sparse.
LARGEST_DENSE = 2000
# What makes a spreadsheet read a cell as a formula, and what XML cannot hold.
FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


def check_target(out: Path, overwrite: bool, inputs: list[Path]) -> None:
    if out.exists() and not out.is_dir():
        raise ValueError(f"{out} is a file; --out names a folder")
    present = [out / name for name in FILES if (out / name).exists()]
    if own := [
        path for path in present for source in inputs if source.exists() and path.samefile(source)
    ]:
        raise ValueError(
            f"{own[0]} is an input, and the results would replace it; choose another --out"
        )
    if present and not overwrite:
        raise ValueError(
            f"{out} already holds {present[0].name}; pass --overwrite to replace the results"
        )


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """Yields a draft folder. Its files reach `out` only once all of them are written."""
    home = out if out.exists() else out.absolute().parent
    home.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".sgm-jax-", dir=home) as scratch:
        draft = Path(scratch, "draft")
        draft.mkdir()
        yield draft
        if not out.exists():
            draft.rename(out)
            return
        for name in FILES:
            if (draft / name).exists():
                (draft / name).replace(out / name)
            else:
                (out / name).unlink(missing_ok=True)


def as_text(name: Hashable) -> str:
    """A name that a spreadsheet shows and does not evaluate."""
    return f"'{name}" if FORMULA.match(str(name)) else str(name)


def _write_csv(table: pd.DataFrame, path: Path, fit: Fit, index: bool) -> None:
    # Without a byte-order mark, Excel does not take a file for UTF-8.
    encoding = "utf-8" if all(str(name).isascii() for name in fit.names) else "utf-8-sig"
    table.to_csv(path, index=index, encoding=encoding)


def write_edges(edges: pd.DataFrame, path: Path, fit: Fit) -> None:
    ends = {end: edges[end].map(as_text) for end in ("source", "target")}
    _write_csv(edges.assign(**ends), path, fit, index=False)


def write_results(folder: Path, fit: Fit, run: dict[str, Any]) -> None:
    """`run` is what the command adds to the record: its inputs and options."""
    write_edges(fit.edges(), folder / "edges.csv", fit)
    if len(fit.names) <= LARGEST_DENSE:
        names = [as_text(name) for name in fit.names]
        # Most entries are zero, and formatting those as floats would take most of the time.
        cells = np.where(fit.precision == 0, 0, fit.precision.astype(object))
        _write_csv(pd.DataFrame(cells, names, names), folder / "precision.csv", fit, index=True)
    else:
        from scipy.io import mmwrite

        mmwrite(folder / "precision.mtx", fit.sparse(), symmetry="symmetric")
    graph = nx.relabel_nodes(
        fit.graph(), lambda name: NOT_XML.sub(lambda found: repr(found[0])[1:-1], str(name))
    )
    nx.write_graphml(graph, folder / "graph.graphml")
    plots.network(fit).savefig(folder / "network.png", dpi=120)
    fit.save(folder / "fit.npz")

    chosen = ("lam0", "lam1", "ridge", "pilot_ridge", "power", "residual", "n", "missing")
    record = run | {
        "versions": {name: version(name) for name in ("sgm-jax", "jax", "numpy", "pandas")},
        "settings": asdict(fit.settings),
        "result": {name: value for name in chosen if np.isfinite(value := getattr(fit, name))}
        | {"converged": fit.converged, "repaired": fit.repaired, "edges": graph.number_of_edges()},
        "notes": [*run["notes"], *fit.notes],
        "variables": fit.names,
    }
    text = json.dumps(record, default=plain, indent=2, ensure_ascii=False)
    (folder / "summary.json").write_text(text + "\n", encoding="utf-8")
    lines = [
        fit.summary(),
        *(f"note: {note}" for note in run["notes"]),
        f"command: {run['command']}",
    ]
    (folder / "summary.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")


def fingerprint(path: Path) -> dict[str, str]:
    with path.open("rb") as file:
        return {"path": str(path), "sha256": hashlib.file_digest(file, "sha256").hexdigest()}
