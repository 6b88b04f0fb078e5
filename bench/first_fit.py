"""What one table at p=100 costs: in a new process, warm, and from the command line."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.covariance import GraphicalLassoCV

from bench import problems
from bench.timing import Report, describe_machine, once, python, timed
from sgm_jax import SimpleGraphMaker
from sgm_jax.study.graphs import chain


def main() -> None:
    describe_machine()
    rows, report = problems.rows(chain(100), 400), Report()
    with tempfile.TemporaryDirectory() as folder:
        header = ",".join(f"x{column}" for column in range(100))
        np.savetxt(file := Path(folder, "rows.csv"), rows, "%.6f", ",", header=header, comments="")
        load = f"numpy.loadtxt('{file}', delimiter=',', skiprows=1)"
        script = f"import numpy, sgm_jax; sgm_jax.fit({load})"
        command = ["-m", "sgm_jax", "fit", file, "--out", Path(folder, "out"), "--overwrite"]
        for job, line in (
            ("a new process that imports, compiles and fits", ["-c", script]),
            ("`sgm-jax fit`, with an empty cache", command),
            ("`sgm-jax fit` again", command),
        ):
            report.add({"job": job, "seconds": once(partial(python, Path(folder), *line))[0]})
    for estimator in (SimpleGraphMaker(), GraphicalLassoCV()):
        seconds = timed(partial(estimator.fit, rows), 1).warm
        report.add({"job": f"`{type(estimator).__name__}`, warm", "seconds": seconds})


if __name__ == "__main__":
    main()
