"""Load, lock and save a model file: a Monitor and the commands' metadata."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..exceptions import ModelFileError
from ._methods import MONITOR_METHOD, get_primary_estimator
from ._startup import suspend_gc_during_imports
from ._terminal import print_stderr, print_stdout
from ._verdicts import check_no_pending_verdicts

if TYPE_CHECKING:
    from ..monitor import Monitor
    from ..persistence import ModelFile

MAX_VERDICT_DIGESTS = 100  # latest verdict files; bounds the size of metadata["taught"]


@dataclass
class SavedModel:
    """A Monitor with the metadata of its file.

    The metadata keys are optional: "method" (its name), "reader" (the reader options) and "taught"
    (a digest of each applied verdict file).
    """

    path: Path
    monitor: Monitor
    metadata: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> SavedModel:
        with suspend_gc_during_imports():
            from ..monitor import Monitor
            from ..persistence import load_with_metadata

            model, metadata = load_with_metadata(path)
        if isinstance(model, Monitor):
            return cls(path, model, metadata)
        try:
            monitor = Monitor.from_pipeline(model, metadata)
        except ValueError as error:
            raise ModelFileError(f"{path}: {error}") from None
        migrated_keys = {"seen", "ledger", "files"}
        return cls(path, monitor, {k: v for k, v in metadata.items() if k not in migrated_keys})

    @property
    def method(self) -> str:
        estimator = get_primary_estimator(self.monitor)
        return self.metadata.get(
            "method", MONITOR_METHOD if estimator is self.monitor else type(estimator).__name__
        )

    @property
    def target_rate_text(self) -> str:
        """The target false-alarm rate, and the minimum resolvable rate if that is higher."""
        rate, lowest_rate = self.monitor.false_alarm_rate, self.monitor.lowest_rate_
        text = f"{100 * rate:g}% false alarms"
        if lowest_rate > rate and self.monitor.threshold_ is not None:
            text += f", though its benign rows so far can resolve only {lowest_rate:.2%}"
        return text

    @property
    def families(self) -> list[str]:
        return self.monitor.contents().index.drop("unlabelled", errors="ignore").tolist()

    def save(self, model_file: ModelFile, change_note: str) -> None:
        model_file.save(self.monitor, metadata=self.metadata, note=change_note)

    def print_undo_hint(self) -> None:
        print_stdout(f"To take this back: sklearn-cl undo --model {self.path}")

    def get_reader_options(
        self, overrides: dict[str, Any], read_labels: bool = False
    ) -> dict[str, Any]:
        """Return the `iter_flows` arguments for reading flows with the model's schema."""
        options = self._merge_reader_options(overrides)
        # A file may lack a column named in the stored options, but not one named in `overrides`.
        options["missing_ok"] = _get_named_columns(options) - _get_named_columns(overrides)
        options["features"] = getattr(self.monitor, "features_", None)  # a new model has none
        if not read_labels:
            label_columns = [options.pop(name) for name in ("label", "family") if name in options]
            options |= {"label": False, "drop": [*options.get("drop", ()), *label_columns]}
        return options

    def store_reader_options(self, overrides: dict[str, Any]) -> None:
        options = self._merge_reader_options(overrides)
        # "--benign benign" confirms the labels of one file, so it must not apply to later files.
        benign_values = tuple(
            value for value in options.pop("benign", ()) if value.lower() != "benign"
        )
        self.metadata["reader"] = options | ({"benign": benign_values} if benign_values else {})

    def _merge_reader_options(self, overrides: dict[str, Any]) -> dict[str, Any]:
        """Merge `overrides` into the stored options: lists are extended, and scalars replaced."""
        stored_options = self.metadata.get("reader", {})
        options = stored_options | overrides
        for name in overrides.keys() & {"benign", "drop"}:
            options[name] = tuple(dict.fromkeys([*stored_options.get(name, ()), *overrides[name]]))
        return options

    def record_verdict_digests(self, digests: Iterable[str]) -> bool:
        """Store the digests of applied verdict files, and return whether any is new."""
        stored_digests = self.metadata.get("taught", [])
        new_digests = [digest for digest in digests if digest not in stored_digests]
        self.metadata["taught"] = [*stored_digests, *new_digests][-MAX_VERDICT_DIGESTS:]
        return bool(new_digests)

    def open_output(
        self, output_path: Path | None, inputs: Iterable[str] = ()
    ) -> AbstractContextManager:
        """Open an output that must not overwrite an input, a model version or pending verdicts."""
        from ..persistence import files_of
        from ._output import open_output

        if output_path is not None:
            if files_of(self.path) & {output_path.resolve(), output_path.resolve().parent}:
                raise ValueError(
                    f"{output_path} is an input of this command. Write to another file."
                )
            check_no_pending_verdicts(output_path, self.metadata.get("taught", ()))
        return open_output(output_path, inputs)


def _get_named_columns(options: dict[str, Any]) -> set[str]:
    role_columns = (options[name] for name in ("label", "family", "time") if name in options)
    return {*role_columns, *options.get("drop", ())}


@contextmanager
def lock_model_file(path: Path) -> Iterator[ModelFile]:
    """Lock the model file, waiting for any concurrent update to finish."""
    with suspend_gc_during_imports():
        from ..persistence import ModelFile

    with ExitStack() as stack:
        try:
            model_file = stack.enter_context(ModelFile(path, timeout=0))
        except TimeoutError:
            print_stderr(f"Waiting for another update of {path} to finish.")
            model_file = stack.enter_context(ModelFile(path))
        yield model_file
