"""`fit_covariance(S, n, method="glasso")` beside `EBICglasso` of R's qgraph."""

import itertools
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
import typer

from bench import problems
from bench.timing import Report
from sgm_jax import DataWarning, ebic, fit_covariance


def compare(name: str, tables: list[np.ndarray], report: Report) -> None:
    correlations = [np.corrcoef(table.T) for table in tables]
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{i}-{len(table)}.csv") for i, table in enumerate(tables)]
        for file, correlation in zip(files, correlations, strict=True):
            np.savetxt(file, (correlation + correlation.T) / 2, delimiter=",")
        subprocess.run(["Rscript", Path(__file__).with_suffix(".R"), folder], check=True)
        theirs = [np.loadtxt(f"{file}.out") for file in files]
    edges, overlaps, excess = [], [], []
    for table, correlation, other in zip(tables, correlations, theirs, strict=True):
        own = fit_covariance(correlation, len(table), method="glasso").precision
        graphs = np.triu([own, other], 1) != 0
        edges.append(graphs.sum(axis=(1, 2)))
        overlaps.append((graphs.all(axis=0).sum() + 1e-9) / (graphs.any(axis=0).sum() + 1e-9))
        ours, its = (ebic((k + k.T) / 2, correlation, len(table)) for k in (own, other))
        excess.append(float(ours - its) / table.size)
    counts = np.array(edges)
    report.add(
        {
            "data": name,
            "sets": len(tables),
            "empty: ours / qgraph's": " / ".join(map(str, np.sum(counts == 0, axis=0))),
            "mean edges: ours / qgraph's": " / ".join(map(str, counts.mean(axis=0).round(1))),
            "median Jaccard index": np.median(overlaps),
            "our EBIC less qgraph's, over n p: mean": np.mean(excess),
            "worst": max(excess),
        }
    )


def main(folder: Path) -> None:
    """FOLDER holds bfi.csv.gz."""
    warnings.simplefilter("ignore", DataWarning)
    report = Report()
    # qgraph refuses a singular matrix.
    drawn = (problems.random_table(seed, gaps=False) for seed in itertools.count(1000))
    compare(
        "random models",
        list(itertools.islice((t for t in drawn if len(t) > t.shape[1]), 50)),
        report,
    )
    answers = problems.real(folder, "bfi").dropna().to_numpy()
    compare(
        "150 rows of bfi",
        np.split(answers[: len(answers) // 150 * 150], len(answers) // 150),
        report,
    )


if __name__ == "__main__":
    typer.run(main)
