"""`Flows`, the container that readers and generators return."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._utils.labels import ATTACK, BENIGN, UNLABELED
from ._endpoints import find_endpoints
from ._fingerprints import compute_fingerprints
from ._formats.format import FAMILY, LABEL


@dataclass(frozen=True, eq=False, repr=False)
class Flows:
    """Network flows, with features separated from labels and identifiers.

    Index it with a slice, a mask or row indices to get another ``Flows``.

    Parameters
    ----------
    X : DataFrame of shape (n_rows, n_features)
        Features only: numbers as floats, text as categoricals.
    y : ndarray of shape (n_rows,)
        1 for an attack, 0 for benign traffic, -1 where there is no label.
    family : ndarray of str of shape (n_rows,)
        The attack type. It is ``"benign"`` where `y` is 0, ``"unlabelled"`` where `y` is -1,
        and ``"attack"`` for an attack of no named type.
    time : ndarray of datetime64 of shape (n_rows,), default=None
        When each flow began, or None if the source has no times.
    ids : DataFrame of shape (n_rows, n_identifiers), default=no columns
        Columns that identify a row, such as addresses and flow IDs.
    set_aside : dict, default={}
        The reason why each column that is not a feature was excluded, by column name.
    notes : dict, default={}
        The number of source lines that were skipped because they are not rows, by reason.
    source : str, default=""
        The file or files that the rows came from.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> flows = Flows(
    ...     X=pd.DataFrame({"bytes": [60.0, 1500.0, 40.0]}),
    ...     y=np.array([0, -1, 1]),
    ...     family=np.array(["benign", "unlabelled", "portscan"], dtype=object),
    ... )
    >>> flows
    <Flows: 3 rows (1 benign, 1 attack, 1 unlabelled), 1 features>
    >>> flows.labelled().family.tolist()
    ['benign', 'portscan']
    """

    X: pd.DataFrame
    y: np.ndarray
    family: np.ndarray
    time: np.ndarray | None = None
    ids: pd.DataFrame = field(default_factory=pd.DataFrame)
    set_aside: dict[str, str] = field(default_factory=dict)
    notes: dict[str, int] = field(default_factory=dict)
    source: str = ""

    def __post_init__(self) -> None:
        if self.ids.columns.empty:
            object.__setattr__(self, "ids", pd.DataFrame(index=self.X.index))
        arrays = {"X": self.X, "y": self.y, "family": self.family, "ids": self.ids}
        lengths = {name: len(array) for name, array in arrays.items()}
        if self.time is not None:
            lengths["time"] = len(self.time)
        if len(set(lengths.values())) > 1:
            raise ValueError(
                f"Every array of Flows must have one entry per row; got lengths {lengths}."
            )

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, rows: slice | ArrayLike) -> Flows:
        indices: Any = rows
        if not isinstance(indices, slice):
            indices = np.atleast_1d(np.arange(len(self))[indices])
        return replace(
            self,
            X=self.X.iloc[indices].reset_index(drop=True),
            y=self.y[indices],
            family=self.family[indices],
            time=None if self.time is None else self.time[indices],
            ids=self.ids.iloc[indices].reset_index(drop=True),
        )

    def __array__(self, *args: object, **kwargs: object) -> np.ndarray:
        raise ValueError("Flows cannot be converted to an array. Pass its features, flows.X.")

    def __repr__(self) -> str:
        label_codes = {BENIGN: 0, ATTACK: 1, UNLABELED: -1}
        counts = ", ".join(f"{np.sum(self.y == y):,} {name}" for name, y in label_codes.items())
        return f"<Flows: {len(self):,} rows ({counts}), {self.X.shape[1]} features>"

    @property
    def label_column(self) -> str | None:
        """The column that the labels were read from, or None if the source has none."""
        columns = {reason: name for name, reason in self.set_aside.items()}
        return columns.get(LABEL) or columns.get(FAMILY)

    def labelled(self) -> Flows:
        """Return the rows that have a label.

        Returns
        -------
        Flows
            The rows where `y` is 0 or 1, in order.
        """
        is_labeled = self.y >= 0
        return self if is_labeled.all() else self[is_labeled]

    def endpoints(self) -> pd.DataFrame:
        """Return the addresses, ports and protocol, under the same names for every format.

        Returns
        -------
        DataFrame
            Those of ``source``, ``source_port``, ``destination``, ``destination_port`` and
            ``protocol`` that `ids` or `X` contains. Ports are nullable integers, and the rest is
            text. Common protocols have lowercase names, even if the log has protocol numbers.
        """
        return find_endpoints(self.ids, self.X)

    def fingerprints(self) -> np.ndarray:
        """Return a 64-bit hash of each flow, for deduplication.

        The hash covers the flow's features, time, addresses, ports and flow ID. It does not
        depend on labels, row numbers, files or the order of columns, and is the same in every
        process and release. Rows that are equal in all those values have the same hash.

        Returns
        -------
        ndarray of uint64 of shape (n_rows,)
            The fingerprints.
        """
        return compute_fingerprints(self.X, self.time, self.endpoints(), self.ids)

    @classmethod
    def concat(cls, parts: Iterable[Flows]) -> Flows:
        """Concatenate the rows of several ``Flows``, matching columns by name.

        Parameters
        ----------
        parts : iterable of Flows
            At least one ``Flows``. A column that some of them lack is missing in those rows.

        Returns
        -------
        Flows
            All the rows, in order.
        """
        parts = list(parts)
        if not parts:
            raise ValueError("parts is empty. Pass at least one Flows to concatenate.")
        if len(parts) == 1:
            return parts[0]
        times = [
            np.full(len(part), "NaT", "datetime64[us]") if part.time is None else part.time
            for part in parts
        ]
        return cls(
            X=_concatenate_frames([part.X for part in parts]),
            y=np.concatenate([part.y for part in parts]),
            family=np.concatenate([part.family for part in parts]),
            time=None if all(part.time is None for part in parts) else np.concatenate(times),
            ids=_concatenate_frames([part.ids for part in parts]),
            set_aside={name: reason for part in parts for name, reason in part.set_aside.items()},
            notes=dict(sum((Counter(part.notes) for part in parts), Counter())),
            source=", ".join(dict.fromkeys(part.source for part in parts if part.source)),
        )


def _concatenate_frames(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate frames; unlike pandas, keep categoricals whose categories differ."""
    names = list(dict.fromkeys(name for frame in frames for name in frame.columns.tolist()))
    categorical_names = {
        name
        for frame in frames
        for name, dtype in frame.dtypes.items()
        if isinstance(dtype, pd.CategoricalDtype)
    }
    if not categorical_names:
        return pd.concat(frames, ignore_index=True)
    non_categorical = [
        frame.drop(columns=list(categorical_names), errors="ignore") for frame in frames
    ]
    stacked = pd.concat(non_categorical, ignore_index=True)
    for index, name in enumerate(names):
        if name in categorical_names:
            stacked.insert(
                index,
                name,
                _concatenate_categoricals([_get_categorical(frame, name) for frame in frames]),
            )
    return stacked


def _concatenate_categoricals(parts: list[pd.Categorical]) -> pd.Categorical:
    """Like ``union_categoricals``, but faster, and accepts empty parts of any dtype."""
    part_categories = [part.categories.tolist() for part in parts]
    category_codes = {
        category: code for code, category in enumerate(sorted(set().union(*part_categories)))
    }
    codes = [
        np.array([*map(category_codes.get, categories), -1], np.int32).take(part.codes)
        for part, categories in zip(parts, part_categories, strict=True)
    ]
    categories = pd.Index(list(category_codes), dtype=None if category_codes else "str")
    return pd.Categorical.from_codes(np.concatenate(codes), categories, validate=False)


def _get_categorical(frame: pd.DataFrame, name: str) -> pd.Categorical:
    values = frame[name].array if name in frame else [None] * len(frame)
    return values if isinstance(values, pd.Categorical) else pd.Categorical(values)
