"""The rows on which a streaming forest grows its trees."""

import numpy as np

from ...buffers import Buffer, Ring
from .._batch import Batch
from ._tree import Tree, flatten_rows

FEWEST_ROWS, MOST_ROWS = 800, 2400  # in a sample, besides the newest
ROWS_PER_DIFFICULTY = 30_000
RATING_TREES = 8
CLEAN_DIFFICULTY = 0.03  # above this mean, difficult rows are mostly noise


def stored_rows(buffer: Buffer, slots: np.ndarray | slice = slice(None)) -> Batch:
    """Return the rows in a buffer."""
    return Batch(buffer.X, buffer.y, buffer.families, buffer.weights).take(slots)


def concatenate(*batches: Batch) -> Batch:
    """Return the rows of several batches as one."""
    filled = [batch for batch in batches if len(batch.y)] or batches[:1]
    fields = zip(*((*batch, batch.weight) for batch in filled), strict=True)
    return Batch(*map(np.concatenate, fields))


def sample_rows(
    recent: Buffer, buffer: Buffer, n_newest: int, trees: list[Tree], rng: np.random.Generator
) -> Batch:
    """Return the newest rows, and a sample of the others from which a tree learns nearly as much.

    Most rows are easy and alike. The sample is drawn by priority (Duffield, Lund and Thorup, 2007),
    in equal parts evenly over the labels, evenly over the buffer's families, and by difficulty.
    The more difficult the rows are, the larger it is.
    """
    n_recent, difficulty = len(recent), _difficulty(recent, buffer, trees)
    mean = max(difficulty.mean(), 1e-9)
    size = n_newest + min(FEWEST_ROWS + int(ROWS_PER_DIFFICULTY * mean), MOST_ROWS)
    if len(difficulty) <= size:
        return concatenate(stored_rows(recent), stored_rows(buffer))

    priority = difficulty * min(1, CLEAN_DIFFICULTY / mean) ** 2 / (mean * len(difficulty))
    priority = priority + _even_shares(np.concatenate([recent.y, buffer.y]))
    priority[n_recent:] += _even_shares(buffer.families)
    assert isinstance(recent.policy, Ring)
    priority[recent.policy.slots_by_age(np.arange(min(n_newest, n_recent)))] = np.inf

    chosen = np.argpartition(rng.random(len(priority)) / priority, size)[:size]
    is_recent = chosen < n_recent
    return concatenate(
        stored_rows(recent, chosen[is_recent]), stored_rows(buffer, chosen[~is_recent] - n_recent)
    )


def _even_shares(groups: np.ndarray) -> np.ndarray:
    """Return a share of 1 for each row, such that every group has the same in total."""
    counts = np.bincount(groups)
    return 1 / (np.count_nonzero(counts) * counts[groups])


def _difficulty(recent: Buffer, buffer: Buffer, trees: list[Tree]) -> np.ndarray:
    """Return how far the forest erred on each row when it came.

    For the rows of a large call that is not known, and the smallness of their leaves stands in.
    """
    known = [part.extras.get("difficulty", np.full(len(part), np.nan)) for part in (recent, buffer)]
    difficulty = np.concatenate(known)
    if np.isnan(difficulty).any():
        X = flatten_rows(concatenate(stored_rows(recent), stored_rows(buffer)).X)
        leaves = [tree.find_leaves(X) for tree in trees[:RATING_TREES]]
        smallness = np.mean([1 / np.bincount(leaf)[leaf] for leaf in leaves], axis=0)
        difficulty = np.where(np.isnan(difficulty), smallness, difficulty)
        recent.set_extra("difficulty", difficulty[: len(recent)])
        buffer.set_extra("difficulty", difficulty[len(recent) :])
    return difficulty
