"""Loading any file either returns a model or raises a descriptive error."""

import ast
import json
import pickle
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import StandardScaler

import sklearn_cl
from sklearn_cl import ECBRSClassifier, load, save
from sklearn_cl.exceptions import ModelFileError
from sklearn_cl.persistence import _container, _migrations
from sklearn_cl.persistence._container import pack_container, read_container
from sklearn_cl.persistence._registry import REGISTRY
from sklearn_cl.pipeline import make_stream_pipeline


@pytest.fixture(scope="module")
def valid_path(tmp_path_factory):
    learner = ECBRSClassifier(hidden_layer_sizes=(7,), buffer_size=5, random_state=0)
    path = tmp_path_factory.mktemp("good") / "ids.model"
    save(make_stream_pipeline(StandardScaler(), learner).fit([[0], [1]], ["ok", "bad"]), path)
    return path


def write_tree(path, node, arrays=()):
    path.write_bytes(
        pack_container({"trusted": [], "tree": ["tuple", [node, ["dict", []]]]}, dict(arrays))
    )


def write_edited_manifest(valid_path, path, old, new):
    manifest, arrays, *_ = read_container(valid_path)
    text = json.dumps(manifest)
    assert old in text
    path.write_bytes(pack_container(json.loads(text.replace(old, new)), arrays))


def test_load_rejects_missing_file_or_directory(path):
    for invalid_path in (path, path.parent):
        with pytest.raises(FileNotFoundError, match="no model file"):
            load(invalid_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"duration,label\n0,benign\n", "not a model file"),
        (pickle.dumps(StandardScaler()), "not a model file"),
        (safetensors.numpy.save({"weight": np.ones(3)}, {"format": "pt"}), "not a model file"),
    ],
    ids=["empty", "csv", "pickle", "safetensors"],
)
def test_load_rejects_other_file_types(content, message, path):
    path.write_bytes(content)
    with pytest.raises(ModelFileError, match=f"ids.model: it .*{message}"):
        load(path)


def test_load_rejects_newer_format_version(path, make_model, monkeypatch):
    with monkeypatch.context() as later_release:
        later_release.setattr(_migrations, "VERSION", _migrations.VERSION + 1)
        save(make_model(2), path)
    with pytest.raises(
        ModelFileError, match=f"format {_migrations.VERSION + 1}.*Upgrade sklearn_cl"
    ):
        load(path)


def test_load_migrates_older_format_version(path, make_model, monkeypatch):
    def rename_size(state):
        state["capacity"] = state.pop("buffer_size")

    save(make_model(2), path)
    monkeypatch.setitem(
        _migrations.MIGRATIONS, _migrations.VERSION, {"BufferCollector": rename_size}
    )
    monkeypatch.setattr(_migrations, "VERSION", _migrations.VERSION + 1)
    assert load(path).capacity == 5000


def test_migration_keys_name_existing_classes():
    """`MIGRATIONS` is keyed by ``__name__``, so a renamed class would skip its migration."""
    class_counts = Counter(
        node.name
        for source_path in Path(sklearn_cl.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(source_path.read_text("utf-8")))
        if isinstance(node, ast.ClassDef)
    )
    names = {name for migrations in _migrations.MIGRATIONS.values() for name in migrations}
    assert {name: class_counts[name] for name in names} == dict.fromkeys(names, 1)


@given(st.data())
def test_load_rejects_truncated_file(valid_path, data):
    content, path = valid_path.read_bytes(), valid_path.with_name("cut")
    path.write_bytes(content[: data.draw(st.integers(64, len(content) - 1))])
    with pytest.raises(ModelFileError, match="truncated"):
        load(path)


@given(st.randoms(use_true_random=False))
def test_load_detects_any_flipped_bit(valid_path, rng):
    content, path = bytearray(valid_path.read_bytes()), valid_path.with_name("flipped")
    content[rng.randrange(len(content))] ^= 1 << rng.randrange(8)
    path.write_bytes(content)
    with pytest.raises(ModelFileError, match=r"corrupt|not a model file|Upgrade|over the limit"):
        load(path)


def iter_list_nodes(node):
    if isinstance(node, list) and node:
        yield node
        for child in node:
            yield from iter_list_nodes(child)


