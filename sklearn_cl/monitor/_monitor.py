"""`Monitor` and `Scorer`, the public API. The other modules work on a `MonitorState`."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import field
from datetime import UTC, datetime
from itertools import chain
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import NotFittedError

from .._calibration.thresholds import is_alarm
from .._utils.formatting import format_list
from .._utils.introspection import get_nested_attribute, is_fitted
from .._utils.labels import BENIGN, UNLABELED
from .._utils.lifecycle import StreamEstimator, rollback_on_error
from .._utils.params import COUNT, FRACTION, SEED, Seed, check_params, estimator, make_rng
from .._utils.state import declare_state
from ..alarms import AlarmRates, IncidentTracker
from ..exceptions import InsufficientDataWarning
from ..io import Flows, family_name
from ..learners import SemiSupervisedClassifier
from ..preprocessing import FlowEncoder, HostContext
from ._chunks import iter_chunks
from ._encoding import InputEncoder
from ._ingestion import FlowIngester
from ._labeling import apply_verdicts, resolve_verdicts
from ._model_interface import MonitorModel
from ._pipeline_adapter import PipelineAdapter, PrefixIndex
from ._reports import Learned, Taught
from ._review import build_review_queue
from ._review_pool import ReviewPool
from ._scoring import StreamScorer
from ._state import MonitorState

MAX_HISTORY_ENTRIES = 10  # files in `history_`
# A model file stores the fields of MonitorState at the monitor's top level, under these keys.
_STATE_FIELDS_BY_KEY = {
    "inputs_": "inputs",
    "model_": "model",
    "seed_": "seed",
    "ledger_": "deduplication_index",
    "recent_": "review_pool",
    "summary_": "column_summary",
    "older_ledger_": "prefix_index",
    "seen_": "family_counts",
    "had_gaps_": "had_imputed_values",
}


@declare_state(
    *_STATE_FIELDS_BY_KEY, "rates_", "history_", "n_samples_seen_", "last_learned_", "last_taught_"
)
@estimator
class Monitor(StreamEstimator):
    """Detect attacks in raw flows, learning from optional labels and a few verdicts a day.

    A monitor composes parts that also work alone: `HostContext` and `FlowEncoder` encode the flows,
    a `SemiSupervisedClassifier` scores them, and `choose_rows` selects those to review. Its memory
    use is bounded however long it runs, and a call that fails leaves it unchanged.

    Parameters
    ----------
    estimator : classifier, optional
        The supervised learner. By default 64 extremely randomised trees.
    false_alarm_rate : float, default=0.001
        The fraction of normal flows that may raise an alarm. A new value applies immediately.
    novelty : bool or detector, default=True
        The detector for attacks that have no verdict yet. True is a `NearestNeighborDetector`.
    context : bool or HostContext, default=True
        Whether to add counts of recent host activity to the features. They are used if the first
        flows have times and addresses.
    buffer_size : int, default=5000
        The number of labelled flows to store, balanced over the attack families.
    random_state : int, RandomState or Generator, optional
        Makes the model and the review queues reproducible.

    Attributes
    ----------
    threshold_ : float or None
        A higher score is an alarm. None until about a hundred normal flows have been learned.
    lowest_rate_ : float
        The minimum false-alarm rate that the number of learned normal flows can resolve.
    features_ : dict
        The type of each feature, in the form of the readers' ``features=``.
    n_samples_seen_ : int
        The number of flows learned.
    last_learned_, last_taught_ : Learned, Taught
        The reports of the latest calls to :meth:`learn` and :meth:`teach`.
    rates_ : AlarmRates
        Prequential rates: each labelled flow is scored before it is learned.
    history_ : list of dict
        The `name`, `when`, `rows`, `false_alarm_rate` and `recall` of the last ten files.

    Examples
    --------
    >>> from sklearn_cl.datasets import make_flow_stream
    >>> flows = make_flow_stream(6000, n_families=1, random_state=0)  # synthetic
    >>> monitor = Monitor(random_state=0).learn(flows[:3000])
    >>> scores = monitor.score(flows[3000:])
    >>> bool(scores["alarm"][flows.y[3000:] == 1].mean() > 0.9)
    True
    """

    estimator: BaseEstimator | None = field(default=None, kw_only=False)
    false_alarm_rate: float = field(default=0.001, kw_only=False)
    novelty: bool | BaseEstimator = True
    context: bool | HostContext = True
    buffer_size: int = 5000
    random_state: Seed = None

    _parameter_constraints: ClassVar[dict] = {
        "estimator": [BaseEstimator, None],
        "false_alarm_rate": [FRACTION],
        "novelty": ["boolean", BaseEstimator],
        "context": ["boolean", HostContext],
        "buffer_size": [COUNT],
        "random_state": SEED,
    }
    _mutable_params: ClassVar[tuple[str, ...]] = ("false_alarm_rate",)

    def learn(
        self, flows: Flows | Iterable[Flows], *, again: bool = False, trust_labels: bool = False
    ) -> Self:
        """Learn labelled, unlabelled or partly labelled flows.

        Duplicate flows are skipped. A new label on a known flow is applied as a verdict.

        Parameters
        ----------
        flows : Flows or iterable of Flows
            The flows, or chunks of them, in the order in which they were logged.
        again : bool, default=False
            Learn known flows instead of skipping them, and trust their labels.
        trust_labels : bool, default=False
            Accept a new attack label even if its flows resemble normal traffic. By default they
            are learned as unlabelled, with a `LabelNoiseWarning`.
        """
        chunks = iter_chunks(flows)
        first_chunk = next(chunks, None)
        if first_chunk is None:
            self.last_learned_ = Learned()
            return self
        with rollback_on_error(self):
            previous_model = self.state_.model if hasattr(self, "state_") else None
            if previous_model is None:
                self._initialize_from_flows(first_chunk)
            with self._begin_transaction() as state:
                ingester = FlowIngester(
                    state,
                    previous_model,
                    self.false_alarm_rate,
                    force=again,
                    trust_labels=trust_labels,
                )
                self._record_report(ingester.ingest_chunks(chain([first_chunk], chunks)))
        if self.threshold_ is None:
            self._warn_on_missing_threshold()
        elif self.lowest_rate_ > self.false_alarm_rate:
            warnings.warn(
                "There are too few normal flows to calibrate a false-alarm rate of "
                f"{self.false_alarm_rate:.2%}. Expect up to about {self.lowest_rate_:.2%} until "
                "more are learned.",
                InsufficientDataWarning,
                stacklevel=2,
            )
        return self

    def score(self, flows: Flows, *, explain: bool = False) -> pd.DataFrame:
        """Score flows as the next in the stream, ignoring labels. The monitor is unchanged.

        Parameters
        ----------
        flows : Flows
            The flows, in the order in which they were logged.
        explain : bool, default=False
            Add the column `drivers`, with the features that contribute most to each alarm.

        Returns
        -------
        DataFrame
            A row for each flow: its `id`; those of `time`, `source`, `source_port`, `destination`,
            `destination_port` and `protocol` that are known; a `score` from 0 to 1; `alarm`; and
            for an alarm the likely `family`, or "new".
        """
        return self.scorer().score(flows, explain=explain)

    def scorer(self, after: Scorer | None = None) -> Scorer:
        """Return a :class:`Scorer`, which scores a stream chunk by chunk."""
        if self.threshold_ is None:
            self._warn_on_missing_threshold()
        return Scorer(self, after)

    def incidents(self, flows: Flows | Iterable[Flows]) -> pd.DataFrame:
        """Score flows, and group their alarms by host and time. The monitor is unchanged.

        Parameters
        ----------
        flows : Flows or iterable of Flows
            The flows, or chunks of them.

        Returns
        -------
        DataFrame
            A row for each incident, most severe first: `id`, `source`, `targets`, `first_time`,
            `last_time`, `flows`, the likely `family` or "new", `severity` and `reason`.
        """
        scorer, tracker = self.scorer(), IncidentTracker()
        for chunk in iter_chunks(flows):
            tracker.add(scorer.score(chunk), chunk.X[self.state_.inputs.encoder.columns_])
        return tracker.incidents()

    def review(self, n: int = 25, *, explain: bool = False) -> pd.DataFrame:
        """Return the learned flows that are most useful to label. The monitor is unchanged.

        Parameters
        ----------
        n : int, default=25
            The maximum number of flows. Up to a fifth may be suspected label errors.
        explain : bool, default=False
            Add the column `drivers`, with the features that contribute most to each score.

        Returns
        -------
        DataFrame
            The columns of :meth:`score`, `why` each flow was selected, any `earlier_verdict`, and
            its features and host context.
        """
        self._check_fitted()
        if not isinstance(n, Integral) or n < 0:
            raise ValueError(f"n must be a non-negative integer; got {n!r}.")
        check_params(self)
        return build_review_queue(
            self.state_,
            self.false_alarm_rate,
            int(n),
            n_samples_seen=self.n_samples_seen_,
            explain=explain,
        )

    def teach(
        self, verdicts: Mapping[str, str | None], flows: Flows | Iterable[Flows] | None = None
    ) -> Self:
        """Apply verdicts and refit. A later verdict on a flow replaces the earlier one.

        Parameters
        ----------
        verdicts : dict or Series
            Maps the id of a flow or an incident to "benign", the name of an attack, or None to
            withdraw a verdict. Values are parsed by :func:`~sklearn_cl.datasets.read_verdict`.
            An incident's verdict applies to a sample of 100 of its alarms.
        flows : Flows or iterable of Flows, optional
            Searched for ids that are not in the review pool. The pool stores 20,000 learned flows,
            including all those of the last call to :meth:`learn` if it had at most 15,000.
        """
        self._check_fitted()
        if not hasattr(verdicts, "items"):
            raise ValueError('verdicts must map ids to verdicts, as in {queue["id"][0]: "benign"}.')
        if not len(verdicts):
            self.last_taught_ = Taught()
            return self
        check_params(self)
        records = resolve_verdicts(self.state_, self.false_alarm_rate, verdicts, flows)
        with self._begin_transaction() as state:
            self.last_taught_ = apply_verdicts(state, records)
            if self.last_taught_.n_unchanged < len(records):
                state.model.refit()
        return self

    def forget(self, family: str) -> Self:
        """Delete all stored data of an attack family. Its files can then be learned again.

        Parameters
        ----------
        family : str
            A name from :meth:`contents`.
        """
        self._check_fitted()
        family_counts = self.state_.family_counts
        attack_families = [name for name in family_counts if name not in (BENIGN, UNLABELED)]
        name = family if family in family_counts else family_name(family)
        if name not in attack_families:
            raise ValueError(
                f"The model has no attack family {name!r}. "
                f"It has {format_list(attack_families, 50) or 'none'}."
            )
        with self._begin_transaction() as state:
            state.model.forget(name)
            state.deduplication_index.invalidate_labels(name)
            state.review_pool.remove_family(name)
            state.prefix_index = None  # its digests cover the rows of all families together
            del state.family_counts[name]
        if attack_families == [name]:
            effect = "no alarms" if self.threshold_ is None else "alarms only on novel flows"
            warnings.warn(
                f"No attack family remains, so the model raises {effect}.",
                InsufficientDataWarning,
                stacklevel=2,
            )
        return self

    def contents(self) -> pd.DataFrame:
        """Return a row for each family, the most frequent first.

        The columns are the numbers of flows `seen` and `stored`, the prequential recall
        `caught_on_arrival`, and the current recall on the stored flows, `caught`.
        """
        self._check_fitted()
        model = self.state_.model
        stored = model.stored_rows()
        attacks = stored.take(stored["name"] != BENIGN)
        scores = model.attack_scores(attacks["X"]) if len(attacks) else np.empty(0)
        recall = pd.Series(is_alarm(scores, self.threshold_)).groupby(attacks["name"]).mean()
        counts = pd.Series(self.state_.family_counts, dtype=int).sort_values(ascending=False)
        table = counts.to_frame("seen").rename_axis("family")
        return table.assign(
            stored=pd.Series(stored["name"]).value_counts().reindex(table.index, fill_value=0),
            caught_on_arrival=self.rates_.per_family()["recall"],
            caught=recall,
        )

    @classmethod
    def from_pipeline(cls, pipeline: Any, metadata: dict[str, Any] | None = None) -> Self:
        """Convert a fitted pipeline to a monitor with the same scores and learning algorithm.

        It has no host context, and cannot withdraw a verdict.

        Parameters
        ----------
        pipeline : Pipeline
            A `FlowEncoder`, then an `AlarmClassifier` or a detector. It is copied.
        metadata : dict, optional
            The metadata that the ``sklearn-cl`` command of release 0.1 saved with the pipeline.
        """
        steps = [step for _, step in getattr(deepcopy(pipeline), "steps", [])]
        has_threshold = len(steps) == 2 and is_fitted(steps[1]) and hasattr(steps[1], "threshold_")
        if not (has_threshold and hasattr(steps[0], "feature_names_in_")):
            raise ValueError(
                "This model cannot be converted to a monitor. Create one with sklearn-cl learn or "
                "Monitor, or fit make_stream_pipeline(FlowEncoder(), AlarmClassifier(learner))."
            )
        (encoder, final_step), metadata = steps, metadata or {}
        monitor = cls(**PipelineAdapter.get_monitor_params(final_step), context=False)
        with monitor._reset_state():
            state = monitor._initialize_state(
                InputEncoder(encoder, None), PipelineAdapter(final_step)
            )
            get_contents = get_nested_attribute(final_step, "buffer_contents")
            counts = (
                get_contents().groupby("family")["seen"].sum().to_dict() if get_contents else {}
            )
            state.family_counts = {str(name): n for name, n in metadata.get("seen", counts).items()}
            monitor.n_samples_seen_ = final_step.n_samples_seen_
            monitor.history_ = metadata.get("files", [])
            monitor.rates_ = getattr(final_step, "lifetime_", AlarmRates())
            if "ledger" in metadata:
                state.prefix_index = PrefixIndex(metadata["ledger"])
        return monitor

    @property
    def threshold_(self) -> float | None:
        self._check_fitted()
        check_params(self)
        return self.state_.model.threshold_at(self.false_alarm_rate)

    @property
    def lowest_rate_(self) -> float:
        return self.state_.model.lowest_rate_

    @property
    def features_(self) -> dict[str, Any]:
        encoder = self.state_.inputs.encoder
        dtypes = ["category" if is_text else float for is_text in encoder.is_text_]
        return dict(zip(encoder.columns_, dtypes, strict=True))

    def _initialize_from_flows(self, flows: Flows) -> None:
        with self._reset_state():
            context = None
            if self.context is not False:
                context = HostContext() if self.context is True else clone(self.context)
                context.start(flows)
            inputs = InputEncoder(FlowEncoder().fit(flows.X), context)
            model = SemiSupervisedClassifier(
                self.estimator,
                novelty=self.novelty,
                buffer_size=self.buffer_size,
                n_context=len(inputs.context_names),
            )
            state = self._initialize_state(inputs, model)
            model.set_params(random_state=state.seed)

    def _initialize_state(self, inputs: InputEncoder, model: MonitorModel) -> MonitorState:
        seed = int(make_rng(self.random_state).integers(2**31))
        self.state_: MonitorState = MonitorState(inputs, model, ReviewPool(inputs), seed)
        self.history_: list[dict[str, Any]] = []
        self.rates_ = AlarmRates()
        self.n_samples_seen_ = 0
        return self.state_

    def __getstate__(self) -> dict[str, Any]:
        attributes = dict(super().__getstate__())
        if (state := attributes.pop("state_", None)) is not None:
            attributes |= {key: getattr(state, name) for key, name in _STATE_FIELDS_BY_KEY.items()}
        return attributes

    def __setstate__(self, state: dict[str, Any]) -> None:
        attributes = dict(state)
        if "model_" in attributes:
            fields = {name: attributes.pop(key) for key, name in _STATE_FIELDS_BY_KEY.items()}
            attributes["state_"] = MonitorState(**fields)
        super().__setstate__(attributes)

    @contextmanager
    def _begin_transaction(self) -> Iterator[MonitorState]:
        """Yield a copy of the state to mutate, so that rollback and scorers keep the original."""
        with rollback_on_error(self):
            self._apply_param_changes()
            self.state_ = self.state_.copy_for_update()
            yield self.state_

    def _record_report(self, report: Learned) -> None:
        self.last_learned_ = report
        if not report.n_new + report.n_late_labels:
            return
        self.state_.review_pool.n_calls += 1
        self.n_samples_seen_ += report.n_new
        self.rates_ += report.rates
        file_reports = {name: part for name, part in report.by_source.items() if part.n_new}
        if len(file_reports) > MAX_HISTORY_ENTRIES // 2:  # hourly logs would evict earlier days
            file_reports = {format_list(file_reports, 1): report}
        entries = [
            {
                "name": name,
                "when": f"{datetime.now(UTC):%Y-%m-%d %H:%M}",
                "rows": file_report.n_new,
                "false_alarm_rate": file_report.rates.false_alarm_rate,
                "recall": file_report.rates.recall,
            }
            for name, file_report in file_reports.items()
        ]
        self.history_ = [*self.history_, *entries][-MAX_HISTORY_ENTRIES:]

    def _warn_on_missing_threshold(self) -> None:
        missing = "known attack" if self.novelty is False else "baseline of normal traffic"
        warnings.warn(
            f"The model has no {missing} yet, so it raises no alarms. Learn more flows.",
            InsufficientDataWarning,
            stacklevel=3,
        )

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError("This Monitor is not fitted yet. Call learn(flows) first.")


class Scorer(StreamScorer):
    """Scores consecutive chunks with a continuous host context. See :meth:`Monitor.scorer`.

    It uses the model as of its creation, even if the monitor learns more.

    Parameters
    ----------
    monitor : Monitor
        A fitted monitor.
    after : Scorer, optional
        The scorer of an earlier model, whose stream this one continues.

    Examples
    --------
    >>> from sklearn_cl import Monitor
    >>> from sklearn_cl.datasets import make_flow_stream
    >>> flows = make_flow_stream(900, random_state=0)
    >>> scorer = Monitor().learn(flows[:500]).scorer()
    >>> [len(scorer.score(chunk)) for chunk in (flows[500:600], flows[600:])]
    [100, 300]
    """

    def __init__(self, monitor: Monitor, after: Scorer | None = None) -> None:
        monitor._check_fitted()
        check_params(monitor)
        super().__init__(monitor.state_, monitor.false_alarm_rate, after)
