"""Pictures of fits, resamples and studies. Each function returns a Matplotlib figure.

Blue is a positive partial correlation and red a negative one. Names are drawn as plain text.
"""

import math
import sys
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import networkx as nx
import numpy as np
from matplotlib import colormaps, colors
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sgm_jax.driver.fit import fit_covariance
from sgm_jax.results import views
from sgm_jax.results.fit import Fit
from sgm_jax.study.tables import measures_in

if TYPE_CHECKING:
    import pandas

    from sgm_jax.inference.bootstrap import Stability

POSITIVE, NEGATIVE = "#2166ac", "#c6362d"
# What a picture can hold before it turns into a smear.
MOST_NAMES, MOST_EDGES, MOST_NODES, LONGEST_NAME = 60, 1500, 499, 24


def _figure(width: float, height: float) -> Figure:
    """A figure that pyplot knows of only if the user works with pyplot."""
    make = sys.modules["matplotlib.pyplot"].figure if "matplotlib.pyplot" in sys.modules else Figure
    return make(figsize=(width, height), layout="constrained")


def _short(name: Hashable) -> str:
    text = str(name)
    return text if len(text) <= LONGEST_NAME else text[: LONGEST_NAME - 1] + "…"


def _colours(values: Any) -> list[str]:
    return [POSITIVE if value > 0 else NEGATIVE if value < 0 else "0.5" for value in values]


def _one(fit: Fit) -> Fit:
    if not fit.single:
        raise ValueError("a plot shows one fit; take one from a batch with fit[i]")
    return fit


def _layout(graph: nx.Graph) -> dict[int, Any]:
    """A force layout, spread so that outlying components do not squeeze the rest."""
    places = nx.spring_layout(graph, seed=0, iterations=100)
    points = np.array(list(places.values())).reshape(-1, 2)
    radius = np.linalg.norm(points, axis=1)
    even = np.sqrt((np.argsort(np.argsort(radius)) + 0.5) / max(len(points), 1))
    return dict(zip(places, points * (even / np.maximum(radius, 1e-9))[:, None], strict=True))


