"""Default fits of public data sets: their time, and what is known to hold of their graphs."""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import typer

from bench import problems
from bench.timing import Report, describe_machine, timed
from sgm_jax import DataWarning, Fit, bootstrap, fit

NAMES = ("sachs", "bfi", "fmri_nyu_aal90", "fmri_nyu_gordon333", "sp500_logreturns")


def finding(folder: Path, name: str, data: pd.DataFrame, result: Fit) -> str:
    edges = result.edges()
    if name == "sp500_logreturns":
        sector = pd.read_csv(folder / "sp500_info.csv.gz")["sector"].set_axis(data.columns)
        within = edges["source"].map(sector) == edges["target"].map(sector)
        assert len(edges) > 1000 and within.mean() >= 0.4 and within[:20].sum() >= 18
        return f"{within.mean():.0%} of edges, and {within[:20].sum()} of the top 20, in a sector"
    if name == "bfi":
        same = np.sum(edges["source"].str[0] == edges["target"].str[0])
        assert same >= 44 and len(edges) - same <= 170
        return f"{same} of 50 same-trait pairs, {len(edges) - same} of 250 others"
    if name == "sachs":
        known = pd.read_csv(folder / "sachs_edges_20.csv.gz").to_numpy()[:, :2]
        found = {frozenset(map(str.lower, pair)) for pair in edges.to_numpy()[:, :2]}
        count = sum(frozenset(map(str.lower, pair)) in found for pair in known)
        return f"{count} of 20 consensus edges"
    refit, on_graph = result.refit(), result.precision != 0
    gap = np.abs(refit.covariance / np.outer(data.std(), data.std()) - data.corr().to_numpy())[
        on_graph
    ].max()
    assert refit.converged and gap <= 0.05 and not refit.precision[~on_graph].any()
    return f"the refit is within {gap:.0e} of the correlations"


def main(folder: Path) -> None:
    """FOLDER holds the data sets, as NAME.csv.gz."""
    describe_machine()
    warnings.simplefilter("ignore", DataWarning)
    report = Report()
    for name in NAMES:
        data = problems.real(folder, name)
        cold, warm, result = timed(partial(fit, data), 1)
        assert result.converged and np.linalg.eigvalsh(result.precision)[0] > 0
        report.add(
            {
                "data": name,
                "n": len(data),
                "p": data.shape[1],
                "cold (s)": cold,
                "warm (s)": warm,
                "edges": len(result.edges()),
                "repaired": result.repaired,
                "finding": finding(folder, name, data, result),
            }
        )
    for retune in (False, True):
        cold, warm, _ = timed(partial(bootstrap, problems.real(folder, "bfi"), retune=retune), 1)
        print(
            f"1,000 bootstrap refits of bfi, retune={retune}: {cold:.1f} s cold, {warm:.1f} s warm"
        )


if __name__ == "__main__":
    typer.run(main)