@given(st.randoms(use_true_random=False))
def test_load_of_mutated_manifest_succeeds_or_raises_descriptive_error(valid_path, rng):
    manifest, arrays, *_ = read_container(valid_path)
    nodes, name = list(iter_list_nodes(manifest["tree"])), rng.choice(sorted(REGISTRY))
    node, other_node = rng.choice(nodes), json.loads(json.dumps(rng.choice(nodes)))
    values = [
        None,
        -1,
        2**70,
        1e300,
        "",
        "0",
        [],
        {},
        other_node,
        ["same", 3],
        ["name", name],
        name,
    ]
    node[rng.randrange(len(node))] = rng.choice(values)
    path = valid_path.with_name("edited")
    path.write_bytes(pack_container(manifest, arrays))
    try:
        load(path)
    except ValueError as error:
        assert str(error).startswith(f"Cannot load {path}: ")  # noqa: PT017


@pytest.mark.parametrize(
    "name", ["this.s", "builtins.eval", "torch.load", "skorch.callbacks.Checkpoint", "user.Hidden"]
)
def test_load_rejects_unregistered_name_without_importing(name, path):
    for node in (["name", name], ["object", name, None]):
        write_tree(path, node)
        with pytest.raises(ModelFileError, match=name):
            load(path)
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"optimizer__fused"', '"compile__options"', "could name a program"),
        ('["steps", ', '["memory", "cache"], ["steps", ', "directory of pickles"),
    ],
)
def test_load_rejects_parameters_that_execute_code(old, new, message, valid_path, path):
    write_edited_manifest(valid_path, path, old, new)
    with pytest.raises(ModelFileError, match=message):
        load(path)


def test_load_falls_back_to_cpu_if_device_is_unavailable(valid_path, path):
    write_edited_manifest(valid_path, path, '"cpu"', '"xpu"')
    np.testing.assert_array_equal(*(load(file).predict_proba([[1]]) for file in (valid_path, path)))


def test_load_rejects_invalid_random_state(path):
    state = ["tuple", ["MT19937", ["array", "0"], 10**9, 0, 0.0]]
    write_tree(path, ["random_state", state], {"0": np.ones(624, np.uint32)})
    with pytest.raises(ModelFileError, match="invalid random state"):
        load(path)


def make_exponential_tree(depth):
    return ["list", [make_exponential_tree(depth - 1), ["same", depth - 1]] if depth else []]


def write_oversized_file(valid_path, path):
    with path.open("wb") as file:
        file.write(valid_path.read_bytes())
        file.truncate(_container.MAX_BYTES + 1)


OVERSIZED_WRITERS = {
    "file": write_oversized_file,
    "header": lambda valid_path, path: path.write_bytes(
        b"\0\0\0\5\0\0\0\0" + valid_path.read_bytes()[8:]
    ),
    "wide layers": lambda valid_path, path: write_edited_manifest(
        valid_path, path, "[7]", "[30000, 30000]"
    ),
    "many layers": lambda valid_path, path: write_edited_manifest(
        valid_path, path, "[7]", str([1] * 100_000)
    ),
    "wide text": lambda valid_path, path: write_tree(path, ["items", "<U100000000", [9], [""] * 9]),
    "repeats": lambda valid_path, path: write_tree(path, make_exponential_tree(60)),
}


@pytest.mark.skipif(sys.platform != "linux", reason="needs an enforced limit on address space")
@pytest.mark.parametrize("kind", OVERSIZED_WRITERS)
def test_load_rejects_oversized_model_within_memory_limit(
    kind, valid_path, path, run_in_subprocess
):
    import resource

    def load_with_memory_limit():
        limit_bytes = psutil.Process().memory_info().vms + 300 * 2**20
        resource.setrlimit(resource.RLIMIT_AS, (limit_bytes, limit_bytes))
        load(valid_path)
        with pytest.raises(ModelFileError, match="over the limit of"):
            load(path)

    OVERSIZED_WRITERS[kind](valid_path, path)
    assert run_in_subprocess(load_with_memory_limit) == 0


def test_save_rejects_oversized_model(path, make_model, monkeypatch):
    monkeypatch.setattr(_container, "MAX_BYTES", 2**20)
    with pytest.raises(ModelFileError, match=r"Cannot save.*over the limit of 1 MiB"):
        save(make_model(2), path, metadata={"rows": np.zeros(2**18)})
    assert not path.exists()


def test_load_rejects_deeply_nested_manifest(path):
    tensors = {"manifest": np.frombuffer(b"[" * 100_000, np.uint8)}
    tensors["sha256"] = _container._compute_checksum(tensors)
    safetensors.numpy.save_file(tensors, path, {_container.VERSION_KEY: "1"})
    with pytest.raises(ModelFileError, match="does not describe a valid model"):
        load(path)
