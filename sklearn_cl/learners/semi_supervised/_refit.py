"""Making a new scoring model from the stored rows: the learner, the detector and the threshold."""

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from ..._calibration.label_noise import (
    doubted_labels,
    find_contradicted_verdicts,
    find_mislabeled_attacks,
)
from ..._calibration.thresholds import Threshold
from ..._utils.distances import LogScaler
from ..._utils.labels import NO_LABEL
from ..._utils.scoring import compute_attack_scores
from ..._utils.table import Table, is_member
from ...alarms import NearestAttackIndex
from ._fit_learner import fit_learner
from ._novelty import Novelty
from ._pseudo_labeling import forest_of_verdicts, presumed_benign
from ._scoring_model import ScoringModel

PRESUMED_WEIGHT = 0.2  # of a row that is only presumed benign, against one with a verdict
MAX_PRESUMED = 5000
MIN_ROWS = 30  # of normal traffic, to learn from and again to hold out
MIN_LABELS_TO_SPARE = 100  # with fewer benign labels, none is held out
N_REFERENCES = 1500
MIN_FAIR_ROWS = 300  # with fewer, skewed samples help to set the threshold
N_USUAL = 1000


def refit(
    sample: Table,
    labelled: Table,
    *,
    learner: BaseEstimator,
    detector: BaseEstimator | None,
    n_context: int,
    rng: np.random.Generator,
) -> ScoringModel:
    """Fit on tables with a column `benign`. `labelled` also has `chosen` and `confirmed`."""
    model = ScoringModel(sample["X"].shape[1])
    # A file's few wrong labels are left out until a verdict on each confirms it.
    is_wrong = (
        find_mislabeled_attacks(labelled["X"], labelled["benign"]).confirmed & ~labelled["chosen"]
    )
    wrong, labelled = labelled["key"][is_wrong], labelled.take(~is_wrong)
    sample = sample.take(~(sample["benign"] & is_member(sample["key"], wrong)))
    to_recheck = _to_recheck(labelled, sample)
    model.doubted, trusted = np.concatenate([to_recheck, wrong]), labelled.drop_keys(to_recheck)
    model.attacks = _examples(trusted.take(~trusted["benign"]))

    others = sample.drop_keys(labelled["key"][labelled["chosen"]])
    is_normal, is_unlabelled = others["benign"].copy(), others["label"] == NO_LABEL
    unlabelled = others.take(is_unlabelled)
    model.verdict_forest = forest = forest_of_verdicts(trusted, unlabelled, rng)
    is_normal[is_unlabelled] = presumed_benign(unlabelled, trusted, forest, n_context)
    normal = others.take(is_normal & _is_fairly_sampled(others))
    learned, held_out = _split(normal)

    model.references = references = _references(trusted, learned)
    if detector is not None and min(len(references), len(held_out)) >= MIN_ROWS:
        model.novelty = Novelty(detector, references, held_out["X"], n_context, normal["time"])
    if len(model.attacks):
        model.resemblance = NearestAttackIndex(model.attacks, references)
    if not labelled["benign"].all():
        model.learner = fit_learner(learner, _training_rows(labelled, learned, held_out), rng)

    if len(held_out) >= MIN_ROWS and (model.learner is not None or model.novelty is not None):
        model.benign_scores = Threshold(_trusted_scores(model, held_out))
    if len(sample):
        model.usual_scores = model.assess(sample["X"][:N_USUAL]).score
    return model


def _references(verdicts: Table, normal: Table) -> np.ndarray:
    vouched = verdicts["X"][verdicts["chosen"] & verdicts["benign"]][: N_REFERENCES // 5]
    # Twice, as no row is its own neighbour, and a verdict must clear the very row it is on.
    return np.concatenate([vouched, vouched, normal["X"]])[:N_REFERENCES]


def _training_rows(labelled: Table, normal: Table, held_out: Table) -> Table:
    """Return the labelled rows that are not held out, and then some that are presumed benign."""
    taught = labelled.drop_keys(np.setdiff1d(held_out["key"], normal["key"]))
    presumed = normal.take(np.flatnonzero(normal["label"] == NO_LABEL)[:MAX_PRESUMED])
    presumed = presumed.assign(benign=True, weight=presumed["weight"] * PRESUMED_WEIGHT)
    return taught.select("X", "benign", "label", "family", "weight").append(presumed)


def _examples(attacks: Table) -> Table:
    """Take a row of each family in turn."""
    turn = pd.Series(attacks["family"]).groupby(attacks["family"]).cumcount().to_numpy()
    return attacks.select("X", "name").take(np.argsort(turn, kind="stable")[:N_REFERENCES])


def _trusted_scores(model: ScoringModel, held_out: Table) -> np.ndarray:
    """Score the held-out rows, but for a few that the learner is sure are attacks."""
    scores = model.assess(held_out["X"]).score
    if model.learner is None:
        return scores
    # Without the discount for lying near normal rows, which would hide a mislabelled one.
    return scores[~doubted_labels(compute_attack_scores(model.learner, held_out["X"]))]


def _to_recheck(labelled: Table, sample: Table) -> np.ndarray:
    chosen = labelled.take(labelled["chosen"])
    if not len(chosen):
        return chosen["key"]
    scaler = LogScaler(np.concatenate([chosen["X"], sample["X"][:N_REFERENCES]]))
    is_contradicted = find_contradicted_verdicts(chosen["X"], chosen["benign"], scaler)
    return chosen["key"][is_contradicted & ~chosen["confirmed"]]


def _is_fairly_sampled(sample: Table) -> np.ndarray:
    """Suspect rows have room of their own. Mark those that would have won a place without it."""
    ordinary = sample["priority"][~sample["suspect"]]
    return sample["priority"] >= (ordinary.min() if len(ordinary) > MAX_PRESUMED else -np.inf)


def _split(normal: Table) -> tuple[Table, Table]:
    """Return the normal rows to learn, and those to hold out for the threshold."""
    has_label = normal["label"] != NO_LABEL
    is_beyond_need = ~has_label & (np.cumsum(~normal["held_out"] & ~has_label) > MAX_PRESUMED)
    can_spare = ~has_label | (has_label.sum() >= MIN_LABELS_TO_SPARE)
    held_out = (normal["held_out"] & can_spare) | is_beyond_need
    if np.count_nonzero(held_out & ~normal["skewed"]) >= MIN_FAIR_ROWS:
        held_out &= ~normal["skewed"]
    else:
        held_out &= ~(normal["skewed"] & has_label)
    may_be_rare_attack = normal["novel"] & ~normal["benign"]
    return normal.take(~held_out & ~may_be_rare_attack), normal.take(held_out)
