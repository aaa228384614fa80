"""Model file updates are atomic, private to the owner, and serialized by a lock."""

import errno
import itertools
import os
import shutil
import signal
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from sklearn_cl import load, save
from sklearn_cl._utils import files
from sklearn_cl.exceptions import ModelFileError
from sklearn_cl.persistence import ModelFile, files_of, load_with_metadata


def load_row_count(path):
    return load(path).n_samples_seen_


def save_version(path, model, **options):
    with ModelFile(path, **options) as file:
        file.save(model, note=f"{model.n_samples_seen_} rows")


def undo_updates(path, steps=1):
    with ModelFile(path) as file:
        return file.undo(steps)


def redo_updates(path, steps=1):
    with ModelFile(path) as file:
        return file.redo(steps)


def list_version_row_counts(path):
    return [load_row_count(version.path) for version in ModelFile(path).versions()]


@pytest.fixture
def three_versions(path, make_model):
    for n_rows in (1, 2, 3):
        save_version(path, make_model(n_rows))


def list_visible_files(path):
    assert not list(path.parent.rglob("*.partial"))
    return sorted(file.name for file in path.parent.iterdir() if file.name[0] != ".")


@pytest.mark.skipif(os.name != "posix", reason="permission bits")
def test_new_model_files_are_owner_only(path, make_model):
    save(make_model(1), path)
    save_version(path, make_model(2))
    assert {file.stat().st_mode & 0o077 for file in path.parent.rglob("*")} == {0}
    assert set(path.parent.iterdir()) <= files_of(path)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "kill"])
@pytest.mark.parametrize("action", ["save", "undo", "undo to previous file without history"])
def test_signal_at_any_step_loses_no_version(
    action, signal_number, tmp_path, make_model, run_in_subprocess
):
    def run_until_signal():
        steps = itertools.count()

        def wrap_operation(function):
            def call_or_signal(*args):
                if next(steps) == step:
                    signal.raise_signal(signal_number)
                return function(*args)

            return call_or_signal

        signal.signal(signal.SIGINT, signal.default_int_handler)
        os.fsync, os.replace = wrap_operation(os.fsync), wrap_operation(os.replace)
        save_version(path, make_model(3)) if action == "save" else undo_updates(path)

    outcomes = []
    for step in itertools.count():
        path = tmp_path / f"{step}.model"
        save_version(path, make_model(1))
        save_version(path, make_model(2))
        if "without history" in action:
            shutil.rmtree(tmp_path / f".{path.name}.versions")
        finished = run_in_subprocess(run_until_signal) == 0
        outcomes.append(list_version_row_counts(path))
        if outcomes[-1] == [1]:
            redo_updates(path)
            assert list_version_row_counts(path) == [2, 1]
        if finished:
            break
    expected_row_counts = [3, 2, 1] if action == "save" else [1]
    assert len(outcomes) > 8
    # After the model's rename: the directory's fsync, the index's rename, and the complete run.
    assert outcomes == [[2, 1]] * (len(outcomes) - 3) + [expected_row_counts] * 3


def run_until_killed(action, operation_index):
    """Call `action`, and send SIGKILL before its rename or unlink number `operation_index`."""
    counter = itertools.count()

    def wrap_operation(operation):
        def call_or_kill(*args, **kwargs):
            if next(counter) == operation_index:
                signal.raise_signal(signal.SIGKILL)
            return operation(*args, **kwargs)

        return call_or_kill

    os.replace, os.unlink = wrap_operation(os.replace), wrap_operation(os.unlink)
    action()


def read_undo_and_redo_stacks(path):
    """Return the row counts that undo reaches, and those that redo then installs."""
    undo_stack, redo_stack = list_version_row_counts(path), []
    with suppress(FileNotFoundError):
        while True:
            redo_stack.append(load_row_count(redo_updates(path).path))
    return undo_stack, redo_stack


