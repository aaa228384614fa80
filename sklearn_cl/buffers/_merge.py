"""Merging of buffers into one, as if it had seen all of their streams."""

from bisect import bisect_right
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from ._buffer import Buffer
from ._cbrs import CBRS
from ._ecbrs import ECBRS
from ._policy import BufferPolicy
from ._reservoir import Reservoir


class MergeSource(NamedTuple):
    """A buffer, and the merged buffer's index for each of its labels and families."""

    buffer: Buffer
    labels: np.ndarray
    families: np.ndarray


class _UniformSample(NamedTuple):
    """Slots of one source that hold a uniform sample of `n_seen` rows."""

    source_index: int
    slots: list[int]
    n_seen: int


def check_mergeable(policies: list[BufferPolicy]) -> None:
    """Raise ValueError if the policies differ in type or do not store uniform samples."""
    policy_types = {type(policy) for policy in policies}
    if len(policy_types) > 1 or not policy_types <= {CBRS, ECBRS, Reservoir}:
        raise ValueError(
            "Cannot merge buffers with the policies "
            f"{sorted(cls.__name__ for cls in policy_types)}. "
            "Use one policy for all of them: 'ecbrs', 'cbrs' or 'reservoir'."
        )


def fill_merged_buffer(merged: Buffer, sources: list[MergeSource], benign: int | None) -> None:
    """Fill an empty buffer, so that all rows seen of a family are equally likely to be stored."""
    policy = merged.policy
    seen_counts = np.zeros(max(source.families.max() for source in sources) + 1, dtype=np.int64)
    for buffer, _, families in sources:
        np.add.at(seen_counts, families[: len(buffer.policy.n_seen_)], buffer.policy.n_seen_)

    groups = _group_samples(sources, by_family=isinstance(policy, CBRS))
    sizes = np.zeros_like(seen_counts)
    sizes[list(groups)] = [_compute_max_uniform_size(samples) for samples in groups.values()]
    _reduce_to_capacity(sizes, seen_counts, policy, benign)

    selected_slots: list[list[int]] = [[] for _ in sources]
    for group_index, samples in groups.items():
        row_counts = _split_proportionally(sizes[group_index], samples, policy.rng_)
        for sample, n_rows in zip(samples, row_counts, strict=True):
            slots = policy.rng_.choice(sample.slots, n_rows, replace=False).tolist()
            selected_slots[sample.source_index] += slots
    for (buffer, labels, families), slots in zip(sources, selected_slots, strict=True):
        if slots:
            rows = buffer.X[slots], labels[buffer.y[slots]], families[buffer.families[slots]]
            extras = {name: values[slots] for name, values in buffer.extras.items()}
            merged.add(*rows, benign=benign, **extras)

    policy.slots_ += [[] for _ in range(len(policy.slots_), len(seen_counts))]
    policy.n_seen_, policy.n_rows_ = seen_counts.tolist(), int(seen_counts.sum())
    if isinstance(policy, CBRS):  # a subsampled family must not have all its next rows admitted
        is_subsampled = (sizes > 0) & (sizes < seen_counts)
        policy.full_ = dict.fromkeys(np.flatnonzero(is_subsampled).tolist(), True)
    if isinstance(policy, ECBRS):
        policy.busiest_low_ = int(sizes[seen_counts.argmax()])


def _group_samples(sources: list[MergeSource], by_family: bool) -> dict[int, list[_UniformSample]]:
    """Group the stored samples by merged family, or all in one group."""
    groups = defaultdict(list)
    for source_index, (buffer, _, families) in enumerate(sources):
        policy = buffer.policy
        if by_family:
            for family in policy.stored_families():
                sample = _UniformSample(source_index, policy.slots_[family], policy.n_seen_[family])
                groups[families[family]].append(sample)
        elif len(buffer):
            groups[0].append(_UniformSample(source_index, list(range(len(buffer))), policy.n_rows_))
    return groups


def _compute_max_uniform_size(samples: list[_UniformSample]) -> int:
    """Return the largest uniform sample size, which the lowest sampling rate determines."""
    total = sum(sample.n_seen for sample in samples)
    return min(total * len(sample.slots) // sample.n_seen for sample in samples)


def _split_proportionally(
    size: int, samples: list[_UniformSample], rng: np.random.Generator
) -> np.ndarray:
    """Divide `size` in proportion to the rows seen, with unbiased stochastic rounding."""
    ends = np.cumsum([0, *(sample.n_seen for sample in samples)]).tolist()
    offset = int(rng.integers(ends[-1]))
    return np.diff([(int(size) * end + offset) // ends[-1] for end in ends])


def _reduce_to_capacity(
    sizes: np.ndarray, seen_counts: np.ndarray, policy: BufferPolicy, benign: int | None
) -> None:
    """Reduce `sizes` in place to the buffer's capacity, in the policy's order of eviction."""
    all_families = np.arange(len(sizes))
    eviction_stages = [(all_families, 1), (all_families, 0)]
    if isinstance(policy, ECBRS):
        by_frequency = [
            (family[None], policy.floor) for family in np.argsort(-seen_counts, kind="stable")
        ]
        attacks = all_families[all_families != benign]
        fallback_stages = [(all_families, policy.benign_reserve), (attacks, 0), (all_families, 0)]
        eviction_stages = [*by_frequency, (attacks, 1), *fallback_stages]
    for families, floor in eviction_stages:
        if (excess := sizes.sum() - policy.size_) > 0:
            sizes[families] = _trim_largest(sizes[families], excess, floor)


def _trim_largest(sizes: np.ndarray, excess: int, floor: int) -> np.ndarray:
    """Return `sizes` minus up to `excess` rows, removed from the largest, not below `floor`."""
    target_total = sizes.sum() - excess
    levels = range(floor + 1, sizes.max(initial=0) + 1)
    level = floor + bisect_right(
        levels, target_total, key=lambda level: np.minimum(sizes, level).sum()
    )
    trimmed_sizes = np.minimum(sizes, level)
    trimmed_sizes[np.flatnonzero(sizes > level)[: max(target_total - trimmed_sizes.sum(), 0)]] += 1
    return trimmed_sizes
