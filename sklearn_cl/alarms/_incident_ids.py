"""Incident IDs: query strings that select an incident's alarms without any stored state."""

from collections.abc import Iterable
from urllib.parse import parse_qs, urlencode

import numpy as np
import pandas as pd

from ._incident_records import normalize_columns

_ID_FIELDS = {"source", "destination", "family", "except", "from", "until"}


def format_incident_id(
    selection: dict[str, str | Iterable[str]], first_time: pd.Timestamp, last_time: pd.Timestamp
) -> str:
    """Encode the field values in `selection`, and the time range in whole seconds, as an ID."""
    if not pd.isna(first_time):
        time_range = {"from": first_time, "until": last_time}
        selection = selection | {
            field: time.isoformat(timespec="seconds") for field, time in time_range.items()
        }
    return urlencode(selection, doseq=True, safe=":")


def is_incident_id(text: object) -> bool:
    """Return whether `text` is the id of an incident, as opposed to that of a flow.

    Parameters
    ----------
    text : str
        An id.

    Examples
    --------
    >>> is_incident_id("source=192.0.2.7"), is_incident_id("f0123456789abcdef")
    (True, False)
    """
    fields = _parse_incident_id(str(text))
    return bool(fields.keys() & {"source", "destination", "family"}) and fields.keys() <= _ID_FIELDS


def covered_by(incident: str, scores: pd.DataFrame) -> np.ndarray:
    """Return a mask of the rows of `scores` that are alarms of `incident`.

    Parameters
    ----------
    incident : str
        An incident's id.
    scores : DataFrame
        Scored flows, as :meth:`IncidentTracker.add` takes them. Any subset is accepted.

    Returns
    -------
    ndarray of bool of shape (n_flows,)
        True for the incident's alarms. The host's flows without an alarm are not covered.

    Examples
    --------
    >>> scores = pd.DataFrame({"source": ["a", "a", "b"], "alarm": [True, False, True]})
    >>> covered_by("source=a", scores)
    array([ True, False, False])
    """
    if not is_incident_id(incident):
        raise ValueError(f"{incident!r} is not the id of an incident. Copy it from the id column.")
    mask = scores["alarm"].to_numpy(dtype=bool, copy=True)
    alarms = normalize_columns(scores[mask])
    is_match = pd.Series(True, alarms.index)
    for field, values in _parse_incident_id(incident).items():
        if field == "from":
            is_match &= alarms["time"] >= pd.Timestamp(values[0])
        elif field == "until":
            is_match &= alarms["time"].dt.floor("s") <= pd.Timestamp(values[0])
        elif field == "except":
            is_match &= ~alarms["source"].isin(values)
        else:
            is_match &= alarms[field].isin(values)
    mask[mask] = is_match
    return mask


def _parse_incident_id(text: str) -> dict[str, list[str]]:
    return parse_qs(text.strip(), keep_blank_values=True)