@pytest.mark.parametrize(
    ("action", "expected"),
    [("save", ([9, 2, 1], [])), ("undo", ([1], [2, 3])), ("redo", ([3, 2, 1], []))],
)
def test_sigkill_at_any_file_operation_is_atomic(
    action, expected, tmp_path, make_model, run_in_subprocess
):
    original = tmp_path / "original" / "ids.model"
    original.parent.mkdir()
    for row_count in (1, 2, 3):
        save_version(original, make_model(row_count))
    undo_updates(original)
    function = {
        "save": partial(save_version, model=make_model(9)),
        "undo": undo_updates,
        "redo": redo_updates,
    }[action]

    outcomes, status = [], None
    while status != 0:
        path = shutil.copytree(original.parent, tmp_path / str(len(outcomes))) / original.name
        status = run_in_subprocess(
            partial(run_until_killed, partial(function, path), len(outcomes))
        )
        assert status in (0, -signal.SIGKILL)
        outcomes.append(read_undo_and_redo_stacks(path))
    assert [outcome for outcome, _ in itertools.groupby(outcomes)] == [([2, 1], [3]), expected]


def test_sigkill_keeps_an_update_whose_index_is_still_pending(
    tmp_path, make_model, run_in_subprocess
):
    for operation_index in itertools.count():
        path = tmp_path / f"{operation_index}.model"
        index_path = path.with_name(f".{path.name}.versions") / "index.json"
        save_version(path, make_model(1))
        old_index = index_path.read_bytes()
        save_version(path, make_model(2))
        index_path.rename(index_path.with_name("pending.json"))
        index_path.write_bytes(old_index)
        action = partial(save_version, path, make_model(3))
        status = run_in_subprocess(partial(run_until_killed, action, operation_index))
        assert status in (0, -signal.SIGKILL)
        notes = [version.note for version in ModelFile(path).versions()]
        assert notes in (["2 rows", "1 rows"], ["3 rows", "2 rows", "1 rows"])
        if status == 0:
            break


@pytest.mark.usefixtures("three_versions")
def test_update_retries_rename_while_file_is_open(path, make_model, monkeypatch):
    def replace_unless_open(source, target, replace=os.replace):
        if Path(target) == path and next(is_open):
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", replace_unless_open)
    is_open = iter([True, True, False])
    save_version(path, make_model(4))
    assert list_version_row_counts(path) == [4, 3, 2, 1]

    is_open = itertools.repeat(True)
    monkeypatch.setattr(files, "RENAME_TIMEOUT_SECONDS", 0)
    for action in (lambda: save_version(path, make_model(5)), lambda: undo_updates(path)):
        with pytest.raises(PermissionError, match=r"ids\.model"):
            action()
        assert list_version_row_counts(path) == [4, 3, 2, 1]


@pytest.mark.parametrize("killed", [False, True])
def test_write_over_file_size_limit_keeps_versions(killed, path, make_model, run_in_subprocess):
    resource = pytest.importorskip("resource")

    def save_oversized_model():
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if killed else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        with pytest.raises(OSError, match=r"too large.*ids\.model'"):
            save_version(path, make_model(5000))
        assert list_visible_files(path) == ["ids.model", "ids.model.previous"]

    save(make_model(1), path)
    save_version(path, make_model(2))
    assert run_in_subprocess(save_oversized_model) == (-signal.SIGXFSZ if killed else 0)
    assert (load_row_count(path), load_row_count(f"{path}.previous")) == (2, 1)


def test_disk_full_on_fsync_keeps_old_model(path, make_model, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    save(make_model(1), path)
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match=r"No space.*ids\.model'"):
        save(make_model(2), path)
    assert (load_row_count(path), list_visible_files(path)) == (1, ["ids.model"])


def test_concurrent_updates_are_all_applied(path, make_model, start_process):
    def add_rows():
        for _ in range(5):
            with ModelFile(path) as file:
                model, metadata = file.load()
                time.sleep(0.01)
                model.partial_fit([[1, 2, 3]], [1])
                file.save(model, metadata={"updates": metadata["updates"] + 1})

    save(make_model(1), path, metadata={"updates": 0})
    children = [start_process(add_rows) for _ in range(3)]
    while any(child.is_alive() for child in children):
        model, metadata = load_with_metadata(path)
        assert model.n_samples_seen_ == 1 + metadata["updates"]
        time.sleep(0.02)
    assert load_row_count(path) == 16


def test_save_rejects_overwriting_concurrent_update(path, make_model):
    save(make_model(1), path, metadata={"sensor": "dmz"})
    first, second = load(path), load(path)
    for _ in range(2):
        save(first.partial_fit([[1, 2, 3]], [1]), path)
    with pytest.raises(ModelFileError, match="was updated after this model was loaded"):
        save(second, path)
    assert (load_row_count(path), load_with_metadata(path)[1]) == (3, {"sensor": "dmz"})
    save(second, path.with_name("other"))
    assert load_with_metadata(path.with_name("other"))[1] == {}


