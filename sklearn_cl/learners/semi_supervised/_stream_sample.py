"""The rows that a learner of unlabelled traffic keeps, besides its buffer."""

import numpy as np

from ..._utils.labels import NO_LABEL
from ..._utils.state import declare_state
from ..._utils.table import Table, compute_sampling_priority

MAX_CHOSEN = 2000
MAX_LATEST = 2000
HELD_OUT_RUN = 16  # neighbours in the stream are alike, so rows are held out in runs
HELD_OUT_EVERY = 3
NO_FLAGS = dict.fromkeys(["held_out", "suspect", "novel", "surplus", "skewed", "settling"], False)


def make_rows(X: np.ndarray, keys: np.ndarray) -> Table:
    """Return rows without a label, in the columns that every stored row has."""
    return Table(X=X, key=keys).assign(label=NO_LABEL, family=NO_LABEL, weight=np.float32(1))


@declare_state("size", "n_seen", "is_settling", "sample", "chosen", "latest")
class RowStore:
    """A bounded sample of the stream, and the latest verdicts on rows that were chosen for one.

    The sample leans to recent rows: a row's weight is its position in the stream. Suspect rows
    have half as much room again to themselves, so that a flood pushes out no normal traffic.

    Attributes
    ----------
    sample : Table
        The columns of `make_rows`, each row's `time` in seconds and its `priority`, and flags:

        - `held_out`: it sets the threshold, and is not learned;
        - `suspect`: it was an attack, or in a surplus, when it came;
        - `surplus`: it was one of far more novel rows than normal traffic has;
        - `novel`: it was novel, but in no surplus;
        - `skewed`: the rows that it came with are no fair sample of normal traffic;
        - `settling`: it was among the first rows of a new site.
    latest : Table
        The `key` and `novelty` of the last rows that had no label and resembled no known attack.
    chosen : Table
        The columns of `make_rows`, newest first, and whether the verdict was `confirmed`.
    """

    def __init__(self, size: int, n_columns: int) -> None:
        self.size, self.n_seen, self.is_settling = size, 0, False
        rows = make_rows(np.empty((0, n_columns), np.float32), np.empty(0, np.uint64))
        self.chosen = rows.assign(confirmed=False)
        self.latest = rows.select("key").assign(novelty=0.0)
        self.sample = rows.assign(time=0.0, priority=0.0, **NO_FLAGS)

    def add(self, rows: Table) -> None:
        """Offer the stream's next rows, with all columns but `priority` and `held_out`."""
        positions = self.n_seen + np.arange(len(rows))
        in_held_out_run = positions // HELD_OUT_RUN % HELD_OUT_EVERY == HELD_OUT_EVERY - 1
        priority = compute_sampling_priority(rows["key"], positions, weights=positions + 1.0)
        rows = rows.assign(priority=priority, held_out=in_held_out_run)
        self.sample = self._trimmed(self.sample.append(self._trimmed(rows)))
        self.n_seen += len(rows)

    def with_latest(self, keys: np.ndarray, novelty: np.ndarray) -> Table:
        """Return these rows after as many of the `latest` as it takes to tell a surplus."""
        earlier = self.latest.take(slice(max(len(self.latest) + len(keys) - MAX_LATEST, 0), None))
        rows = Table(key=keys, novelty=novelty)
        rows = rows if len(keys) >= MAX_LATEST // 2 else earlier.append(rows)
        self.latest = rows.take(slice(-MAX_LATEST, None))
        return rows

    def add_to_surplus(self, keys: np.ndarray) -> None:
        """Flag the novel rows among these, which have turned out to be the start of a surplus."""
        sample = self.sample
        found = sample["novel"] & np.isin(sample["key"], keys)
        self.sample = sample.assign(
            novel=sample["novel"] & ~found,
            surplus=sample["surplus"] | found,
            suspect=sample["suspect"] | found,
        )

    def relabel(self, rows: Table, chosen: Table) -> None:
        """Replace the labels of any stored rows with these keys, and keep the `chosen` ones."""
        self.sample = self.sample.merge_columns(rows, "label", "family", "weight")
        earlier_label = self.chosen.lookup_values(chosen["key"], "label", NO_LABEL)
        chosen = chosen.assign(confirmed=earlier_label == chosen["label"])
        self.chosen = chosen.append(self.chosen.drop_keys(rows["key"])).take(slice(MAX_CHOSEN))

    def labelled(self, buffered: Table) -> Table:
        """Return each labelled row once: the `chosen`, then the buffer's, then the sample's."""
        rows = self.chosen.assign(chosen=True)
        for part in (buffered, self.sample.take(self.sample["label"] != NO_LABEL)):
            rows = rows.append(part.drop_keys(rows["key"]).assign(chosen=False, confirmed=False))
        return rows

    def start_over(self) -> None:
        """Let the rows that come next set the threshold, and take half of the sample."""
        self.is_settling = True
        self.sample = self.sample.take(slice(self.size // 2)).assign(held_out=False)

    def has_unlabelled(self) -> bool:
        return bool((self.sample["label"] == NO_LABEL).any())

    def remove(self, family: int) -> None:
        self.sample = self.sample.take(self.sample["family"] != family)
        self.chosen = self.chosen.take(self.chosen["family"] != family)

    def _trimmed(self, rows: Table) -> Table:
        order = np.argsort(-rows["priority"], kind="stable")
        suspect = rows["suspect"][order]
        rank = np.where(suspect, np.cumsum(suspect), np.cumsum(~suspect))
        return rows.take(order[rank <= np.where(suspect, self.size // 2, self.size)])
