"""Each rival beside its fastest peer, on the same penalties and cores."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from bench import problems
from bench.conditions import symmetric_violation
from bench.peers import descend_dtrace, glasso_fast, highs, huge_neighborhoods
from bench.timing import CORES, Report, describe_machine, once, timed
from sgm_jax import fit_covariance, solve_clime

N = 400


def compare(report: Report, pool: ThreadPoolExecutor, model: int, p: int) -> None:
    count = CORES * (8 if p == 100 else 1)
    cov, validation, truth = problems.replicates(model, N, p, count)
    cov, validation, off = (
        problems.correlation(cov),
        problems.correlation(validation),
        1 - np.eye(p),
    )
    top = np.abs(cov * off).max()

    def row(job: str, ours: float, peer: str, theirs: float, accuracy: str) -> None:
        report.add(
            {
                "job": job,
                "model": model,
                "p": p,
                "ours (s)": ours / count,
                "peer": peer,
                "peer (s)": theirs / count,
                "speed-up": theirs / ours,
                "peer's accuracy": accuracy,
            }
        )

    def path(method: str, lams: np.ndarray) -> float:
        call = partial(
            fit_covariance,
            cov,
            N,
            validation=validation,
            method=method,
            lam1=lams,
            ridge=0,
            repair=False,
        )
        run = timed(call, 1)
        assert all(curve.converged.all() for curve in run.result.curve1)
        return run.warm

    lams = np.geomspace(top, 0.08 * top, 20)
    seconds, worst = glasso_fast(cov, lams)
    row(
        "glasso, 20 penalties",
        path("glasso", lams),
        "glassoFast",
        seconds,
        f"violation {worst:.0e}",
    )

    lams = np.geomspace(top, 0.8 * np.sqrt(np.log(p) / N), 10)
    tables = [problems.rows(precision, N, seed) for seed, precision in enumerate(truth)]
    run = timed(lambda: list(pool.map(partial(huge_neighborhoods, lams=lams), tables)), 1)
    row("neighborhood, 10 penalties", path("neighborhood", lams), "pyhuge", run.warm, "its default")

    run = timed(lambda: list(pool.map(partial(descend_dtrace, lams=lams), cov)), 1)
    worst = symmetric_violation(run.result[0], cov[0], lams[-1] * off)
    row(
        "dtrace, 10 penalties",
        path("dtrace", lams),
        "tuned_cd's kernel",
        run.warm,
        f"violation {worst:.0e}",
    )

    lam, columns = 0.8 * np.sqrt(np.log(p) / N), range(0, p, p // 4)
    run = timed(
        lambda: list(
            pool.map(lambda c: np.asarray(solve_clime(c, lam, symmetric=False).precision), cov)
        ),
        1,
    )
    seconds, least = once(lambda: list(pool.map(partial(highs, cov[0], lam), columns)))
    gap = np.abs(np.abs(run.result[0]).sum(axis=0)[columns] / least - 1).max()
    row(
        "clime, 1 penalty",
        run.warm,
        "HiGHS, from 4 columns",
        seconds * p / 4 * count,
        f"objectives within {gap:.0e}",
    )


def main() -> None:
    describe_machine()
    report = Report()
    with ThreadPoolExecutor(CORES) as pool:
        for p in (100, 500):
            for model in (1, 3):
                compare(report, pool, model, p)


if __name__ == "__main__":
    main()
