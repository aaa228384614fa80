"""Detection of a rise in the alarm rate, by a binomial test."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtrc

WINDOW_SIZE = 1000  # rows per tested window
MIN_ODDS_RATIO = 3  # the factor by which the odds of an alarm must rise
SIGNIFICANCE_LEVEL = 1e-6  # of the one-sided binomial test
PRIOR_ALARM_COUNT = 3  # pseudo-alarms, so that a short history does not give a rate of zero


class JumpWatch:
    """Detect a statistically significant rise of more than threefold in the odds of an alarm.

    Each window of 1,000 rows is compared with all preceding rows, and each file with the model's
    baseline alarm rate. A rise is reported once, however many rows or files it lasts.

    Parameters
    ----------
    rate : float
        The model's false-alarm rate.
    usual : float, optional
        The baseline: the fraction of alarms, true and false, among the model's training rows.

    Examples
    --------
    >>> watch = JumpWatch(rate=0.001)
    >>> watch.update([False] * 3000)
    >>> print(watch.update([True] * 200))
    The share of alarms jumped from 0.00% to 100.00% in rows 3,001 to 3,200. ...
    """

    def __init__(self, rate: float, usual: float | None = None) -> None:
        self.rate, self.usual = rate, usual
        self._source = ""
        self._history, self._file, self._window = _AlarmCounts(), _AlarmCounts(), _AlarmCounts()
        self._is_elevated = self._has_reported = False

    def update(self, alarm: ArrayLike, source: str = "") -> str | None:
        """Count the next rows' alarms, and return a message on the first new rise, or None.

        Parameters
        ----------
        alarm : array-like of bool of shape (n_samples,)
            Which rows raised an alarm.
        source : str, default=""
            The file that they came from. Rows are numbered within it.
        """
        if source != self._source:
            self._close_window()
            if not self._file.has_elevated_odds(self._baseline_rate):
                self._is_elevated = self._has_reported = False
            self._source, self._file = source, _AlarmCounts()
        alarm = np.asarray(alarm, dtype=bool)
        change = None
        window_ends = range(WINDOW_SIZE - self._window.n_rows, len(alarm), WINDOW_SIZE)
        for segment in np.split(alarm, window_ends):
            self._window.add(len(segment), int(segment.sum()))
            self._file.add(len(segment), int(segment.sum()))
            window_change = self._detect_window_change()
            change = change or window_change
            if self._window.n_rows == WINDOW_SIZE:
                self._close_window()
        change = change or self._detect_file_change()
        if change is None:
            return None
        self._has_reported = True
        prefix = f"{source}: the" if source else "The"
        return (
            f"{prefix} share of alarms jumped {change}. An attack, or a change in normal traffic?"
        )

    @property
    def _baseline_rate(self) -> float:
        return max(self.usual or 0, self.rate)

    def _close_window(self) -> None:
        self._history.add(self._window.n_rows, self._window.n_alarms)
        self._window = _AlarmCounts()

    def _detect_window_change(self) -> str | None:
        history, window = self._history, self._window
        expected_rate = (history.n_alarms + PRIOR_ALARM_COUNT) / (
            history.n_rows + PRIOR_ALARM_COUNT
        )
        if not window.is_significantly_above(max(expected_rate, self.rate)):
            # Only a complete window can end a rise.
            self._is_elevated &= window.n_rows < WINDOW_SIZE
            return None
        if self._is_elevated:
            return None
        self._is_elevated = True
        first_row, last_row = self._file.n_rows - window.n_rows + 1, self._file.n_rows
        row_range = f" in rows {first_row:,} to {last_row:,}" if last_row >= WINDOW_SIZE else ""
        return f"from {history.rate:.2%} to {window.rate:.2%}{row_range}"

    def _detect_file_change(self) -> str | None:
        baseline_rate = self._baseline_rate
        if self._has_reported or not self._file.is_significantly_above(baseline_rate):
            return None
        baseline_name = "usual" if baseline_rate == self.usual else "false-alarm rate of"
        return f"to {self._file.rate:.2%}, from the model's {baseline_name} {baseline_rate:.2%}"


class _AlarmCounts:
    def __init__(self) -> None:
        self.n_rows = self.n_alarms = 0

    def add(self, n_rows: int, n_alarms: int) -> None:
        self.n_rows += n_rows
        self.n_alarms += n_alarms

    @property
    def rate(self) -> float:
        return self.n_alarms / self.n_rows

    def has_elevated_odds(self, rate: float) -> bool:
        return self.n_alarms * (1 - rate) > MIN_ODDS_RATIO * rate * (self.n_rows - self.n_alarms)

    def is_significantly_above(self, rate: float) -> bool:
        return (
            self.has_elevated_odds(rate)
            and bdtrc(self.n_alarms - 1, self.n_rows, rate) < SIGNIFICANCE_LEVEL
        )
