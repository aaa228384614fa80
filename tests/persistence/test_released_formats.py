"""Models saved in each released format load, reproduce their outputs, and continue learning."""

import inspect
import json
import shutil
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest

from sklearn_cl import load, save
from sklearn_cl._utils.state import get_declaration
from sklearn_cl.persistence import ModelFile
from sklearn_cl.persistence._container import read_container
from sklearn_cl.persistence._registry import FIRST_PARTY_PREFIX, find_class

from .make_fixtures import TRUSTED, compute_outputs, make_rows, train_model

ARCHIVES = sorted(Path(__file__).parent.glob("format_*.zip"))


def read_recorded_outputs(archive):
    with ZipFile(archive) as files:
        return json.loads(files.read("answers.json"))


RECORDED_OUTPUTS = {archive.stem: read_recorded_outputs(archive) for archive in ARCHIVES}
MODELS = [(version, name) for version, models in RECORDED_OUTPUTS.items() for name in models]


@pytest.fixture(scope="module")
def archive_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("released")
    for archive in ARCHIVES:
        shutil.unpack_archive(archive, directory / archive.stem)
    return directory


def assert_outputs_match(actual, expected):
    for key, value in expected.items():
        if key in ("scores", "buffer"):
            np.testing.assert_allclose(actual[key], value, rtol=1e-4, atol=1e-5, err_msg=key)
        else:
            assert actual[key] == value, key


def find_undeclared_state(node):
    """Yield the saved keys of first-party objects in a manifest that are not declared."""
    match node:
        case ["object", str(name), ["dict", items]] if name.startswith(FIRST_PARTY_PREFIX):
            cls = find_class(name)
            declared = {*get_declaration(cls).attributes, *inspect.signature(cls).parameters}
            # Modules and pipelines are serialized by their libraries' public attributes.
            if not hasattr(cls, "forward") and not hasattr(cls, "named_steps"):
                yield from (f"{name}.{key}" for key, _ in items if key not in declared)
    if isinstance(node, list):
        for child in node:
            yield from find_undeclared_state(child)


@pytest.mark.parametrize(("version", "name"), MODELS)
def test_released_model_reproduces_outputs_and_continues_learning(
    version, name, archive_directory, path
):
    test_rows, expected = (
        pd.read_csv(archive_directory / version / "later.csv"),
        RECORDED_OUTPUTS[version][name],
    )
    model = load(archive_directory / version / f"{name}.model", trusted=TRUSTED)
    assert_outputs_match(compute_outputs(name, model, test_rows), expected)
    save(model, path)
    model = load(path, trusted=TRUSTED)
    assert_outputs_match(compute_outputs(name, model, test_rows), expected)

    train_model(name, model, make_rows(200, 3))
    save(model, path)
    assert not set(find_undeclared_state(read_container(path).manifest["tree"]))
    actual = compute_outputs(name, load(path, trusted=TRUSTED), test_rows)
    if "scores" in expected:
        assert np.isfinite(actual["scores"]).all()
        assert not np.allclose(actual["scores"], expected["scores"], rtol=1e-6)
    if "n_samples_seen" in expected and name != "plain-pipeline":
        assert actual["n_samples_seen"] == expected["n_samples_seen"] + 200


@pytest.mark.parametrize("version", RECORDED_OUTPUTS)
def test_released_unfitted_model_can_be_trained(version, archive_directory):
    model = load(archive_directory / version / "unfitted.saved")
    train_model("encoded", model, make_rows(200, 3))
    assert compute_outputs("encoded", model, make_rows(9, 4))["n_samples_seen"] == 200


@pytest.mark.parametrize("update_first", [False, True])
def test_undo_restores_format_1_previous_file(update_first, archive_directory, tmp_path):
    for name in ("command-forest.model", "command-forest.model.previous"):
        shutil.copy(archive_directory / "format_1" / name, tmp_path)
    with ModelFile(tmp_path / "command-forest.model") as file:
        newer, older = file.path.read_bytes(), file.previous.read_bytes()
        if update_first:
            file.save(file.load()[0])
            file.undo()
        file.undo()
        assert file.path.read_bytes() == older
        file.redo()
        assert file.path.read_bytes() == newer


@pytest.mark.parametrize(
    "other_name", ["command-network.model", "forest-of-other-columns", "later.csv"]
)
def test_undo_rejects_previous_file_of_another_model(other_name, archive_directory, path):
    directory = archive_directory / "format_1"
    shutil.copy(directory / "command-forest.model", path)
    with ModelFile(path) as file:
        if (directory / other_name).exists():
            shutil.copy(directory / other_name, file.previous)
        else:
            rows = make_rows(50, 0)
            save(load(path).fit(rows[["packets"]], rows["label"] != "benign"), file.previous)
        with pytest.raises((ValueError, FileNotFoundError), match=r"not a model|another model"):
            file.undo()
    assert path.read_bytes() == (directory / "command-forest.model").read_bytes()
