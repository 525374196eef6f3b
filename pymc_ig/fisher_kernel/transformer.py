"""The Fisher kernel (Jaakkola and Haussler 1998), as a scikit-learn transformer."""

import inspect
from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any, Literal, Self, get_args

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_ig.core import layout
from pymc_ig.core.calls import public
from pymc_ig.core.errors import listing, unknown_name
from pymc_ig.core.memory import require_memory
from pymc_ig.core.pickling import Picklable
from pymc_ig.fisher_kernel.new_data import NewData
from pymc_ig.fisher_kernel.unit_scores import Scorer
from pymc_ig.information.fisher import Seed, fisher_information
from pymc_ig.information.matrix import Information
from pymc_ig.latent import Method
from pymc_ig.model.cache import pymc_model
from pymc_ig.model.charts import Space, chart
from pymc_ig.model.inputs.points import At
from pymc_ig.model.potentials import Roles

Metric = Literal["fisher", "block", "diagonal", "identity"]
_NULL = 1e-11  # an eigenvalue, at unit diagonal, below which no score varies


class FisherKernel(Picklable):
    """κ(y, y′) = s(y)ᵀ F⁻¹ s(y′), where s is a unit's score and F the information in one unit.

    A unit is a row of the data, or all the rows that depend on each other, as in a sequence or a
    group. Nothing is trained: `at` is the fitted model.

    Parameters
    ----------
    model
        A PyMC or Bambi model; by default the one on the context stack.
    at
        The parameters' values, such as `ig.find_mle(...).point`, or a fitted DataTree. Required.
    marginalize
        The latent variables to integrate out.
    metric
        "fisher" for the whole of F, "block" for a block per variable, "diagonal", or "identity".
    columns
        Where X is a matrix that holds several variables: for each observed variable or pm.Data,
        its column, or a slice or list of columns.
    space
        The coordinates of the scores. The kernel of the whole F is the same in both.
    method, potentials, draws, random_seed, backend
        As in `fisher_information`.

    Notes
    -----
    New data X are an array with a row per unit, a list of sequences, or a dict or DataFrame of
    observed variables and pm.Data by name. None stands for the model's own data.
    """

    def __init__(
        self,
        model: Any = None,
        at: At | None = None,
        marginalize: str | Sequence[str] | None = None,
        *,
        metric: Metric = "fisher",
        columns: Mapping[str, Any] | None = None,
        space: Space = "user",
        method: Method | None = None,
        potentials: Roles | None = None,
        draws: int | None = None,
        random_seed: Seed = 0,
        backend: str | None = None,
    ) -> None:
        if at is None:
            raise TypeError("FisherKernel needs at=, such as ig.find_mle(model).point.")
        self.model = pymc_model(None) if model is None else model
        self.at, self.marginalize, self.metric, self.columns = at, marginalize, metric, columns
        self.space, self.method, self.potentials = space, method, potentials
        self.draws, self.random_seed, self.backend = draws, random_seed, backend
        self._check()

    @public("Fisher kernel")
    def _check(self) -> None:
        if self.metric not in get_args(Metric):
            raise unknown_name(self.metric, get_args(Metric), "metric=")
        _ = self.labels, self._data

    def _score(self, model: Any) -> Scorer:
        rng = np.random.default_rng(self.random_seed)
        options = self.method, self.potentials, rng, self.backend, self.space
        return Scorer(model, self.at, self.marginalize, *options)

    @cached_property
    def _data(self) -> NewData:
        return NewData(self.model, self._score, self.columns)

    @cached_property
    def labels(self) -> list[str]:
        """The names of the features."""
        return layout.labels(chart(self._data.scorer.reading, self.space).layouts)

    @cached_property
    def information(self) -> Information:
        """The Fisher information in all the model's units. F is its mean per unit."""
        fisher = fisher_information(
            self._data.model,
            self.at,
            self.marginalize,
            method=self.method,
            space=self.space,
            potentials=self.potentials,
            draws=self.draws,
            random_seed=self.random_seed,
            backend=self.backend,
        )
        # Imputed values on which nothing depends have no score, and no information.
        kept = {one.name for one in chart(self._data.scorer.reading, self.space).layouts}
        unused = [name for name in fisher.blocks if name not in kept]
        return fisher.given(unused) if unused else fisher

    @cached_property
    @public("Fisher kernel")
    def _root(self) -> np.ndarray | sparse.csr_array:
        """R with R Rᵀ a generalised inverse of F, or of its chosen part."""
        information, n = self.information, self._data.scorer.n
        diagonal = information.matrix.diagonal() / n
        scale = np.where(diagonal > 0, diagonal, np.inf) ** -0.5
        if self.metric == "diagonal":
            return sparse.diags_array(scale, format="csr")
        blocks = information.blocks.values() if self.metric == "block" else [slice(None)]
        roots = []
        for block in blocks:
            s = scale[block, None]
            require_memory(48 * len(s) ** 2, "The inverse of F", "Use metric='diagonal'.")
            unit_diagonal = s * information.matrix[block, block].toarray() * s.T / n
            values, vectors = np.linalg.eigh(unit_diagonal)
            inverse_roots = np.where(values > _NULL, values, np.inf) ** -0.5
            roots.append(s * (vectors * inverse_roots) @ vectors.T)
        if len(roots) == 1:
            return roots[0]
        return sparse.block_diag([*map(sparse.csr_array, roots)], "csr")

    @public("Scores")
    def scores(self, X: Any = None) -> np.ndarray:
        """Return the gradient of each unit's log likelihood: a row per unit, a column per label."""
        return _possible(self._data.scores(X))

    @public("Scores")
    def scores_mcse(self, X: Any = None) -> np.ndarray:
        """Return the Monte Carlo standard error of each score: 0 unless the latents are sampled."""
        return np.sqrt(_possible(self._data.for_variances().scores(X)))

    def transform(self, X: Any = None) -> Any:
        """Return features whose dot products are the kernel: a row per unit."""
        features = self.scores(X) if self.metric == "identity" else self.scores(X) @ self._root
        if self.__dict__.get("_sklearn_output_config", {}).get("transform") == "pandas":
            own = isinstance(X, pd.DataFrame) and len(X) == len(features)
            return pd.DataFrame(features, X.index if own else None, self.labels)
        return features

    def __call__(self, X: Any = None, Y: Any = None) -> np.ndarray:
        """Return the kernel between the units of X and those of Y; by default, of X with itself."""
        left = np.asarray(self.transform(X))
        right = left if Y is None or Y is X else np.asarray(self.transform(Y))
        require_memory(8 * len(left) * len(right), "The kernel matrix", "Use .transform instead.")
        return left @ right.T

    # The rest is scikit-learn's protocol.

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Do nothing: the parameters are those of `at`."""
        return self

    def fit_transform(self, X: Any = None, y: Any = None) -> Any:
        return self.transform(X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        return np.array(self.labels, object)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        for name in params.keys() - self.get_params().keys():
            raise unknown_name(name, self.get_params(), "set_params")
        only_metric = params.keys() <= {"metric"}
        changed = copy(self)
        stale = ["_root"] if only_metric else ["_root", "_data", "labels", "information"]
        for name in stale:
            vars(changed).pop(name, None)
        vars(changed).update(params)
        changed._check()
        self.__dict__ = vars(changed)
        return self

    def set_output(self, *, transform: str | None = None) -> Self:
        if transform not in (None, "default", "pandas"):
            raise unknown_name(transform, ["default", "pandas"], "transform=")
        if transform:
            self._sklearn_output_config = {"transform": transform}
        return self

    def __getstate__(self) -> dict[str, Any]:
        """Save the model as it stood when the kernel was made."""
        return vars(self) | {"model": self._data.model}

    def __sklearn_clone__(self) -> Self:
        """Share the model and the work done on it, which no fit changes."""
        if self.metric != "identity":
            _ = self.information
        return copy(self)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags, TransformerTags

        return Tags(None, TargetTags(required=False), TransformerTags(), requires_fit=False)

    def __repr__(self) -> str:
        return f"FisherKernel({len(self.labels):,} features, metric={self.metric!r})"


def _possible(scores: np.ndarray) -> np.ndarray:
    bad = np.flatnonzero(~np.isfinite(scores).all(axis=1))
    if len(bad):
        raise ValueError(
            f"The model gives zero density to unit {listing(map(str, bad))} of the data, so "
            "there is no score. Check that the values lie in the distribution's support."
        )
    return scores
