"""Which rows without a label may be taken for benign."""

import numpy as np

from ..._utils.distances import LogScaler, compute_nearest_distances
from ..._utils.table import Table
from ._verdict_forest import VerdictForest, grow_on

N_GROUPS = 10
TREES_PER_GROUP = 3
MAX_VERDICTS = 6000
FEWEST_STAND_INS, MOST_STAND_INS = 3, 30
ENOUGH_BENIGN_VERDICTS = 10
CLEAR_OF_ATTACKS = 3  # times the usual distance between drawn rows
LEFTOVER_SHARE = 0.25
VOUCHING_REACH, PLAIN_REACH = 0.6, 1.2
MAX_SETTLING_ROWS = 300
MAX_NORMAL_ROWS = 1500


def forest_of_verdicts(
    verdicts: Table, unlabelled: Table, rng: np.random.Generator
) -> VerdictForest | None:
    """Return trees that are grown on little but the verdicts, or None if no attack is known."""
    verdicts = verdicts.take(slice(MAX_VERDICTS))
    if verdicts["benign"].all() or not len(unlabelled):
        return None
    ordinary = np.flatnonzero(~unlabelled["surplus"])
    # A new site's usual traffic may look like the old one's attacks, and has no verdicts to say so.
    settling = np.flatnonzero(unlabelled["settling"])[:MAX_SETTLING_ROWS]
    trees = []
    for _ in range(N_GROUPS):
        stand_ins = _stand_ins(unlabelled["X"], ordinary, verdicts, rng)
        benign = unlabelled["X"][np.r_[stand_ins, settling]]
        is_attack = np.r_[~verdicts["benign"], np.zeros(len(benign))].astype(int)
        trees += grow_on(np.concatenate([verdicts["X"], benign]), is_attack, TREES_PER_GROUP, rng)
    return VerdictForest.of(trees)


def _stand_ins(
    X: np.ndarray, ordinary: np.ndarray, verdicts: Table, rng: np.random.Generator
) -> np.ndarray:
    """Draw rows for trees to take as benign, lest a few attack verdicts condemn all traffic.

    Few are drawn blindly, since most traffic may really be an attack.
    """
    drawn = rng.choice(ordinary, min(2 * MOST_STAND_INS, len(ordinary)), replace=False)
    n_blind = max(FEWEST_STAND_INS, MOST_STAND_INS // len(verdicts))
    if verdicts["benign"].sum() >= ENOUGH_BENIGN_VERDICTS or len(drawn) < 2 * MOST_STAND_INS:
        return drawn[:n_blind]
    scale = LogScaler(X[drawn]).transform
    rows, others = np.split(scale(X[drawn]), 2)
    to_attack = compute_nearest_distances(rows, scale(verdicts["X"][~verdicts["benign"]]))
    is_clear = to_attack > CLEAR_OF_ATTACKS * compute_nearest_distances(rows, others).mean()
    return drawn[: len(rows)][is_clear | (np.arange(len(rows)) < n_blind)]


def presumed_benign(
    unlabelled: Table, verdicts: Table, forest: VerdictForest | None, n_context: int
) -> np.ndarray:
    """Mark the rows that the verdicts do not speak against, and that were no surplus of novelty.

    A row that came in such a surplus counts too, once a benign verdict vouches for it.
    """
    unopposed = np.ones(len(unlabelled), dtype=bool)
    if forest is not None:
        unopposed = forest.attack_scores(unlabelled["X"]) < 0.5
        # Where nearly all traffic and all verdicts are attacks, the rest is likely more of them.
        ordinary = unopposed[~unlabelled["surplus"]]
        few_are_left = ordinary.sum() < LEFTOVER_SHARE * len(ordinary)
        if few_are_left and verdicts["benign"].mean() < LEFTOVER_SHARE / 2:
            unopposed[:] = False
    presumed, waiting = unopposed & ~unlabelled["surplus"], unopposed & unlabelled["surplus"]
    benign_verdicts = verdicts["X"][verdicts["benign"]][:MAX_NORMAL_ROWS]
    if waiting.any() and len(benign_verdicts):
        normal = unlabelled["X"][np.flatnonzero(presumed)[:MAX_NORMAL_ROWS]]
        rows = unlabelled["X"][waiting]
        presumed[waiting] = _vouched_for(rows, benign_verdicts, normal, VOUCHING_REACH)
        if n_context:  # or a verdict would vouch for all else that its host did in the same burst
            rows, normal = rows[:, :-n_context], normal[:, :-n_context]
            benign_verdicts = benign_verdicts[:, :-n_context]
            presumed[waiting] &= _vouched_for(rows, benign_verdicts, normal, PLAIN_REACH)
    return presumed


def _vouched_for(
    rows: np.ndarray, benign_verdicts: np.ndarray, normal: np.ndarray, reach: float
) -> np.ndarray:
    """Mark the rows whose distance to a benign verdict is within `reach` times that to the norm."""
    scale = LogScaler(np.concatenate([normal, benign_verdicts])).transform
    to_verdict = compute_nearest_distances(scale(rows), scale(benign_verdicts))
    return to_verdict <= reach * compute_nearest_distances(scale(rows), scale(normal))
