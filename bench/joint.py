"""`sgm-joint` beside `sgm`, on graphs and data that it was not developed on."""

from functools import partial

import numpy as np
import typer

from bench import problems
from bench.timing import Report, describe_machine, timed
from sgm_jax import fit_covariance, simulate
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


def cost() -> None:
    report = Report()
    for model, n, p in SETTINGS:
        cov, validation, _ = problems.replicates(model, n, p, 16, SEED)
        plain, joint = (
            timed(partial(fit_covariance, cov, n, validation=validation, method=method), 1).warm
            for method in ("sgm", "sgm-joint")
        )
        report.add({"model": model, "n": n, "p": p, "time of sgm-joint / sgm": joint / plain})


def main() -> None:
    describe_machine()
    other_graphs()
    cost()


if __name__ == "__main__":
    typer.run(main)
