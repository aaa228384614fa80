"""Errors and warnings. Each subclasses a built-in class, such as ValueError or UserWarning.

Filter a warning by its class: ``warnings.simplefilter("ignore", DriftWarning)``.
"""


class NotFlowsError(ValueError):
    """A file does not contain the expected flow records; for example, it is a DNS log.

    Examples
    --------
    >>> from sklearn_cl.io import LineParser
    >>> LineParser("dns.log").parse(b'{"uid": "C1", "id.orig_h": "192.0.2.1", "qtype": 1}\\n')
    Traceback (most recent call last):
    sklearn_cl...NotFlowsError: dns.log: it is a Zeek log, but not conn.log. ...
    """


class NoRowsError(ValueError):
    """The files have a header, but no rows.

    Examples
    --------
    >>> issubclass(NoRowsError, ValueError)
    True
    """


class AmbiguousInputError(ValueError):
    """A file has several valid interpretations, so an option such as ``benign=`` is required."""


class FieldValueError(ValueError, TypeError):
    """A field is neither a number nor a string. scikit-learn expects a TypeError in this case."""


class NothingToLearnError(ValueError):
    """Every row of a call has no label or a weight of zero."""


class ParameterChangeError(ValueError):
    """A parameter that cannot change mid-stream differs from its value in the first call."""


class ModelFileError(ValueError):
    """A model cannot be saved, or a model file is corrupt, too new or not trusted."""


class SkippedInputWarning(UserWarning):
    """Files, lines or rows were skipped."""


class ColumnMismatchWarning(UserWarning):
    """Columns are missing, unexpected, or of another type than in the first call."""


class LabelNoiseWarning(UserWarning):
    """Labels contradict the model or each other."""


class SelectionBiasWarning(UserWarning):
    """Labelled rows seem selected among the alarms, so they set no threshold."""


class ContaminationWarning(UserWarning):
    """Unlabelled rows were excluded from training as probable attacks."""


class DriftWarning(UserWarning):
    """The input distribution differs from that of the training data."""


class InsufficientDataWarning(UserWarning):
    """There are too few rows or labels for the requested result."""


class EvaluationWarning(UserWarning):
    """A run of a search or a profile failed, or its result is inconclusive."""


class ModelFileWarning(UserWarning):
    """A model file could not be reloaded, or may behave differently from when it was saved."""
