"""The penalty search beside a grid of 100 points, on random models."""

import warnings
from collections.abc import Sequence

import numpy as np
import typer

from bench import problems
from bench.timing import Report, describe_machine
from sgm_jax import fit

POINTS = 100
# A grid spans this ratio: that of qgraph for one stage, and its square under adaptive weights.
SPAN = 0.01
# What `shortfall` may be. For the EBIC that is on top of the charge for one edge.
MARGINS = {"loss": 0.01, "one-se": 0.01, "ebic": 0.002, "stars": 0.01}


def shortfall(table: np.ndarray, method: str, criterion: str) -> float:
    """How much worse the search's choice scores than the grid's, all else being the same.

    A loss is measured as a share of its size, the EBIC as a share of n p, and StARS by the
    instability that the search leaves unused.
    """
    ridge = {"ridge": 0.05} if method in ("sgm", "dtrace", "clime") else {}
    options = {"method": method, "criterion": criterion, "repair": False, **ridge}
    searched = fit(table, **options)
    fixed, top = searched.tuned_settings(), searched.curve1.lam[0]
    lams = top * np.geomspace(1, SPAN if fixed.lam0 is None else SPAN**2, POINTS)
    if criterion == "stars":
        # It never looks beyond the first unstable penalty, and those far below are dear.
        lams = np.maximum(lams, searched.curve1.lam[-1] / 1.5)
    # A penalty far below the best can take many steps, and matters to no one.
    limits = {"max_steps": 300, "tol": 1e-3}
    grid = fit(
        table, **options, **limits, lam0=fixed.lam0, lam1=lams, standardize=fixed.standardize
    )
    if criterion == "stars":
        return float(grid.score - searched.score)
    best, found = np.nanmin(grid.curve1.score), np.nanmin(searched.curve1.score)
    if criterion == "ebic":
        n, p = searched.effective_n, table.shape[1]
        return float((searched.score - best - np.log(n) - 2 * np.log(p)) / (n * p))
    return float((found - best) / max(abs(best), abs(grid.curve1.score[0])))


def compare(methods: Sequence[str], criteria: Sequence[str], seeds: range) -> None:
    warnings.simplefilter("ignore")
    report = Report()
    for criterion in criteria:
        for method in methods:
            gaps = np.array([shortfall(problems.random_table(s), method, criterion) for s in seeds])
            report.add(
                {
                    "criterion": criterion,
                    "method": method,
                    "margin": MARGINS[criterion],
                    "within it": f"{np.sum(gaps <= MARGINS[criterion])} of {len(seeds)}",
                    "worst": gaps.max(),
                    "its seed": seeds[gaps.argmax()],
                }
            )


def main(
    methods: str = "sgm,glasso", criteria: str = ",".join(MARGINS), draws: int = 200, first: int = 0
) -> None:
    """METHODS and CRITERIA are separated by commas. The seeds count from FIRST."""
    describe_machine()
    compare(methods.split(","), criteria.split(","), range(first, first + draws))


if __name__ == "__main__":
    typer.run(main)
