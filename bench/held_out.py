"""Held-out losses on public data sets, beside the Ledoit-Wolf estimate."""

import warnings
from pathlib import Path

import numpy as np
import typer
from sklearn.covariance import LedoitWolf

from bench import problems
from bench.real_data import NAMES
from bench.timing import Report
from sgm_jax import DataWarning, dtrace_loss, fit, gaussian_loss


def main(folder: Path) -> None:
    """Fit the first three fifths of the rows, tune on the fourth, and score on the last."""
    warnings.simplefilter("ignore", DataWarning)
    report = Report()
    for name in NAMES:
        rows = problems.real(folder, name).dropna().to_numpy()
        # The rows of sachs are ordered by condition.
        rows = np.random.default_rng(0).permutation(rows) if name == "sachs" else rows
        cuts = [3 * len(rows) // 5, 4 * len(rows) // 5]
        scores = (rows - rows[: cuts[0]].mean(axis=0)) / rows[: cuts[0]].std(axis=0)
        train, validation, test = np.split(scores, cuts)
        fits = {
            m: fit(train, validation=validation, method=m) for m in ("sgm", "sgm-joint", "glasso")
        }
        estimates = {method: result.precision for method, result in fits.items()}
        estimates["sgm, refitted"] = fits["sgm"].refit().precision
        estimates["sgm, robust=False"] = fit(train, validation=validation, robust=False).precision
        estimates["Ledoit-Wolf"] = LedoitWolf().fit(train).precision_
        cov = np.cov(np.clip(test, -5, 5).T)
        cells = {
            label: f"{dtrace_loss(estimate, cov):.1f} / {gaussian_loss(estimate, cov):.1f} / "
            f"{np.count_nonzero(np.triu(estimate, 1))}"
            for label, estimate in estimates.items()
        }
        report.add({"data": name} | cells)


if __name__ == "__main__":
    typer.run(main)
