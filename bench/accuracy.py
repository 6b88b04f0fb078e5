"""The paper's simulation tables, beside the published figures."""

from pathlib import Path

import pandas as pd
import typer
from scipy.stats import gmean

from bench.timing import Report, describe_machine
from sgm_jax import Settings, simulate
from sgm_jax.study.models import SETTINGS


def main(
    published: Path,
    method: list[str],
    replicates: int = 100,
    large: int = 100,
    seed: int = 0,
    standardize: bool = True,
) -> None:
    """PUBLISHED is a CSV file of Tables 1-12. LARGE is the number of replicates at p=500."""
    describe_machine()
    paper = pd.read_csv(published).set_index(["model", "n", "p", "method"]).sort_index()
    settings = Settings(standardize=standardize)
    for name in method:
        report = Report()
        for setting in SETTINGS:
            count = replicates if setting[2] == 100 else large
            ours = simulate(
                *setting, methods=name, replicates=count, seed=seed, settings=settings
            ).table.iloc[0]
            theirs = paper.loc[setting].reindex([name]).iloc[0]
            row = dict(zip(("model", "n", "p"), setting, strict=True)) | {"method": name}
            report.add(
                row
                | {
                    "Frobenius": f"{ours['frobenius']:.3f} ({ours['frobenius_se']:.3f})",
                    "paper's": theirs["frobenius"],
                    "ratio": round(ours["frobenius"] / theirs["frobenius"], 3),
                    "ratio to the paper's best": round(
                        ours["frobenius"] / paper.loc[setting]["frobenius"].min(), 3
                    ),
                    **{
                        f"{measure} (paper's)": f"{ours[measure]:.3f} ({theirs[measure]:.3f})"
                        for measure in ("spectral", "l1", "max", "sensitivity", "specificity")
                    },
                    "replicates": count,
                    "failed": ours["failed"],
                    "seconds": ours["seconds"],
                }
            )
        best = gmean(report.table["ratio to the paper's best"])
        print(f"\nGeometric mean of {name}'s ratio to the paper's best: {best:.3f}")


if __name__ == "__main__":
    typer.run(main)
