"""The implementation of `Monitor.review`: select the flows whose labels to query."""

import math

import numpy as np
import pandas as pd

from .._calibration.thresholds import is_alarm
from .._utils.labels import UNLABELED
from .._utils.table import Table
from ._model_interface import MonitorModel
from ._review_pool import extract_endpoints, extract_features
from ._scoring import StreamScorer
from ._state import MonitorState

# Maximum fractions of the queue, which leave most of it to the model's query strategy.
MAX_LABEL_ERROR_FRACTION = 0.2
MAX_SWEEP_FRACTION = 0.2
SWEEP_COLUMN_PREFIX = "source_port_hosts"
MIN_SWEEP_HOSTS = 20  # hosts that one source must contact on one port to count as a sweep


def build_review_queue(
    state: MonitorState,
    false_alarm_rate: float,
    n_flows: int,
    *,
    n_samples_seen: int,
    explain: bool,
) -> pd.DataFrame:
    """Return up to `n_flows` flows: suspected label errors, sweeps, then the model's queries.

    `n_samples_seen` is part of the random seed, so the sample changes only after learning.
    """
    records, model = state.review_pool.flows, state.model
    label_errors = records.take(np.isin(records["key"], model.doubted_keys_)).drop_duplicates()
    label_errors = label_errors.take(slice(math.ceil(MAX_LABEL_ERROR_FRACTION * n_flows)))
    sweeps = _find_unlabeled_sweeps(state).take(slice(int(MAX_SWEEP_FRACTION * n_flows)))
    parts = [
        label_errors.assign(why="the verdicts on similar flows contradict this one"),
        sweeps.assign(why="its source reached many hosts on a port that has no verdict yet"),
    ]
    candidates = records.take(records["verdict"] == UNLABELED).drop_keys(sweeps["key"])
    if len(candidates) and (n_remaining := n_flows - len(label_errors) - len(sweeps)):
        rng = np.random.default_rng([state.seed, n_samples_seen, len(candidates)])
        indices = model.choose_rows(candidates["X"], n_remaining, rng)
        queries = candidates.take(indices).drop_duplicates()
        parts.append(queries.assign(why=_explain_queries(model, false_alarm_rate, queries["X"])))
    return _build_review_table(state, false_alarm_rate, parts[0].append(*parts[1:]), explain)


def _find_unlabeled_sweeps(state: MonitorState) -> Table:
    """Return one record for each swept port without a verdict, by descending host count.

    Worms, spam and horizontal scans are sweeps, although each flow alone is an ordinary failed
    connection.
    """
    records, names = state.review_pool.flows, state.inputs.context_names
    columns = [
        index - len(names)
        for index, name in enumerate(names)
        if name.startswith(SWEEP_COLUMN_PREFIX)
    ]
    if not columns:
        return records.take(slice(0))
    n_hosts = records["X"][:, columns].max(axis=1)
    sweeps = records.take(np.argsort(-n_hosts, kind="stable")[: np.sum(n_hosts >= MIN_SWEEP_HOSTS)])
    ports = pd.Series(sweeps["destination_port"])
    has_verdict = ports.isin(ports[sweeps["verdict"] != UNLABELED])
    largest_sweeps = sweeps.take((~has_verdict & ~ports.duplicated()).to_numpy())
    if not len(largest_sweeps):
        return largest_sweeps
    return largest_sweeps.take(state.model.assess(largest_sweeps["X"]).probability < 0.5)


def _explain_queries(model: MonitorModel, false_alarm_rate: float, X: np.ndarray) -> np.ndarray:
    """Return the text of the column `why` for rows that the query strategy selected."""
    scores = model.assess(X)
    conditions = {
        "looks like a known attack, in a form that has no verdict yet": scores.probability >= 0.6,
        "the model cannot tell whether it is an attack": scores.probability >= 0.15,
        "unlike normal traffic": is_alarm(scores.score, model.threshold_at(false_alarm_rate)),
    }
    default = "stands for a kind of traffic that has no verdict yet"
    return np.select(list(conditions.values()), list(conditions), default).astype(object)


def _build_review_table(
    state: MonitorState, false_alarm_rate: float, queue: Table, explain: bool
) -> pd.DataFrame:
    scorer, inputs = StreamScorer(state, false_alarm_rate), state.inputs
    endpoints, features = extract_endpoints(queue), extract_features(queue, inputs)
    table = scorer.table(queue["key"], endpoints, queue["X"])
    table["why"] = pd.array(queue["why"], dtype="str")
    table["earlier_verdict"] = np.where(queue["verdict"] == UNLABELED, "", queue["verdict"])
    if explain:
        table["drivers"] = scorer.drivers(features, queue["X"])
    reserved_names = [*table, *inputs.context_names, "verdict"]
    features = features.drop(columns=endpoints.columns, errors="ignore")
    features = features.rename(columns={name: f"{name}_feature" for name in reserved_names})
    return pd.concat([table, features, inputs.extract_context_counts(queue["X"])], axis=1)
