"""The HTML report of ``incidents --report``."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from . import templates

MAX_INCIDENTS = 200  # table rows; bounds the size of the report
MAX_LANES = 25  # timeline rows, one per source; bounds the timeline's height
MAX_TICKS = 7  # tick intervals on the time axis; bounds the density of labels
TICK_STEPS = ["1s", "5s", "15s", "1min", "5min", "15min", "30min", "1h", "2h", "3h", "6h", "12h"]


def render_report(incidents: pd.DataFrame, files: Iterable[str], n_flows: int) -> str:
    records = build_incident_records(incidents.head(MAX_INCIDENTS))
    return templates.get_template("incidents.html").render(
        files=list(files),
        n_flows=n_flows,
        n_alarms=int(incidents["flows"].sum()),
        n_incidents=len(incidents),
        n_new=int((incidents["family"] == "new").sum()),
        incidents=records,
        timeline=_build_timeline([record for record in records if record["time_range"]]),
    )


def build_incident_records(incidents: pd.DataFrame) -> list[dict[str, Any]]:
    """Return a record for each incident, with `rank`, `time_range` and "" for missing hosts."""
    records = incidents.fillna({"source": "", "targets": ""}).to_dict("records")
    return [
        {
            **record,
            "rank": rank,
            "time_range": _format_time_range(record["first_time"], record["last_time"]),
        }
        for rank, record in enumerate(records, start=1)
    ]


def _format_time_range(first_time: pd.Timestamp, last_time: pd.Timestamp) -> str:
    if pd.isna(first_time):
        return ""
    start, end = f"{first_time:%Y-%m-%d %H:%M:%S}", f"{last_time:%Y-%m-%d %H:%M:%S}"
    return start if start == end else f"{start} to {end.removeprefix(f'{first_time:%Y-%m-%d }')}"


def _build_timeline(records: list[dict[str, Any]]) -> dict[str, Any] | None:
    """Group the incidents into one lane per source, with positions in percent of the width."""
    if not records:
        return None
    start = min(record["first_time"] for record in records)
    duration = max(max(record["last_time"] for record in records) - start, pd.Timedelta(seconds=1))
    start, duration = start - 0.03 * duration, 1.06 * duration

    def to_percent(time: pd.Timestamp) -> float:
        return round(100 * ((time - start) / duration), 2)

    lanes: dict[str, list] = {}
    for record in records:
        name = record["source"] or (
            f"to {record['targets']}" if record["targets"] else record["family"]
        )
        left, right = to_percent(record["first_time"]), to_percent(record["last_time"])
        lanes.setdefault(name, []).append(record | {"left": left, "width": round(right - left, 2)})
    return {
        "lanes": dict(list(lanes.items())[:MAX_LANES]),
        "ticks": {
            to_percent(time): label for time, label in _compute_ticks(start, duration).items()
        },
    }


def _compute_ticks(start: pd.Timestamp, duration: pd.Timedelta) -> dict[pd.Timestamp, str]:
    steps = [*map(pd.Timedelta, TICK_STEPS), (duration / MAX_TICKS).ceil("D")]
    step = next(step for step in steps if MAX_TICKS * step >= duration)
    if step >= pd.Timedelta(days=1):
        time_format = "%Y-%m-%d"
    elif start.date() != (start + duration).date():
        time_format = "%b %d %H:%M"
    else:
        time_format = "%H:%M" if step >= pd.Timedelta(minutes=1) else "%H:%M:%S"
    times = pd.date_range(start.ceil(step), start + duration, freq=step)
    return {time: time.strftime(time_format) for time in times}
