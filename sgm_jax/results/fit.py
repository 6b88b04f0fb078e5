"""`Fit`: a tuned estimate, or a batch of them."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from os import PathLike
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from numpy.typing import NDArray

from sgm_jax.data.inputs import Floats, Labels
from sgm_jax.methods.weights import Weights
from sgm_jax.results import storage, views
from sgm_jax.results.refit import Refit, refit_replicates
from sgm_jax.results.replicate import Replicate, Triplets
from sgm_jax.runtime import host
from sgm_jax.solver.solution import Status
from sgm_jax.tuning.settings import Settings

if TYPE_CHECKING:
    import networkx
    import pandas

# Up to this many variables, shortest paths and communities take about a second or less.
MOST_MEASURED = 1000


class _Each:
    """A field of `Replicate`, stacked over the replicates of a batch."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, fit: "Fit | None", owner: type) -> Any:
        return (
            self
            if fit is None
            else fit._stack(lambda replicate: deepcopy(getattr(replicate, self.name)))
        )


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A tuned estimate. For a batch every attribute gains a leading axis, and `fit[i]` is one fit.

    It is stored sparse, and each read makes a new array. Only `precision`, `location`, `scale` and
    `sparse()` are in the data's units. The rest is on the scale of the solve: the correlation
    scale, unless the variables were rescaled or not standardised.

    Attributes:
        names: The columns' labels, or their positions.
        status: A `Status` code. `residual` and `steps` cover both stages.
        lam0, lam1: The penalties of the pilot (NaN if the method has none) and the last stage.
        ridge, pilot_ridge: The paper's a. `a * sqrt(log p / n)` was added to the diagonal.
        power, offset: Those of the adaptive weights.
        score: The criterion at the chosen penalties, before any repair. It is NaN if that is a
            held-out loss, and no rows were held out.
        curve0, curve1: Each stage's `Curve`, from the largest penalty down. A list for a batch.
        definite: Whether the estimate is positive definite.
        repaired: Whether it was raised to have no eigenvalue below `floor`: by (3.1), or above
            p = 1,024 by adding `lift` to its diagonal.
        stretch: What `sgm-joint` multiplied each row and column of its solution by, or None.
        n, missing: The rows that were used, and the cells that were missing.
        effective_n: The independent, complete rows that would hold as much information.
        covariates: The number of directions that were regressed out, besides the mean.
        location, scale: The columns' means, and what they were divided by: their deviations, unless
            they were rescaled or not standardised.
        notes: What the warning said of the data. A list for a batch.
    """

    settings: Settings
    names: list[Hashable]
    members: list[Replicate]
    single: bool
    prior: Floats | None = None

    status, residual, steps = _Each(), _Each(), _Each()
    lam0, lam1, ridge, pilot_ridge, power, offset = (_Each() for _ in range(6))
    score, curve0, curve1 = _Each(), _Each(), _Each()
    definite, repaired, floor, lift, stretch = (_Each() for _ in range(5))
    n, effective_n, missing, covariates, location, scale, notes = (_Each() for _ in range(7))

    def _stack(self, of: Callable[[Replicate], Any]) -> Any:
        values = [of(replicate) for replicate in self.members]
        if self.single:
            return values[0]
        numeric = all(isinstance(value, np.ndarray | np.generic | float | int) for value in values)
        return np.array(values) if numeric else values

    def _dense(self, of: Callable[[Replicate], Triplets | None]) -> Floats:
        p = len(self.names)
        matrices = np.zeros((len(self.members), p, p))

        def fill(numbers: Labels) -> None:
            for number in numbers:
                if (entries := of(self.members[number])) is None:
                    matrices[number] = np.nan
                else:
                    matrices[number, entries.row, entries.column] = entries.value

        host.on_cores(fill, host.shares(range(len(matrices)), p * p, host.cores()))
        return matrices[0] if self.single else matrices

    @property
    def converged(self) -> Any:
        """Whether both stages, and any repair, meet their optimality conditions to `tol`."""
        return self.status == Status.CONVERGED

    @property
    def precision(self) -> Floats:
        """The estimate, in the data's units. NaN for a replicate that was refused."""
        return self._dense(views.in_units)

    @property
    def partial_correlation(self) -> Floats:
        """`-precision[i, j] / sqrt(precision[i, i] * precision[j, j])`, with 1 on the diagonal."""
        return self._dense(views.partial_correlations)

    @property
    def correlation(self) -> Floats:
        """The matrix that was fitted, before the ridge."""
        return np.array(self._stack(views.fitted_matrix), float)

    @property
    def pilot(self) -> Floats | None:
        """The first stage's estimate, with theta_j in column j. None without a pilot."""
        if self.settings.estimator.pilot is None:
            return None
        return self._dense(lambda replicate: replicate.pilot)

    @property
    def weights(self) -> Floats:
        """What multiplies `lam1` in each entry's penalty."""

        def of(fit: Fit) -> NDArray[Any]:
            pilot: Any = fit.pilot
            p = len(self.names)
            factors: Any = self.prior
            weights = Weights(factors, None if pilot is None else pilot.T, fit.offset, fit.power)
            with jax.enable_x64(True):
                return np.array(self.settings.estimator.weights(weights, np.empty((p, p)))).T

        return of(self) if self.single else np.array([of(fit) for fit in self])

    def edges(self) -> "pandas.DataFrame":
        """`source`, `target` and `partial_correlation`, strongest first; `replicate` too."""
        return views.edge_table(self.members, self.names, self.single)

    def sparse(self) -> Any:
        """`precision` as a `scipy.sparse.csr_array`, without forming it. A list for a batch."""
        return self._stack(views.sparse_matrix)

    def nodes(self, measures: str | Iterable[str] | None = None) -> "pandas.DataFrame":
        """Each variable's place in the graph. An edge's length is 1 / |partial correlation|.

        Args:
            measures: The columns to compute; by default, all. Among thousands of variables,
                `betweenness`, `closeness` and `community` take nearly all of the time.

        Returns:
            A data frame by name, or for a batch by replicate and name, with these columns. A
            replicate that was refused has NaN, and community -1.

            strength: The sum of the sizes of the variable's partial correlations.
            expected_influence: Their sum with their signs.
            betweenness: The pairs of other variables whose shortest path passes through it.
            closeness: 1 over the sum of its distances in the largest component, and 0 outside it.
            predictability: The share of its variance that its neighbours explain.
            community: Its group by Louvain's method, from 0 for the largest.

        Reference:
            Opsahl, Agneessens and Skvoretz (2010), "Node centrality in weighted networks".

        >>> import sgm_jax
        >>> rows = np.random.default_rng(0).standard_normal((500, 3)).cumsum(axis=1)
        >>> sgm_jax.fit(rows).nodes()["betweenness"].tolist()
        [0.0, 1.0, 0.0]
        """
        from sgm_jax.results.nodes import node_table

        return node_table(self.members, self.names, self.settings, self.single, measures)

    def graph(
        self, nodes: "pandas.DataFrame | None" = None
    ) -> "networkx.Graph | list[networkx.Graph]":
        """The graph for networkx, or a list of them for a batch.

        An edge has `partial_correlation`, its size as `weight`, and 1 over that as `length`. A node
        has its name as the text `label`, and its row of `nodes`.

        Args:
            nodes: A table indexed as `Fit.nodes()` is. By default it is that table, which above
                1,000 variables has only `strength`, `expected_influence` and `predictability`.
        """
        import pandas as pd

        from sgm_jax.results.nodes import LOCAL, rows_of

        if nodes is None:
            nodes = self.nodes(None if len(self.names) <= MOST_MEASURED else LOCAL)
        elif not isinstance(nodes, pd.DataFrame):
            raise TypeError(f"nodes must be a data frame, not {type(nodes).__name__}")
        tables = [nodes] if self.single else [nodes.loc[[i]].droplevel(0) for i in range(len(self))]
        graphs = [
            views.graph(replicate, self.names, rows_of(table, self.names))
            for replicate, table in zip(self.members, tables, strict=True)
        ]
        return graphs[0] if self.single else graphs

    def summary(self) -> str:
        """What was fitted, what was chosen and why, and the strongest edges."""
        return views.summary(self.members, self.names, self.settings, self.single)

    def refit(self) -> Refit:
        """The maximum-likelihood covariance and precision on the selected graph.

        Use it for portfolios and likelihoods: the inverse of `precision` does not match the sample
        variances. Where the maximum does not exist, it is that of the data plus the ridge.
        """
        return refit_replicates(self.members, self.single)

    def tuned_settings(self) -> Settings:
        """The settings with everything that was tuned fixed at its chosen value."""
        if not self.single:
            raise ValueError("each replicate has its own settings; take one with fit[i]")
        settings = replace(self.settings, lam1=self.lam1, ridge=self.ridge, criterion="loss")
        if (deviations := self.members[0].deviations) is not None:
            settings = replace(settings, standardize=deviations.tolist())
        if settings.estimator.pilot is None:
            return settings
        return replace(
            settings,
            lam0=self.lam0,
            pilot_ridge=self.pilot_ridge,
            power=self.power,
            offset=self.offset,
        )

    def save(self, path: str | PathLike[str]) -> None:
        """Write the fit to one file, atomically. `load` reads it."""
        storage.write(path, self.settings, self.names, self.members, self.single, self.prior)

    def __len__(self) -> int:
        if self.single:
            raise TypeError("this is one fit, not a batch")
        return len(self.members)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, replicates: Any) -> "Fit":
        """One fit for a number, and a batch for a slice, a mask or a list of numbers."""
        chosen = np.arange(len(self))[replicates]
        members = [self.members[number] for number in np.ravel(chosen)]
        grids = {
            name: np.asarray(lams)[chosen]
            for name in ("lam0", "lam1")
            if np.ndim(lams := getattr(self.settings, name)) == 2 and len(members)
        }
        settings = replace(self.settings, **grids)
        return replace(self, settings=settings, members=members, single=np.ndim(chosen) == 0)

    def __iter__(self) -> Iterator["Fit"]:
        return (self[replicate] for replicate in range(len(self)))

    def __repr__(self) -> str:
        return f"<Fit: {views.headline(self.members, self.names, self.settings, self.single)}>"


def load(path: str | PathLike[str]) -> Fit:
    """Read a file that `Fit.save` wrote. Nothing in it is executed.

    Args:
        path: The file, from this release or an earlier one.

    Returns:
        The fit, or the batch of fits, as it was saved.

    >>> import tempfile, sgm_jax
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     sgm_jax.fit_covariance([[1, 0.5], [0.5, 1]], 100).save(f"{folder}/graph.npz")
    ...     load(f"{folder}/graph.npz")
    <Fit: sgm, 2 variables, 1 edges, converged>
    """
    return Fit(*storage.read(path))
