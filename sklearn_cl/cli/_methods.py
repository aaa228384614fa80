"""The values of ``--method``, and factories for their estimators."""

from importlib import import_module
from typing import Any

MONITOR_METHOD = "monitor"  # a Monitor with its default classifier, detector and host context

# Maps a method name to its class name and fixed parameters.
CLASSIFIERS: dict[str, tuple[str, dict[str, Any]]] = {
    "ecbrs": ("ECBRSClassifier", {}),
    "forest": ("BufferedForestClassifier", {}),
    "cbrs": ("CBRSClassifier", {}),
    "reservoir": ("ReplayClassifier", {"buffer_policy": "reservoir"}),
    "mir": ("MIRClassifier", {}),
    "papa": ("PAPAClassifier", {}),
    "gss": ("GSSClassifier", {}),
    "gem": ("GEMClassifier", {}),
    "agem": ("AGEMClassifier", {}),
    "ewc": ("EWCClassifier", {}),
    "si": ("SIClassifier", {}),
    "plain-net": ("ReplayClassifier", {"buffer_size": 0}),
    "plain-forest": ("BufferedForestClassifier", {"buffer_size": 0}),
}
DETECTORS: dict[str, tuple[str, dict[str, Any]]] = {
    "repen": ("REPEN", {}),
    "devnet": ("DevNet", {}),
    "pca": ("PCAReconstruction", {}),
    "sogaal": ("SOGAAL", {}),
    "mogaal": ("MOGAAL", {}),
}
METHODS = CLASSIFIERS | DETECTORS


def make_estimator(method: str, buffer_size: int | None = None, seed: int | None = None) -> Any:
    """Build the method's estimator, with defaults for all but `buffer_size` and `seed`."""
    class_name, fixed_params = METHODS[method]
    package = import_module("sklearn_cl.anomaly" if method in DETECTORS else "sklearn_cl.learners")
    estimator = getattr(package, class_name)(**fixed_params, random_state=seed or 0)
    if buffer_size is None:
        return estimator
    if not has_buffer(method):
        raise ValueError(f"--method {method} has no buffer. Omit --buffer-size.")
    return estimator.set_params(buffer_size=buffer_size)


def make_monitor(method: str, buffer_size: int | None = None, seed: int | None = None) -> Any:
    """Build a Monitor. Except for "monitor", it wraps one estimator and has no host context."""
    from ..monitor import Monitor

    monitor = Monitor(random_state=seed or 0)
    if method == MONITOR_METHOD:
        return monitor if buffer_size is None else monitor.set_params(buffer_size=buffer_size)
    estimator = make_estimator(method, buffer_size, seed)
    if method in DETECTORS:
        return monitor.set_params(novelty=estimator, context=False)
    if hasattr(estimator, "n_jobs"):
        estimator.set_params(n_jobs=-1)  # the fitted trees do not depend on n_jobs
    return monitor.set_params(estimator=estimator, novelty=False, context=False)


def get_primary_estimator(monitor: Any) -> Any:
    """Return the Monitor, or its component, that --method, --buffer-size and --seed configure."""
    if monitor.estimator is not None:
        return monitor.estimator
    return monitor if isinstance(monitor.novelty, bool) else monitor.novelty


def has_buffer(method: str) -> bool:
    return bool(make_estimator(method).get_params().get("buffer_size"))


def make_encoded_pipeline(estimator: Any) -> Any:
    """Return a pipeline of a FlowEncoder and `estimator`, which accepts raw flow columns."""
    from ..pipeline import make_stream_pipeline
    from ..preprocessing import FlowEncoder

    return make_stream_pipeline(FlowEncoder(), estimator)
