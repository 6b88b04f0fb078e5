import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from oracles import N, P, rows

from sgm_jax import Compute, bootstrap, fit, plots, simulate

FRAME = pd.DataFrame(rows(), columns=["a$b$", r"$\frac$", "Größe", *"defghijkl"])


def texts(figure):
    figure.savefig(io.BytesIO())
    return {text.get_text(): text for text in figure.findobj(Text) if text.get_visible()}


def test_names_are_drawn_as_plain_text():
    result = fit(FRAME)
    stability = bootstrap(FRAME, result, draws=4, compute=Compute(chunk_size=1))
    for figure in (
        plots.network(result, FRAME.columns),
        plots.heatmap(result, True),
        plots.stability(stability),
    ):
        drawn = [text for label, text in texts(figure).items() if "a$b$" in label]
        assert drawn and not any(text.get_parse_math() for text in drawn)


def test_the_network_draws_each_edge_and_copes_with_none():
    result, empty = fit(FRAME), fit(FRAME, lam0=0.1, lam1=10)
    assert len(plots.network(result).axes[0].collections[0].get_segments()) == len(result.edges())
    assert "12 variables, 0 edges" in texts(plots.network(empty))
    assert not plots.heatmap(empty).axes[0].images[0].get_array().any()
    with pytest.raises(ValueError, match="no curves"):
        plots.validation_curves(empty)


def test_curves_and_the_path_mark_the_chosen_penalty():
    result = fit(FRAME)
    assert f"chosen: {result.lam0:.3g}" in texts(plots.validation_curves(result))
    figure = plots.path(result, points=2)
    assert f"chosen: {result.lam1:.3g}" in texts(figure)
    lines = np.array(figure.axes[0].collections[0].get_segments())
    assert not lines[:, 0, 1].any() and len(lines) >= len(result.edges())


def test_a_comparison_shows_every_measure_and_method():
    study = simulate(3, N, P, methods=["sgm", "glasso"], replicates=2)
    assert {"frobenius", "specificity", "sgm", "glasso"} <= set(
        texts(plots.comparison(study.table))
    )
