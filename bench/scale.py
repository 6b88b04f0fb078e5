"""Time and peak memory against p and against the replicates. Each case has a process to itself."""

import resource
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import typer

from bench.conditions import violation
from bench.timing import Report, describe_machine, once
from sgm_jax import Compute, DataWarning, Fit, fit, read_table, simulate

BLOCK = 256


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def all_pairs_violation(result: Fit, rows: np.ndarray) -> float:
    """Both stages' conditions over all pairs, in float64, a block of columns at a time."""
    from scipy.sparse import csc_array, eye_array

    (n, p), member = rows.shape, result.members[0]
    scores = (rows - rows.mean(axis=0)) / rows.std(axis=0, ddof=1) / np.sqrt(n - 1)
    pilot, final = (
        csc_array((part.value.astype(float), (part.row, part.column)), (p, p))
        for part in (member.pilot, member.estimate)
    )
    final = (final - result.lift * eye_array(p)).tocsc()
    strength, shift = (
        abs(pilot).minimum(abs(pilot).T).tocsc(),
        result.ridge * np.sqrt(np.log(p) / n),
    )
    through_pilot, through_final, worst = scores @ pilot, scores @ final, []
    for first in range(0, p, BLOCK):
        block = slice(first, min(first + BLOCK, p))
        unit, x = np.eye(p, block.stop - first, -first), pilot[:, block].toarray()
        worst.append(
            violation(x, scores.T @ through_pilot[:, block] + shift * x - unit, result.lam0)
        )
        x = final[:, block].toarray()
        product = (scores.T @ through_final[:, block] + through_final.T @ scores[:, block]) / 2
        penalty = result.lam1 / (strength[:, block].toarray() + result.offset) * (1 - unit)
        worst.append(violation(x, product + shift * x - unit, penalty))
    return float(np.max(worst))


def wide(label: str, train: np.ndarray, validation: np.ndarray, check: bool) -> dict[str, Any]:
    warnings.simplefilter("ignore", DataWarning)
    # The conditions are checked on the plain correlations, so then no outlier may be bounded.
    options = {"validation": validation, "robust": not check, "compute": Compute("data")}
    seconds, result = once(lambda: fit(train, **options))
    row = {"job": label, "seconds": seconds, "peak (GB)": peak_gigabytes()}
    assert result.converged
    checked = f", violation {all_pairs_violation(result, train):.1e}" if check else ""
    return row | {
        "result": f"{len(result.edges())} edges, diagonal lifted by {result.lift:.2g}{checked}"
    }


def chain(p: int) -> dict[str, Any]:
    rows = np.random.default_rng(0).standard_normal((400, p))
    for column in range(1, p):
        rows[:, column] += 0.5 * rows[:, column - 1]
    return wide(f"chain, n=200, p={p}", rows[:200], rows[200:], check=p <= 5000)


def genes(folder: Path) -> dict[str, Any]:
    table = read_table(folder / "prostate_singh.csv.gz", label="class")
    centred = table.values - table.values.groupby(table.labels).transform("mean")
    rows = np.random.default_rng(0).permutation(centred.to_numpy())
    return wide("prostate_singh, n=82, p=12600", rows[20:], rows[:20], check=True)


def study(replicates: int) -> dict[str, Any]:
    seconds, result = once(lambda: simulate(1, 400, 100, replicates=replicates))
    row = {
        "job": f"study, p=100, {replicates} replicates",
        "seconds": seconds,
        "peak (GB)": peak_gigabytes(),
    }
    return row | {"result": f"{result.table['failed'][0]} failed"}


def main(data: Path | None = None, largest: int = 50_000) -> None:
    """DATA is the folder of prostate_singh.csv.gz. Times include compilation."""
    describe_machine()
    cases: list[tuple[Any, Any]] = [] if data is None else [(genes, data)]
    cases += [(study, count) for count in (100, 1000, 10_000) if count <= largest]
    cases += [(chain, p) for p in (500, 5000, 50_000) if p <= largest]
    report = Report()
    for function, argument in cases:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            report.add(pool.submit(function, argument).result())


if __name__ == "__main__":
    typer.run(main)
