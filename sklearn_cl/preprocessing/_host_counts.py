"""Vectorized counts, for each flow, of the earlier flows with its key in its time window."""

import numpy as np

INDEX_BITS = np.uint64(20)  # low bits of a sort key, which hold the flow's index
MAX_FLOWS = 2 ** int(INDEX_BITS)
SLOT_STRIDE = np.uint64(MAX_FLOWS)  # difference between the sort keys of adjacent time slots


class FlowGroups:
    """Flows in order of arrival, grouped by a key and by the time slot of their start.

    Grouping takes one sort. A flow's sort key has key + slot in the high bits and its index in the
    low bits, so each group is contiguous and directly follows the group of the previous slot.
    """

    def __init__(self, keys: np.ndarray, slots: np.ndarray) -> None:
        indices = np.arange(len(keys), dtype=np.uint64)
        self.sort_keys = np.sort((keys + slots) << INDEX_BITS | indices)
        self.order = (self.sort_keys & (SLOT_STRIDE - np.uint64(1))).view(np.int64)
        self.group_ids = self.sort_keys >> INDEX_BITS
        self.is_group_start = np.r_[True, self.group_ids[1:] != self.group_ids[:-1]]

    def get_first_flow_mask(self) -> np.ndarray:
        """Return a mask of the first flow of each group."""
        is_first = np.empty(len(self.order), dtype=bool)
        is_first[self.order] = self.is_group_start
        return is_first

    def count_in_window(
        self, masks: list[np.ndarray | None], overlap: np.ndarray
    ) -> list[np.ndarray]:
        """For each mask, count the selected flows in each flow's window, including the flow itself.

        A mask of None selects all flows. The window covers the flow's own slot up to the flow, and
        the fraction `overlap` of the previous slot.
        """
        flow_count = len(self.order)
        starts = np.flatnonzero(self.is_group_start)
        group_indices = np.cumsum(self.is_group_start) - 1
        has_previous_slot = np.r_[
            False, self.group_ids[starts[1:]] - self.group_ids[starts[:-1]] == 1
        ]
        start = starts[group_indices]
        previous_start = np.where(has_previous_slot, np.roll(starts, 1), starts)[group_indices]
        previous_end = self._find_previous_slot_end(previous_start, start)

        sorted_overlap, results = overlap[self.order], []
        for mask in masks:
            prefix_sums = np.arange(flow_count + 1, dtype=np.float32)
            if mask is not None:
                prefix_sums[1:] = np.cumsum(mask[self.order], dtype=np.int32)
            previous_counts = prefix_sums[previous_end] - prefix_sums[previous_start]
            counts = np.empty(flow_count, dtype=np.float32)
            counts[self.order] = (
                prefix_sums[1:] - prefix_sums[start] + sorted_overlap * previous_counts
            )
            results.append(counts)
        return results

    def _find_previous_slot_end(self, previous_start: np.ndarray, start: np.ndarray) -> np.ndarray:
        """Return the end index of the previous slot's group, excluding flows logged later."""
        out_of_order = np.flatnonzero(
            (previous_start < start) & (self.order[start - 1] > self.order)
        )
        end = start.copy()
        end[out_of_order] = np.searchsorted(
            self.sort_keys, self.sort_keys[out_of_order] - SLOT_STRIDE
        )
        return end