def network(fit: Fit, groups: Sequence[Hashable] | None = None) -> Figure:
    """The graph, with an edge's width for its strength. `groups` colours the nodes.

    A large graph shows its strongest edges, and the names of its best connected nodes.
    """
    source, target, value = views.edges(_one(fit).members[0])
    total, p = len(value), len(fit.names)
    graph = nx.empty_graph(p if p <= MOST_NAMES else 0)
    for i, j, weight in zip(
        *(part[:MOST_EDGES].tolist() for part in (source, target, value)), strict=True
    ):
        if len(graph) + (i not in graph) + (j not in graph) > MOST_NODES:
            break
        graph.add_edge(i, j, weight=abs(weight / value[0]) ** 0.5)
    shown, places = graph.number_of_edges(), _layout(graph)

    figure = _figure(8, 8)
    axes = figure.subplots()
    strength = np.abs(value[:shown] / value[:1])[::-1]
    segments = [(places[i], places[j]) for i, j in zip(source[:shown], target[:shown], strict=True)]
    tints: Any = (
        colors.to_rgba_array(_colours(value[:shown][::-1]), 0.25 + 0.7 * strength) if shown else []
    )
    widest = 5 if p <= MOST_NAMES else 2.5
    axes.add_collection(
        LineCollection(segments[::-1], colors=tints, linewidths=0.3 + widest * strength)
    )
    handles: list[Any] = [Line2D([], [], color=POSITIVE), Line2D([], [], color=NEGATIVE)]
    labels = ["positive", "negative"]
    kinds = [None] * p if groups is None else list(groups)
    for number, kind in enumerate(dict.fromkeys(kinds)):
        points = np.reshape([places[node] for node in graph if kinds[node] == kind], (-1, 2))
        colour = "0.75" if groups is None else colormaps["tab10"](number % 10)
        size = 130 if p <= MOST_NAMES else 22
        dots = axes.scatter(
            points[:, 0],
            points[:, 1],
            s=size,
            color=colour,
            edgecolor="0.2",
            linewidth=0.5,
            zorder=2,
        )
        if groups is not None:
            handles.append(dots)
            labels.append(_short(kind))
    named = sorted(graph, key=lambda node: -graph.degree(node, "weight"))
    for node in named[: MOST_NAMES if p <= MOST_NAMES else MOST_NAMES // 4]:
        box = {"boxstyle": "round,pad=0.15", "color": "white", "alpha": 0.75}
        axes.annotate(
            _short(fit.names[node]),
            places[node],
            (0, 8),
            textcoords="offset points",
            ha="center",
            fontsize=9,
            bbox=box,
            parse_math=False,
        )
    legend = figure.legend(handles, labels, loc="outside lower center", ncols=3, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    part = f"{total:,} edges" if shown == total else f"the {shown:,} strongest of {total:,} edges"
    axes.set(title=f"{p:,} variables, {part}", xlim=(-1.15, 1.15), ylim=(-1.1, 1.1), aspect="equal")
    axes.set_axis_off()
    return figure


def heatmap(fit: Fit, cluster: bool | None = None) -> Figure:
    """The partial correlations. `cluster` orders them by community, as a large p does."""
    p = len(_one(fit).names)
    matrix, order = fit.partial_correlation - np.eye(p), list(range(p))
    if p > MOST_NAMES if cluster is None else cluster:
        communities = nx.community.louvain_communities(nx.from_numpy_array(np.abs(matrix)), seed=0)
        order = [
            node for nodes in sorted(communities, key=len, reverse=True) for node in sorted(nodes)
        ]
    sizes = np.abs(matrix[matrix != 0])
    # Among thousands of single pixels, a few strong entries must not bleach the rest.
    limit = np.quantile(sizes, 1 if p <= MOST_NAMES else 0.8) if len(sizes) else 1
    figure = _figure(8, 7)
    axes = figure.subplots()
    image = axes.imshow(
        matrix[np.ix_(order, order)], cmap="RdBu", vmin=-limit, vmax=limit, interpolation="nearest"
    )
    figure.colorbar(
        image,
        label="partial correlation",
        shrink=0.8,
        extend="neither" if p <= MOST_NAMES else "both",
    )
    ticks = range(0, p, math.ceil(p / MOST_NAMES))
    names = [_short(fit.names[order[tick]]) for tick in ticks]
    axes.set_xticks(ticks, names, rotation=90, fontsize=8, parse_math=False)
    axes.set_yticks(ticks, names, fontsize=8, parse_math=False)
    return figure


def _mark_choice(axes: Axes, name: str, lam: float) -> None:
    axes.axvline(lam, color="0.3", linestyle="--", label=f"chosen: {lam:.3g}")
    axes.set(xscale="log", xlabel=name)
    low, high = axes.get_xlim()
    if high < 30 * low:
        ticks = np.geomspace(low, high, 5)
        axes.set_xticks(ticks, [f"{tick:.2g}" for tick in ticks])
        axes.set_xticks([], minor=True)
    axes.legend(frameon=False)


def validation_curves(fit: Fit) -> Figure:
    """Each stage's criterion against its penalty, with standard errors over the folds."""
    criterion = {"ebic": "EBIC", "stars": "instability"}.get(
        fit.settings.criterion, "held-out loss"
    )
    stages = [
        ("lam0", _one(fit).curve0, fit.lam0, "held-out loss"),
        ("lam1", fit.curve1, fit.lam1, criterion),
    ]
    stages = [stage for stage in stages if stage[1] is not None and len(stage[1].lam) > 1]
    if not stages:
        raise ValueError("this fit's penalties were given, so it has no curves")
    figure = _figure(5 * len(stages), 4)
    for axes, (name, curve, lam, label) in zip(
        figure.subplots(1, len(stages), squeeze=False)[0], stages, strict=True
    ):
        axes.errorbar(curve.lam, curve.score, curve.error, marker="o", color=POSITIVE, ecolor="0.7")
        if (failed := ~curve.converged).any():
            axes.plot(
                curve.lam[failed],
                curve.score[failed],
                "x",
                color=NEGATIVE,
                ms=12,
                label="not converged",
            )
        axes.set_ylabel(label)
        _mark_choice(axes, name, lam)
    return figure


def path(fit: Fit, points: int = 24) -> Figure:
    """The partial correlations against lam1, from the empty graph to beyond the chosen one."""
    top, settings = _one(fit).curve1.lam[0], fit.tuned_settings()
    if fit.lam1 == 0:
        raise ValueError("this fit has no penalty, so it has no path")
    lams = np.geomspace(max(top, 2 * fit.lam1), fit.lam1 / 2, points)
    settings = replace(settings, lam1=lams[:, None], transform=None, repair=False)
    # The matrix that was fitted is cleaned and scaled already.
    settings = replace(settings, standardize=False, robust=False)
    matrices = np.broadcast_to(fit.correlation, (points, *fit.correlation.shape))
    table = fit_covariance(matrices, fit.n, settings, penalty_factors=fit.prior).edges()
    wide = table.pivot_table("partial_correlation", ["source", "target"], "replicate")
    lines = wide.reindex(columns=range(points)).fillna(0).to_numpy()
    lines = lines[np.argsort(np.abs(lines).max(axis=1))[-MOST_EDGES:]]
    figure = _figure(7, 4.5)
    axes = figure.subplots()
    curves = [np.column_stack([lams, line]) for line in lines]
    alpha = min(0.9, 4 / math.sqrt(max(len(lines), 1)))
    axes.add_collection(
        LineCollection(curves, colors=_colours(lines.sum(axis=1)), alpha=alpha, linewidths=1)
    )
    axes.set_ylabel("partial correlation")
    axes.set(xscale="log", xlim=(lams[-1], lams[0]))
    axes.autoscale_view(scalex=False)
    _mark_choice(axes, "lam1", fit.lam1)
    return figure


def stability(result: "Stability", level: float = 0.95) -> Figure:
    """Each edge's interval and selection frequency: the fit's, and others often selected."""
    table = result.edges(level).query("partial_correlation != 0 or frequency >= 0.5")
    table = table.sort_values("partial_correlation", ignore_index=True)
    named = len(table) <= MOST_NAMES
    figure = _figure(9, 1.5 + 0.17 * min(len(table), MOST_NAMES))
    left, right = figure.subplots(1, 2, sharey=True, width_ratios=[3, 1])
    rank, tints = np.arange(len(table)), _colours(table["partial_correlation"])
    left.hlines(rank, table["lower"], table["upper"], color="0.75", linewidth=2 if named else 0.5)
    left.scatter(table["partial_correlation"], rank, c=tints, s=16 if named else 2, zorder=2)
    left.axvline(0, color="0.3", linewidth=0.8)
    left.set_xlabel(f"partial correlation, with its {level:.0%} interval")
    right.scatter(table["frequency"], rank, c=tints, s=16 if named else 2)
    right.set(xlabel="selection frequency", xlim=(-0.05, 1.05))
    if named:
        names = [
            f"{_short(a)} - {_short(b)}"
            for a, b in zip(table["source"], table["target"], strict=True)
        ]
        left.set_yticks(rank, names, fontsize=8, parse_math=False)
    else:
        left.set_ylabel("edges, in order of their estimates")
    return figure


def comparison(table: "pandas.DataFrame") -> Figure:
    """Each measure of one study's table by method, with two standard errors to each side."""
    measures = measures_in(table)
    columns = math.ceil(len(measures) / 2)
    figure = _figure(3.3 * columns, 2 + 0.6 * len(table))
    for axes, name in zip(figure.subplots(2, columns, sharey=True).flat, measures, strict=False):
        axes.errorbar(
            table[name], table["method"], xerr=2 * table[f"{name}_se"], fmt="o", color=POSITIVE
        )
        axes.set(title=name.replace("_", " "), ylim=(len(table) - 0.5, -0.5))
        axes.grid(axis="y", color="0.9")
    return figure