def test_lock_times_out_through_symlink_and_is_required(path):
    link = path.with_name("link")
    link.symlink_to(path)
    with ModelFile(path), pytest.raises(TimeoutError, match="Another update"), ModelFile(link, 0):
        pass
    with pytest.raises(ValueError, match="not locked"):
        ModelFile(path).load()


def test_undo_and_redo_treat_with_block_as_one_update(path, make_model):
    with ModelFile(path) as file:
        file.save(make_model(1))
        with pytest.raises(FileNotFoundError, match="nothing to undo"):
            file.undo()
    with ModelFile(path) as file:
        file.save(make_model(2))
        file.save(make_model(3))
        file.undo()
        assert load_row_count(path) == 1
        file.redo()
        assert load_row_count(path) == 3


def test_undo_reaches_every_retained_version(path, make_model):
    for n_rows in range(1, 8):
        save_version(path, make_model(n_rows), keep=4)
    assert list_version_row_counts(path) == [7, 6, 5, 4, 3]
    assert len(list(path.with_name(".ids.model.versions").iterdir())) == 5 + 1
    assert (undo_updates(path).note, undo_updates(path, 2).note) == ("6 rows", "4 rows")
    assert (load_row_count(path), load_row_count(f"{path}.previous")) == (4, 3)
    with pytest.raises(FileNotFoundError, match="the maximum is 1"):
        undo_updates(path, 2)
    with pytest.raises(ValueError, match="steps must be"):
        undo_updates(path, -1)
    redo_updates(path)
    save_version(path, make_model(9))
    assert list_version_row_counts(path) == [9, 5, 4, 3]
    with pytest.raises(FileNotFoundError, match="nothing to redo"):
        redo_updates(path)


def test_identical_versions_keep_their_order(path, make_model):
    for n_rows in (1, 2, 1, 2):
        save_version(path, make_model(n_rows))
    assert [undo_updates(path).note for _ in range(3)] == ["1 rows", "2 rows", "1 rows"]
    assert list_version_row_counts(path) == [1]


@pytest.mark.usefixtures("three_versions")
@pytest.mark.parametrize("fault", ["corrupt", "replaced", "deleted"])
def test_undo_rejects_invalid_copy(fault, path, make_model):
    for copy_path in (ModelFile(path).versions()[1].path, ModelFile(path).previous):
        if fault == "replaced":
            save(make_model(50), copy_path)
        else:
            copy_path.write_bytes(
                copy_path.read_bytes()[:-9]
            ) if fault == "corrupt" else copy_path.unlink()
    with pytest.raises(ModelFileError, match=r"corrupt|another file|missing"):
        undo_updates(path)
    assert load_row_count(path) == 3
    assert undo_updates(path, 2).note == "1 rows"


@pytest.mark.usefixtures("three_versions")
@pytest.mark.parametrize("fault", ["corrupt", "replaced", "deleted"])
def test_undo_recovers_externally_modified_model(fault, path, make_model):
    if fault == "replaced":
        save(make_model(50), path)
    else:
        path.write_bytes(b"oops") if fault == "corrupt" else path.unlink()
    undo_updates(path)
    assert list_version_row_counts(path) == [3, 2, 1]


@pytest.mark.usefixtures("three_versions")
def test_new_model_does_not_inherit_history_of_deleted_model(path, make_model):
    path.unlink()
    save_version(path, make_model(7))
    assert (list_version_row_counts(path), list_visible_files(path)) == ([7], ["ids.model"])


@pytest.mark.usefixtures("three_versions")
def test_corrupt_index_is_rebuilt_from_copies(path):
    for seconds, version in enumerate(reversed(ModelFile(path).versions()[1:])):
        os.utime(version.path, (seconds, seconds))  # the clock may not have ticked between saves
    (path.with_name(".ids.model.versions") / "index.json").write_text("{")
    assert list_version_row_counts(path) == [3, 2, 1]


def test_save_rejects_invalid_path(path, make_model):
    with pytest.raises(FileNotFoundError, match="does not exist"):
        save(make_model(1), path / "deeper")
    with pytest.raises(ValueError, match="not a file"):
        save(make_model(1), path.parent)
