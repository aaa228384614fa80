"""Ranking of a search's candidates, with significance tests and explanatory notes.

`params` has one dict per candidate, and `scores` has the shape (n_candidates, n_seeds, n_splits).
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import product
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import studentized_range

from .._utils.formatting import format_list
from .._utils.introspection import get_nested_attribute

CONFIDENCE_LEVEL = 0.95  # of Tukey's test; bounds the family-wise error rate at 5%
STANDING_TIED = "tied for best"
STANDING_WITHIN_NOISE = "within noise"
STANDING_NOISE_UNKNOWN = "lower, noise unknown"


def summarize_candidates(params: list[dict], scores: np.ndarray) -> pd.DataFrame:
    """Return one row per candidate, best first, indexed by its index in the grid."""
    seed_means = pd.DataFrame(scores.mean(axis=2))
    table = pd.DataFrame(params).assign(
        mean=seed_means.mean(axis=1, skipna=False), seed_std=seed_means.std(axis=1)
    )
    table["standing"] = _classify_candidates(scores, table["mean"].idxmax())
    return table.sort_values("mean", ascending=False, kind="stable")


def build_tie_notes(params: list[dict], table: pd.DataFrame) -> list[str]:
    tied = table.index[table["standing"] == STANDING_TIED]
    if tied.empty:
        return []
    return [
        f"{len(tied)} settings tie for best, with the same score in every run: "
        f"{_format_candidates(params, tied)}. best_params_ is only the first of them."
    ]


def build_noise_notes(params: list[dict], table: pd.DataFrame) -> list[str]:
    if (table["standing"] == STANDING_NOISE_UNKNOWN).any():
        return ["With one run of each setting, the noise is unknown. Use more seeds or splits."]
    within_noise = table.index[table["standing"] == STANDING_WITHIN_NOISE]
    if within_noise.empty:
        return []
    return [f"The gap to the best is within noise for: {_format_candidates(params, within_noise)}."]


def generate_gamma_notes(
    params: list[dict], scores: np.ndarray, fit_candidate: Callable[[dict], Any]
) -> Iterator[str]:
    """Explain each tie among values of gamma, using the buffer policy of a refitted model."""
    for name, candidate_indices in _iter_gamma_ties(params, scores):
        largest_gamma_params = max(
            (params[index] for index in candidate_indices), key=lambda candidate: candidate[name]
        )
        policy: Any = getattr(
            get_nested_attribute(fit_candidate(largest_gamma_params), "buffer_"), "policy", None
        )
        if not hasattr(policy, "why_gamma_was_idle"):  # another gamma, such as an SVM's
            return
        values = format_list(params[index][name] for index in candidate_indices)
        other_params = _format_params(
            {key: value for key, value in largest_gamma_params.items() if key != name}
        )
        subject = f"gamma ({values})" + (f" at {other_params}" if other_params else "")
        if reason := policy.why_gamma_was_idle():
            yield f"{subject} had no effect: {reason.rstrip('.')}."
        else:
            yield f"{subject} changed the buffer, but not the score."


def _iter_gamma_ties(params: list[dict], scores: np.ndarray) -> Iterator[tuple[str, list[int]]]:
    """Yield gamma's full parameter name, and the indices of tied candidates that vary only it."""
    names = {name for candidate in params for name in candidate if name.split("__")[-1] == "gamma"}
    for name, tied in product(sorted(names), _group_tied_candidates(scores)):
        indices_by_other_params = defaultdict(list)
        for index in tied:
            if isinstance(params[index].get(name), Real):
                indices_by_other_params[repr(params[index] | {name: None})].append(index)
        yield from (
            (name, candidate_indices)
            for candidate_indices in indices_by_other_params.values()
            if len(candidate_indices) > 1
        )


def _format_candidates(params: list[dict], candidate_indices: Iterable[int]) -> str:
    return format_list(
        (f"({_format_params(params[index])})" for index in candidate_indices), limit=6
    )


def _format_params(candidate: dict) -> str:
    return ", ".join(f"{name.split('__')[-1]}={value}" for name, value in candidate.items())


def _group_tied_candidates(scores: np.ndarray) -> list[list[int]]:
    """Group the indices of the candidates that have the same score in every run."""
    groups: dict[bytes, list[int]] = {}
    for index, runs in enumerate(scores):
        if not np.isnan(runs).any():
            groups.setdefault(runs.round(12).tobytes(), []).append(index)
    return list(groups.values())


def _classify_candidates(scores: np.ndarray, best_index: int) -> list[str]:
    """Return each candidate's standing relative to the best one."""
    # With a single seed, the splits are the only repeated measurements.
    repeats = scores.mean(axis=2) if scores.shape[1] > 1 else scores[:, 0]
    groups = _group_tied_candidates(scores)
    distinct_repeats = repeats[[group[0] for group in groups]]
    standings = ["failed"] * len(scores)
    for group in groups:
        differences = repeats[best_index] - repeats[group[0]]
        if best_index in group:
            standing = STANDING_TIED if len(group) > 1 else "best"
        elif len(differences) == 1:
            standing = STANDING_NOISE_UNKNOWN
        else:
            standing = (
                "worse"
                if differences.mean() > _compute_critical_difference(differences, distinct_repeats)
                else STANDING_WITHIN_NOISE
            )
        for index in group:
            standings[index] = standing
    return standings


def _compute_critical_difference(differences: np.ndarray, repeats: np.ndarray) -> float:
    """Return the largest mean difference that is not significant by Tukey's test.

    The test corrects for the best candidate being selected among many. If the pair's own variance
    exceeds the pooled one, it is used instead.
    """
    n_candidates, n_repeats = repeats.shape
    degrees_of_freedom = (n_candidates - 1) * (n_repeats - 1)
    residuals = (
        repeats - repeats.mean(axis=0) - repeats.mean(axis=1, keepdims=True) + repeats.mean()
    )
    variance = max(np.sum(residuals**2) / degrees_of_freedom, differences.var(ddof=1) / 2)
    return _compute_critical_range(n_candidates, degrees_of_freedom) * np.sqrt(variance / n_repeats)


@cache  # each call takes SciPy about 0.1 s
def _compute_critical_range(n_candidates: int, degrees_of_freedom: int) -> float:
    return float(studentized_range.ppf(CONFIDENCE_LEVEL, n_candidates, degrees_of_freedom))
