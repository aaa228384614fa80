"""What is noted about each row as it arrives. `RowStore` says what the flags mean."""

import numpy as np

from ..._calibration.selection_bias import has_selection_bias
from ..._calibration.thresholds import is_alarm
from ..._utils.labels import NO_LABEL
from ..._utils.table import Table
from ._scoring_model import Assessment, ScoringModel
from ._stream_sample import NO_FLAGS, RowStore

NOVEL_RATE = 0.01
NEGLIGIBLE_TAIL = 0.003
CHOSEN_RATE = 0.05  # labels may have been chosen among the alarms at a rate up to this


def screened(
    rows: Table, is_benign: np.ndarray, assessed: Assessment, model: ScoringModel, store: RowStore
) -> Table:
    """Flag the rows of the stream by what the model made of them."""
    flags = {name: np.zeros(len(rows), dtype=bool) for name in NO_FLAGS}
    is_unlabelled = rows["label"] == NO_LABEL
    is_attack = np.where(is_unlabelled, assessed.probability >= 0.5, ~is_benign)
    is_open = is_unlabelled & ~is_attack
    if model.novelty is not None:
        is_novel = is_unlabelled & (assessed.novelty > model.novelty.usual.at(NOVEL_RATE))
        flags["surplus"] = is_novel & is_attack  # in case the verdict behind that is withdrawn
        if n_open := np.count_nonzero(is_open):
            latest = store.with_latest(rows["key"][is_open], assessed.novelty[is_open])
            found = model.novelty.surplus(latest["novelty"])
            store.add_to_surplus(latest["key"][:-n_open][found.mask[:-n_open]])
            flags["surplus"][is_open] = found.mask[-n_open:]
            flags["skewed"][is_open] = found.tail > NEGLIGIBLE_TAIL  # they lack their top scores
        flags["novel"] = is_novel & ~flags["surplus"]

    false_alarms = is_alarm(assessed.score[is_benign], model.threshold(CHOSEN_RATE))
    flags["skewed"][is_benign] = has_selection_bias(false_alarms, CHOSEN_RATE)
    flags["suspect"] = is_attack | flags["surplus"]
    return rows.assign(**flags)


def settled(rows: Table, is_benign: np.ndarray, model: ScoringModel) -> Table:
    """Flag a new site's first rows. Unlabelled ones are normal, but for copies of known attacks."""
    is_normal = (rows["label"] == NO_LABEL) & ~model.repeats_attack(rows["X"])
    return rows.assign(**NO_FLAGS).assign(settling=is_normal, suspect=~is_normal & ~is_benign)
