"""A study's table of means and standard errors, as a data frame and as text."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from sgm_jax.solver.solution import Status
from sgm_jax.tuning.settings import require_one_of

STYLES = ("text", "csv", "latex")


def summarise(
    trials: pd.DataFrame,
    measures: Sequence[str],
    labels: Mapping[str, Any],
    seconds: Mapping[str, float],
) -> pd.DataFrame:
    rows = []
    for method, own in trials.groupby("method", sort=False):
        good = own[own["status"] == Status.CONVERGED]
        row = {**labels, "method": method}
        for name in measures:
            row |= {name: good[name].mean(), f"{name}_se": good[name].sem()}
        counts = {"replicates": len(own), "failed": len(own) - len(good)}
        rows.append(row | counts | {"seconds": seconds[str(method)] / len(own)})
    return pd.DataFrame(rows)


def measures_in(table: pd.DataFrame) -> list[str]:
    return [name for name in table.columns if f"{name}_se" in table.columns]


def format_table(table: pd.DataFrame, style: str) -> str:
    """CSV keeps every digit. The others show `mean (standard error)`."""
    require_one_of("style", style, STYLES)
    if style == "csv":
        return table.to_csv(index=False, lineterminator="\n").rstrip()
    shown = table.assign(seconds=table["seconds"].map("{:.3g}".format))
    for name in measures_in(table):
        pairs = zip(table[name], shown.pop(f"{name}_se"), strict=True)
        shown[name] = [f"{mean:.3f} ({error:.3f})" for mean, error in pairs]
    if style == "text":
        return shown.to_string(index=False)
    header, *body = (
        " & ".join(str(cell).replace("_", " ") for cell in row) + r" \\"
        for row in (shown.columns, *shown.to_numpy())
    )
    begin = rf"\begin{{tabular}}{{{'r' * len(shown.columns)}}}"
    return "\n".join([begin, r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}"])
