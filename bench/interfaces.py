"""Each feature through each interface that offers it, cold and warm, beside a peer if it has one.

The input is a grid graph with n=300, to which nothing was tuned. "Cold" is a shape's first call in
this process; for the command line it is a new process with an empty cache, and "warm" the next.
"""

import math
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
import typer
from sklearn.covariance import GraphicalLassoCV

import sgm_jax as ours
from bench import problems, tuned_cd
from bench.timing import CORES, Report, describe_machine, once, timed
from sgm_jax.study import graphs

N = 300


class Case(NamedTuple):
    feature: str
    interface: str
    call: Callable[[], Any]
    largest: int = 2000
    peer: tuple[str, Callable[[], Any]] | None = None


def cases(p: int, folder: Path) -> Iterator[Case]:
    truth = graphs.grid(math.ceil(p**0.5) ** 2, 0.22)[:p, :p]
    rows, more = (problems.rows(truth, N, seed) for seed in (0, 1))
    cov, validation = np.cov(rows.T), np.cov(more.T)
    lam, off = 0.8 * math.sqrt(math.log(p) / N), 1 - np.eye(p)
    ridged, lams = problems.correlation(cov) + 0.01 * np.eye(p), lam * np.geomspace(3, 1, 10)
    width = 128 if p > 160 else None
    pd.DataFrame(rows).add_prefix("x").to_csv(file := folder / f"{p}.csv", index=False)

    def command() -> None:
        line = [
            sys.executable,
            "-m",
            "sgm_jax",
            "fit",
            file,
            "--out",
            folder / "out",
            "--overwrite",
        ]
        subprocess.run(
            line, check=True, capture_output=True, env=os.environ | {"XDG_CACHE_HOME": str(folder)}
        )

    def descent_path() -> None:
        theta = np.diag(1 / np.diag(ridged))
        gradient = theta @ ridged - np.eye(p)
        for each in lams:
            tuned_cd.descend_columns(ridged, theta, gradient, each, 1e-4)

    def rival(method: str) -> Callable[[], Any]:
        return lambda: ours.fit_covariance(cov, N, validation=validation, method=method)

    descent = "tuned_cd", lambda: tuned_cd.fit_one(cov, N, validation)
    batch = "tuned_cd", lambda: tuned_cd.fit_batch([cov] * 16, N, [validation] * 16, CORES)
    lasso = ("GraphicalLassoCV", lambda: GraphicalLassoCV().fit(rows)) if p <= 100 else None
    slope = jax.jit(
        jax.grad(lambda cov: ours.sgm(cov, N, lam, lam**2, width=width).precision.sum())
    )
    yield Case("validation fit", "fit_covariance", rival("sgm"), peer=descent)
    yield Case("validation fit", "fit", lambda: ours.fit(rows, validation=more), peer=descent)
    yield Case("cross-validation", "fit", lambda: ours.fit(rows), peer=lasso)
    yield Case(
        "cross-validation", "estimator", lambda: ours.SimpleGraphMaker().fit(rows), peer=lasso
    )
    yield Case("cross-validation", "command line", command, 500)
    yield Case("given penalties", "sgm", lambda: ours.sgm(cov, N, lam, lam**2, width=width))
    yield Case(
        "path of 10",
        "solve_path",
        lambda: ours.solve_path(ridged, lams, width=width),
        peer=("tuned_cd", descent_path),
    )
    yield Case("gradient", "sgm", lambda: slope(cov), 500)
    yield Case(
        "definite repair", "solve_definite", lambda: ours.solve_definite(ridged, lam, off, 0.5), 500
    )
    for method in ("glasso", "galasso", "dtrace", "neighborhood", "clime"):
        yield Case(f"tuned {method}", "fit_covariance", rival(method), 500)
    yield Case("bootstrap of 16", "bootstrap", lambda: ours.bootstrap(rows, draws=16), 500)
    yield Case(
        "study of 16", "simulate", lambda: ours.simulate(truth, N, replicates=16), 500, batch
    )
    yield Case(
        "CSV input",
        "read_table",
        lambda: ours.read_table(file),
        peer=("pandas", lambda: pd.read_csv(file)),
    )


def main(p: list[int]) -> None:
    """P lists the sizes, such as 20 100 500 2000. Times are seconds."""
    describe_machine()
    warnings.simplefilter("ignore")
    tuned_cd.fit_one(np.eye(3) + 0.1, N, np.eye(3))
    report = Report()
    with tempfile.TemporaryDirectory() as folder:
        for size in p:
            for case in cases(size, Path(folder)):
                if size <= case.largest:
                    cold, warm, _ = timed(case.call, 1)
                    peer = (
                        "" if case.peer is None else f"{case.peer[0]} {once(case.peer[1])[0]:.3g}"
                    )
                    row = {"p": size, "feature": case.feature, "interface": case.interface}
                    report.add(row | {"cold": f"{cold:.3g}", "warm": f"{warm:.3g}", "peer": peer})


if __name__ == "__main__":
    typer.run(main)
