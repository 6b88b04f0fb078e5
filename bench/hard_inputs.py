"""Ordinary tables that are hard to get a right graph from. The tests use them too.

Each input stands for a whole kind. Its bounds are for 400 rows of 50 columns, and grow with the
columns: the true edges in proportion, and the false ones too unless a confounder makes them.
"""

import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import typer

from bench.timing import Report
from sgm_jax import DataWarning, fit


class Case(NamedTuple):
    rows: np.ndarray
    graph: np.ndarray
    least_true: float
    most_false: float
    options: dict[str, Any] | None = None

    def edges(self, **options: Any) -> tuple[int, int]:
        """The true and the false edges of its fit."""
        p = len(self.graph)
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            result = fit(self.rows, **(self.options or {}) | options)
        found, real = np.triu(result.precision[:p, :p] != 0, 1), self.graph != 0
        return int(np.sum(found & real)), int(np.sum(found & ~real))

    def is_right(self, true: int, false: int) -> bool:
        return true >= self.least_true and false <= self.most_false


def cases(seed: int, n: int = 400, p: int = 50) -> dict[str, Case]:
    rng = np.random.default_rng(seed)
    chain, empty = np.eye(p) - 0.4 * (np.eye(p, k=1) + np.eye(p, k=-1)), np.eye(p)
    star = np.eye(p)
    star[0] = star[:, 0] = 1
    raw = rng.multivariate_normal(np.zeros(p), np.linalg.inv(chain), n)
    rows, noise = raw / raw.std(axis=0), rng.standard_normal((n, p))
    few, size = 2 * p // 5, p / 50
    short = chain[:few, :few]

    def spoil(share: float, table: np.ndarray, value: Any, width: int = p) -> np.ndarray:
        return np.where(rng.random((n, width)) < share, value, table)

    late = noise.copy()
    late[: 33 * n // 40, p // 2 :] = np.nan
    series = noise.copy()
    for t in range(1, n):
        series[t] += 0.85 * series[t - 1]
    site = np.arange(n) * 5 // n
    pooled = rows + rng.standard_normal((5, p))[site]
    hub = np.c_[noise[:, 0], 0.9 * noise[:, :1] + np.sqrt(0.19) * noise[:, 1:]]
    logs = raw[:, :few]
    shares = np.exp(logs) / np.exp(logs).sum(axis=1, keepdims=True)
    answers = np.digitize(rows, [-1.5, -0.5, 0.5, 1.5]) + 1.0
    ebic, glasso = {"criterion": "ebic"}, {"criterion": "ebic", "method": "glasso"}

    def each() -> Iterator[tuple[str, Case]]:
        yield "the EBIC rises before it falls", Case(rows[: n // 4], chain, 42, 40, glasso)
        half = spoil(0.52, rows, np.nan)[: 3 * n // 4, :few]
        yield "half the cells missing", Case(half, short, 8, 15)
        yield "40% missing, EBIC", Case(spoil(0.4, rows, np.nan), chain, 42, 20, ebic)
        yield "columns that start late", Case(late, empty, 0, 12)
        yield "five rows", Case(noise[:5], empty, 0, 10)
        yield "independent series, EBIC", Case(series, empty, 0, 15, ebic)
        yield "independent series, StARS", Case(series, empty, 0, 15, {"criterion": "stars"})
        yield "a table pasted twice", Case(np.tile(rows[: n // 2], (2, 1)), chain, 46, 40)
        yield "rows sorted by site", Case(pooled, chain, 46, 450 * size)
        yield "5% of rows are noise", Case(spoil(0.05, rows, 5 * noise, 1), chain, 46, 40)
        yield "0.5% of cells are -999", Case(spoil(0.005, rows, -999), chain, 46, 40)
        yield "10% of answers are 99", Case(spoil(0.1, answers, 99), chain, 42, 40)
        yield "one strong hub", Case(hub, star, 46, 50)
        yield "centred log-ratios", Case(logs - logs.mean(axis=1, keepdims=True), short, 18, 20)
        total = np.c_[rows, rows.mean(axis=1).round(2)]
        yield "items and their rounded mean", Case(total, chain, 46, 40)
        yield "small units, unstandardised", Case(rows / 100, chain, 46, 40, {"standardize": False})
        yield "sites as covariates", Case(pooled, chain, 46, 25, {"covariates": site})
        yield "shares, rounded", Case(shares.round(5), short, 18, 20)
        yield "a chain that starts late", Case(late * 0 + rows, chain, 40, 40)
        gap = np.r_[np.full((4 * n // 5, p), np.nan), rows[: n // 5]]
        yield "empty rows, and then a few", Case(gap, chain, 30, 40)
        skewed = np.exp(10 * rows)
        yield "very skewed, by ranks", Case(skewed, chain, 46, 40, {"transform": "normal-scores"})
        tails = rows / np.sqrt(rng.chisquare(3, (n, 1)) / 3)
        yield "Student's t, 3 degrees", Case(tails, chain, 46, 50)

    return {
        name: case._replace(
            least_true=int(case.least_true * size), most_false=case.most_false * size
        )
        for name, case in each()
    }


def main(n: int = 400, p: int = 50, seeds: int = 10, method: str = "", only: str = "") -> None:
    """Print how often each input whose name holds ONLY gets a right graph."""
    drawn, report = [cases(seed, n, p) for seed in range(seeds)], Report()
    for name, case in drawn[0].items():
        if only in name:
            counts = [each[name].edges(**{"method": method} if method else {}) for each in drawn]
            true, false = np.transpose(counts)
            report.add(
                {
                    "input": name,
                    "right is": f"{case.least_true}+ / up to {case.most_false:g}",
                    "true edges": f"{true.min()} to {true.max()}",
                    "false edges": f"{false.min()} to {false.max()}",
                    "right": f"{sum(case.is_right(*pair) for pair in counts)} of {seeds}",
                }
            )


if __name__ == "__main__":
    typer.run(main)
