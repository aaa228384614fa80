"""The replay buffer, which stores the rows that its policy admits."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone

from .._utils.params import Seed, StrOptions
from .._utils.state import declare_state
from ._cbrs import CBRS
from ._ecbrs import ECBRS
from ._policy import BufferPolicy
from ._reservoir import Reservoir, Ring

POLICIES = {"ecbrs": ECBRS, "cbrs": CBRS, "reservoir": Reservoir, "ring": Ring}
POLICY_CONSTRAINTS = [StrOptions(set(POLICIES)), BufferPolicy]


def make_policy(policy: str | BufferPolicy) -> BufferPolicy:
    """Return a new policy from a name such as "ecbrs", or an unstarted copy of an instance.

    Parameters
    ----------
    policy : str or BufferPolicy
        "ecbrs", "cbrs", "reservoir", "ring", or a policy to copy.

    Examples
    --------
    >>> make_policy("ecbrs")
    ECBRS()
    """
    return POLICIES[policy]() if isinstance(policy, str) else clone(policy)


@declare_state("policy", "_X", "_y", "_extras")
class Buffer:
    """A bounded store of unscaled rows, filled and sampled by a policy.

    Parameters
    ----------
    policy : str or BufferPolicy
        Selects the rows to store and to sample. The buffer uses a clone, at `policy`.
    size : int
        The capacity in rows. Memory is allocated as rows arrive.
    random_state : int or Generator, optional
        Seeds the policy.

    Examples
    --------
    >>> buffer = Buffer("ring", size=2)
    >>> buffer.add(np.array([[1.0], [2.0], [3.0]]), np.array([0, 0, 1]), np.array([0, 0, 1]))
    array([0, 1, 0])
    >>> buffer.X.ravel(), buffer.y
    (array([3., 2.]), array([1, 0]))
    >>> _ = buffer.add(np.array([[4.0]]), np.array([1]), np.array([1]), weight=[5.0])
    >>> buffer.extras
    {'weight': array([1., 5.])}
    """

    def __init__(self, policy: str | BufferPolicy, size: int, random_state: Seed = None) -> None:
        self.policy = make_policy(policy).start(size, random_state)
        self._X = np.empty(0, dtype=np.float32)
        self._y = np.empty(0, dtype=np.int64)
        self._extras: dict[str, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.policy.families_)

    @property
    def X(self) -> np.ndarray:
        """The stored rows, by slot."""
        return self._X[: len(self)]

    @property
    def y(self) -> np.ndarray:
        """The label index of each stored row. A learner's ``get_buffer_samples`` has the labels.

        A learner assigns indices in order of first appearance, so they do not follow ``classes_``.
        """
        return self._y[: len(self)]

    @property
    def families(self) -> np.ndarray:
        """The family index of each stored row, in order of first appearance."""
        return np.array(self.policy.families_, dtype=np.int64)

    @property
    def extras(self) -> dict[str, np.ndarray]:
        """The extra columns by name, each by slot. Their values can be changed in place."""
        return {name: values[: len(self)] for name, values in self._extras.items()}

    @property
    def weights(self) -> np.ndarray:
        """The extra column "weight", or ones if no row came with a weight."""
        if "weight" in self._extras:
            return self._extras["weight"][: len(self)]
        return np.ones(len(self), dtype=np.float32)

    def add(
        self,
        X: np.ndarray,
        y: np.ndarray,
        families: np.ndarray,
        benign: int | None = None,
        **extras: ArrayLike,
    ) -> np.ndarray:
        """Store the rows that the policy admits. Return each row's slot, or -1 if it is dropped.

        Parameters
        ----------
        X : ndarray of shape (n_rows, ...)
            The rows.
        y, families : ndarray of int, of shape (n_rows,)
            Their label and family indices.
        benign : int, optional
            The index of the benign family.
        **extras : array-like of shape (n_rows, ...)
            Values to store with each row, such as a weight or a network's outputs. A column may
            be omitted from a call, or become wider. Missing values are then 1 in "weight", NaN in
            other float columns, and otherwise zero.
        """
        columns = {name: np.asarray(values) for name, values in extras.items()}
        resized_columns = {
            name: values
            for name, values in columns.items()
            if not self._is_layout_unchanged(name, values, len(X))
        }
        slots = self.policy.place(families, benign)
        if resized_columns or len(self) > len(self._X):
            self._ensure_capacity(X, resized_columns)
        admitted_rows = (slots >= 0).nonzero()[0]
        if len(admitted_rows):
            # Where a slot repeats, NumPy assigns the last row, as the policy did.
            assigned_slots = slots[admitted_rows]
            self._X[assigned_slots], self._y[assigned_slots] = X[admitted_rows], y[admitted_rows]
            for name, stored in self._extras.items():
                if name not in columns or name in resized_columns:
                    stored[assigned_slots] = _get_fill_value(name, stored.dtype)
                if name in columns:
                    index: tuple = (assigned_slots, *map(slice, columns[name].shape[1:]))
                    stored[index] = columns[name][admitted_rows]
        return slots

    def set_extra(self, name: str, values: ArrayLike) -> None:
        """Set an extra column for the rows stored now: one value for all, or one for each slot."""
        values = np.asarray(values)
        self._ensure_capacity(self._X, {name: np.atleast_1d(values)})
        self._extras[name][: len(self)] = values

    def draw(self, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Return `n_rows` stored rows to replay, and their label indices."""
        slots = self.policy.draw(n_rows)
        return self._X.take(slots, axis=0), self._y.take(slots)

    def remove(self, family: int) -> None:
        """Delete every row of a family, and its count."""
        self._select_slots(self.policy.remove(family))

    def discard(self, slots: ArrayLike) -> None:
        """Delete the rows in some slots. The others are renumbered, with their extra columns."""
        freed_slots = (
            np.arange(len(self))[np.asarray(slots)] if np.size(slots) else np.empty(0, dtype=int)
        )
        self._select_slots(self.policy.discard(freed_slots.tolist()))

    def _select_slots(self, slots: list[int]) -> None:
        self._X, self._y = self._X[slots], self._y[slots]
        self._extras = {name: values[slots] for name, values in self._extras.items()}

    def _is_layout_unchanged(self, name: str, values: np.ndarray, n_rows: int) -> bool:
        """Return whether `values` has the stored dtype and row shape. Raise if incompatible."""
        stored = self._extras.get(name)
        if values.shape[:1] != (n_rows,) or (stored is not None and values.ndim != stored.ndim):
            raise ValueError(
                f"{name} has shape {values.shape}. Pass an entry for each of the {n_rows} rows, "
                "with the same number of dimensions in every call."
            )
        return stored is not None and (stored.dtype, stored.shape[1:]) == (
            values.dtype,
            values.shape[1:],
        )

    def _ensure_capacity(self, X: np.ndarray, columns: dict[str, np.ndarray]) -> None:
        """Grow the arrays to hold all occupied slots, and the dtypes and shapes of `columns`."""
        if len(self) > len(self._X):
            capacity = min(2 * len(self), self.policy.size_)
            self._X = np.resize(self._X.astype(X.dtype, copy=False), (capacity, *X.shape[1:]))
            self._y = np.resize(self._y, capacity)
        for name, values in (self._extras | columns).items():
            stored = self._extras.get(name, values[:0])
            shape = (len(self._y), *map(max, stored.shape[1:], values.shape[1:], strict=True))
            dtype = np.promote_types(stored.dtype, values.dtype)
            if name not in self._extras or (shape, dtype) != (stored.shape, stored.dtype):
                self._extras[name] = np.full(shape, _get_fill_value(name, dtype), dtype=dtype)
                self._extras[name][*map(slice, stored.shape)] = stored

    def __getstate__(self) -> dict[str, Any]:
        return {"policy": self.policy, "_X": self.X, "_y": self.y, "_extras": self.extras}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Copies, because joblib passes read-only arrays to its workers.
        self.policy, self._X, self._y = state["policy"], state["_X"].copy(), state["_y"].copy()
        self._extras = {name: values.copy() for name, values in state["_extras"].items()}


def _get_fill_value(name: str, dtype: np.dtype) -> Any:
    """Return the value of an extra column for rows that were added without one."""
    if name == "weight":
        return 1
    return np.nan if dtype.kind == "f" else np.zeros((), dtype=dtype)
