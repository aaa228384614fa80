"""A time-ordered grid search, repeated over seeds, with significance tests between candidates."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from time import perf_counter
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, clone, is_classifier
from sklearn.model_selection import GridSearchCV, ParameterGrid, check_cv
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

from .._utils.families import to_binary_labels
from .._utils.introspection import get_nested_attribute
from .._utils.labels import SkippedRowsReporter
from .._utils.scoring import compute_attack_scores
from .._utils.seeds import clone_with_seed, get_seeds
from ..exceptions import EvaluationWarning
from ._estimators import supports_unlabeled
from ._family_recall_scorer import FamilyRecallScorer
from ._metrics import FALSE_ALARM_RATE, detection_metrics
from ._ranking import build_noise_notes, build_tie_notes, generate_gamma_notes, summarize_candidates
from ._scorers import Scorers, choose_scorers, has_family_parameter
from ._stream_rows import StreamRows
from ._stream_split import StreamSplit

Split = tuple[np.ndarray, np.ndarray]


def grid_search(
    estimator: Any,
    param_grid: dict | list[dict],
    X: Any,
    y: ArrayLike,
    *,
    family: ArrayLike | None = None,
    scoring: Any = None,
    seeds: int | Iterable[int] = 3,
    cv: Any = None,
    false_alarm_rate: float = FALSE_ALARM_RATE,
    **options: Any,
) -> GridSearchCV:
    """Fit scikit-learn's ``GridSearchCV`` in time order, and test which candidates differ.

    It emits an ``EvaluationWarning`` if ``gamma`` had no effect, or if the best candidate ties with
    others. A forest uses its buffer only between calls, so when the grid varies the buffer, each
    split's rows are passed to it in several ``partial_fit`` calls.

    Parameters
    ----------
    estimator : classifier or pipeline
        The model to tune.
    param_grid : dict or list of dict
        The parameter values to search.
    X : array-like of shape (n_rows, ...)
        The rows, oldest first.
    y : array-like of shape (n_rows,)
        Labels of any type. Rows with -1 are excluded from scoring, and are passed only to an
        estimator that learns from unlabelled rows.
    family : array-like of shape (n_rows,), default=None
        The attack type of each row. It is passed to the scorer and estimator if they accept it.
    scoring : str or callable, default=None
        Any scikit-learn scorer. By default family recall, or accuracy for non-intrusion data, as in
        :func:`evaluate_tasks`.
    seeds : int or list of int, default=3
        The seeds, or their number, starting at the estimator's own seed or at 0. Each replaces
        every ``random_state``, and the first is used for ``best_estimator_``. An estimator without
        a ``random_state`` is run once.
    cv : splitter, default=StreamSplit()
        Splits whose test rows lack attacks or benign traffic have no recall, and are skipped.
    false_alarm_rate : float, default=0.01
        The maximum fraction of benign rows that may be flagged when family recall is computed.
    **options : dict
        Passed to ``GridSearchCV``, such as ``n_jobs`` or ``refit``.

    Returns
    -------
    GridSearchCV
        The fitted search, in which every score is a mean over the seeds. It also has:

        ``summary_``
            A DataFrame with one row per candidate, best first: the ``mean``, the ``seed_std``, and
            its ``standing``: "best", "tied for best", "within noise" or "worse". "worse" means
            significant by Tukey's test at 95%, over the seeds or, with one seed, over the splits.
        ``notes_``
            Sentences that report ties, differences within noise, and why ``gamma`` had no effect.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sklearn_cl.datasets import make_flow_stream
    >>> flows = make_flow_stream(4000, random_state=0)
    >>> X, tree = flows.X.select_dtypes("number"), DecisionTreeClassifier(random_state=0)
    >>> search = grid_search(tree, {"max_depth": [1, 5]}, X, flows.y, family=flows.family)
    >>> search.summary_[["max_depth", "standing"]]
       max_depth standing
    1          5     best
    0          1    worse
    """
    rows = StreamRows.from_arrays(X, y, family)
    scorers = choose_scorers(scoring, estimator, rows.y)
    is_trainable = rows.is_labeled | supports_unlabeled(estimator)
    if is_classifier(estimator):
        reporter = SkippedRowsReporter("search with GridSearchCV and benign_label=None")
        reporter.report_rows(~is_trainable & pd.notna(rows.y), rows.family)
    splits = _make_scorable_splits(StreamSplit() if cv is None else cv, rows, is_trainable, scorers)
    scorer, refit = (
        _make_search_scorer(scoring, scorers, false_alarm_rate),
        options.pop("refit", True),
    )

    searches = []
    for model, grids in _make_seeded_configurations(estimator, param_grid, seeds):
        search_estimator = (
            _BlockwiseClassifier(model) if _needs_blockwise_fit(model, grids) else model
        )
        search = GridSearchCV(
            search_estimator, grids, scoring=scorer, cv=splits, refit=False, **options
        )
        _fit_with_routing(search, rows)
        search.estimator = model  # remove any _BlockwiseClassifier wrapper
        searches.append(search)
    search = searches[0]
    scores = _aggregate_seed_results(
        search, [seed_search.cv_results_ for seed_search in searches], refit
    )
    if refit:
        _refit_best_estimator(
            search.set_params(refit=refit), rows.take(np.flatnonzero(is_trainable))
        )

    params = search.cv_results_["params"]
    largest_train_set = rows.take(max((train for train, _ in splits), key=len))
    search.summary_ = summarize_candidates(params, scores)
    notes_on_ties = build_tie_notes(params, search.summary_)
    notes_on_gamma = list(
        generate_gamma_notes(params, scores, partial(_fit_candidate, search, largest_train_set))
    )
    search.notes_ = [*notes_on_ties, *build_noise_notes(params, search.summary_), *notes_on_gamma]
    if notes_on_ties or notes_on_gamma:
        warnings.warn(" ".join([*notes_on_ties, *notes_on_gamma]), EvaluationWarning, stacklevel=2)
    return search


def _fit_with_routing(model: Any, rows: StreamRows) -> Any:
    """Fit a model or a search, with ``family=`` if any component requests it."""
    with config_context(enable_metadata_routing=True):
        if rows.family is not None and get_routing_for_object(model).consumes("fit", ["family"]):
            return model.fit(rows.X, rows.y, family=rows.family)
        return model.fit(rows.X, rows.y)


def _fit_candidate(search: GridSearchCV, rows: StreamRows, candidate_params: dict[str, Any]) -> Any:
    return _fit_with_routing(
        clone(search.estimator).set_params(**clone(candidate_params, safe=False)), rows
    )


def _refit_best_estimator(search: GridSearchCV, rows: StreamRows) -> None:
    start = perf_counter()
    search.best_estimator_ = _fit_candidate(search, rows, search.best_params_)
    search.refit_time_ = perf_counter() - start
    if hasattr(search.best_estimator_, "feature_names_in_"):
        search.feature_names_in_ = search.best_estimator_.feature_names_in_


def _make_scorable_splits(
    cv: Any, rows: StreamRows, is_trainable: np.ndarray, scorers: Scorers
) -> list[Split]:
    """Return the splits that can be scored, restricted to trainable and labelled test rows."""
    splits = check_cv(cv).split(rows.X, rows.y)
    splits = [(train[is_trainable[train]], test[rows.is_labeled[test]]) for train, test in splits]
    if scorers.is_intrusion:
        is_attack = to_binary_labels(rows.y, scorers.benign_label)
        splits = [(train, test) for train, test in splits if len(set(is_attack[test])) == 2]
    if not splits:
        raise ValueError("No split tests both attacks and benign rows. Pass more rows in X and y.")
    return splits


def _make_search_scorer(scoring: Any, scorers: Scorers, false_alarm_rate: float) -> Any:
    if not (scoring is None or isinstance(scoring, str) or callable(scoring)):
        raise ValueError(
            f"scoring must be a single scorer; got {scoring!r}. For several, use GridSearchCV."
        )
    if scorers.chosen == "family_recall":
        return FamilyRecallScorer(false_alarm_rate)
    if get_routing_for_object(scoring).consumes("score", ["family"]):
        return scoring
    return _PrimaryMetricScorer(scorers)


@dataclass
class _PrimaryMetricScorer:
    """A scorer that computes ``scorers.chosen`` as :func:`evaluate_tasks` does."""

    scorers: Scorers

    def __call__(self, model: Any, X: Any, y: np.ndarray, family: Any = None) -> float:
        metric, benign_label = self.scorers.chosen, self.scorers.benign_label
        if self.scorers.functions:
            return self.scorers.compute_scores(model, X, y, family)[metric]
        scores = compute_attack_scores(model, X, benign_label=benign_label)
        return detection_metrics(y, scores, benign_label=benign_label)[metric]

    def get_metadata_routing(self) -> MetadataRequest:
        request = MetadataRequest(owner=type(self).__name__)
        if any(map(has_family_parameter, self.scorers.functions.values())):
            request.score.add_request(param="family", alias=True)
        return request


def _make_seeded_configurations(
    estimator: Any, param_grid: Any, seeds: int | Iterable[int]
) -> list[tuple[Any, Any]]:
    """Return a seeded estimator and grid for each seed, also seeding estimators in the grid."""
    grids = ParameterGrid(param_grid).param_grid
    grid_values = [value for grid in grids for choices in grid.values() for value in choices]
    existing_seeds = [
        seed for component in (estimator, *grid_values) for seed in get_seeds(component).values()
    ]
    if not isinstance(seeds, Iterable):
        first_seed = next((int(seed) for seed in existing_seeds if isinstance(seed, Integral)), 0)
        seeds = range(first_seed, first_seed + seeds)
    if not (seeds := list(seeds)):
        raise ValueError("seeds must be at least 1, or a list of seeds.")
    if not existing_seeds or any(name.endswith("random_state") for grid in grids for name in grid):
        return [(estimator, grids)]

    def seed_grid(grid: Mapping, seed: int) -> dict:
        return {
            name: [clone_with_seed(value, seed) if get_seeds(value) else value for value in choices]
            for name, choices in grid.items()
        }

    return [
        (clone_with_seed(estimator, seed), [seed_grid(grid, seed) for grid in grids])
        for seed in seeds
    ]


def _aggregate_seed_results(search: GridSearchCV, results: list[dict], refit: Any) -> np.ndarray:
    """Store the means of `results` in `search`, and return scores by candidate, seed and split."""
    keys = [f"split{split_index}_test_score" for split_index in range(search.n_splits_)]
    scores = np.array([[result[key] for key in keys] for result in results]).transpose(2, 0, 1)
    merged = dict(results[0])
    for key in merged:
        if key.startswith(("split", "mean_")):
            merged[key] = np.mean([result[key] for result in results], axis=0)
    means = pd.Series(merged["mean_test_score"])
    if means.isna().all():
        raise ValueError("No candidate could be scored on every split. See the preceding warnings.")
    for subset in ("test", "train") if search.return_train_score else ("test",):
        split_scores = [
            merged[f"split{split_index}_{subset}_score"] for split_index in range(search.n_splits_)
        ]
        merged[f"std_{subset}_score"] = np.std(split_scores, axis=0)
    ranks = means.rank(method="min", ascending=False, na_option="bottom")
    merged["rank_test_score"] = ranks.to_numpy(np.int32)

    search.cv_results_ = merged
    search.best_index_ = refit(merged) if callable(refit) else int(means.idxmax())
    search.best_params_ = merged["params"][search.best_index_]
    search.best_score_ = means[search.best_index_]
    return scores


def _needs_blockwise_fit(estimator: Any, grids: list[dict]) -> bool:
    """Return whether the grids vary a buffer that a single ``fit`` call would not use."""
    names = [name for grid in grids for name in grid]
    varies_buffer = any("buffer_size" in name or "buffer_policy" in name for name in names)
    return (
        varies_buffer
        and hasattr(estimator, "partial_fit")
        and bool(get_nested_attribute(estimator, "blocks"))
    )


class _BlockwiseClassifier(ClassifierMixin, BaseEstimator):
    """A wrapper that calls ``partial_fit`` on each block from the estimator's ``blocks`` method."""

    __metadata_request__fit = {"family": True}

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def set_params(self, **params: Any) -> Self:
        self.estimator.set_params(**params)
        return self

    def fit(self, X: Any, y: Any, family: Any = None) -> Self:
        rows = StreamRows.from_arrays(X, y, family)
        for block in map(rows.take, get_nested_attribute(self.estimator, "blocks")(len(rows))):
            self.estimator.partial_fit(block.X, block.y, family=block.family)
        return self

    def __getattr__(self, name: str) -> Any:
        # Delegate what scorers use. partial_fit also lets `get_nested_attribute` unwrap this class.
        if name not in ("attack_scores", "classes_", "partial_fit", "predict", "predict_proba"):
            raise AttributeError(name)
        return getattr(self.estimator, name)
