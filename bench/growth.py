"""False edges among nearly determined columns as the rows grow; and a table of rare counts."""

import warnings

import numpy as np
from scipy.linalg import toeplitz

from bench.timing import Report, describe_machine, once
from sgm_jax import DataWarning, fit

SEEDS = 5


def covariance(kind: str, p: int) -> np.ndarray:
    block = np.arange(p) // 5
    cov = {
        "hub": np.outer(*[np.r_[1, np.full(p - 1, 0.9)]] * 2),
        "AR": toeplitz(0.99 ** np.arange(p)),
        "blocks": 0.99 * (block[:, None] == block),
    }[kind]
    np.fill_diagonal(cov, 1)
    return cov


def rare_counts(seed: int) -> np.ndarray:
    """34 rows of 770 counts, half of which are seen once."""
    rng = np.random.default_rng(seed)
    table = rng.poisson(rng.uniform(0.05, 0.4, 770), (34, 770)).astype(float)
    table[:, :385] = 0
    table[rng.integers(34, size=385), np.arange(385)] = rng.integers(1, 4, 385)
    return table


def main() -> None:
    describe_machine()
    warnings.simplefilter("ignore", DataWarning)
    seconds, result = once(lambda: fit(rare_counts(0)))
    print(f"rare counts, with compilation: {seconds:.1f} s, {result}")
    report = Report()
    for kind in ("hub", "AR", "blocks"):
        cov, row = covariance(kind, 50), {"model": kind}
        real = np.abs(np.linalg.inv(cov)) > 1e-6
        for n in (1000, 10_000, 100_000):
            draws = (
                np.random.default_rng(s).multivariate_normal(0 * cov[0], cov, n)
                for s in range(SEEDS)
            )
            found = np.triu([fit(rows).precision != 0 for rows in draws], 1)
            row[f"n={n}"] = f"{np.sum(found & real) / SEEDS:g} / {np.sum(found & ~real) / SEEDS:g}"
        report.add(row)


if __name__ == "__main__":
    main()
