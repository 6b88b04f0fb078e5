"""`sgm-joint` beside `sgm`, on graphs and data that it was not developed on."""

import warnings
from functools import partial
from pathlib import Path

import numpy as np
import typer

from bench import problems
from bench.timing import Report, describe_machine, timed
from sgm_jax import DataWarning, dtrace_loss, fit, fit_covariance, gaussian_loss, simulate
from sgm_jax.study import graphs
from sgm_jax.study.models import SETTINGS

# No choice in the method was made on this seed.
P, SEED = 100, 33550


def unequal(spread: float, rng: np.random.Generator) -> np.ndarray:
    """A chain whose variables' deviations have logarithms of this standard deviation."""
    scale = np.exp(spread * rng.standard_normal(P))
    return graphs.chain(P) * np.outer(scale, scale)


def other_graphs() -> None:
    models = {
        "hub": graphs.hub(P),
        "grid": graphs.grid(P),
        "scale-free": graphs.scale_free(P),
        "variances a little unequal": partial(unequal, 0.1),
        "variances very unequal": partial(unequal, 1.0),
    }
    report = Report()
    for name, model in models.items():
        for n in (100, 400):
            study = simulate(model, n, methods=["sgm", "sgm-joint"], seed=SEED)
            risk = study.trials.pivot_table("frobenius", "replicate", "method")
            change = risk["sgm-joint"] - risk["sgm"]
            report.add(
                {
                    "graph": name,
                    "n": n,
                    "sgm": risk["sgm"].mean(),
                    "sgm-joint": risk["sgm-joint"].mean(),
                    "difference": f"{change.mean():+.3f} ({change.sem():.3f})",
                }
            )


def real_sets(folder: Path) -> None:
    """Fit the first three fifths of the rows, tune on the fourth, and score on the last."""
    warnings.simplefilter("ignore", DataWarning)
    report = Report()
    for name in ("sachs", "bfi", "fmri_nyu_aal90", "fmri_nyu_gordon333", "sp500_logreturns"):
        rows = problems.real(folder, name).dropna().to_numpy()
        # The rows of sachs are ordered by condition.
        rows = np.random.default_rng(0).permutation(rows) if name == "sachs" else rows
        train, validation, test = np.split(rows, [3 * len(rows) // 5, 4 * len(rows) // 5])
        scores = np.clip((test - train.mean(axis=0)) / train.std(axis=0), -5, 5)
        cov, row = np.cov(scores.T), {"data": name}
        for method in ("sgm", "sgm-joint", "glasso"):
            result = fit(train, validation=validation, method=method)
            estimate = result.precision * np.outer(result.scale, result.scale)
            losses = f"{dtrace_loss(estimate, cov):.2f} / {gaussian_loss(estimate, cov):.2f}"
            row[f"{method}: D-trace / Gaussian / edges"] = f"{losses} / {len(result.edges())}"
        report.add(row)


def cost() -> None:
    report = Report()
    for model, n, p in SETTINGS:
        cov, validation, _ = problems.replicates(model, n, p, 16, SEED)
        plain, joint = (
            timed(partial(fit_covariance, cov, n, validation=validation, method=method), 1).warm
            for method in ("sgm", "sgm-joint")
        )
        report.add({"model": model, "n": n, "p": p, "time of sgm-joint / sgm": joint / plain})


def main(data: Path | None = None) -> None:
    """DATA is the folder of the public data sets."""
    describe_machine()
    other_graphs()
    cost()
    if data is not None:
        real_sets(data)


if __name__ == "__main__":
    typer.run(main)
