"""Imports point one way, and light operations load no heavy library. tests/cli covers --help."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import sklearn_cl
from sklearn_cl.learners import BufferCollector
from sklearn_cl.pipeline import make_stream_pipeline
from sklearn_cl.preprocessing import FlowEncoder

ROOT = Path(sklearn_cl.__file__).parents[1]

# A package may import those in earlier layers, and no other.
LAYERS = [
    {"exceptions"},
    {"_utils"},
    {"_calibration", "_drift", "io"},
    {"datasets"},
    {"_neural", "active", "buffers", "estimator_checks", "preprocessing"},
    {"alarms", "pipeline"},
    {"anomaly"},
    {"learners"},
    {"compat", "monitor"},
    {"persistence"},
    {"evaluation"},
    {"cli"},
    {"__main__"},
]
LAYER_INDICES = {package: index for index, layer in enumerate(LAYERS) for package in layer}
MODULE_PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.glob("sklearn_cl/**/*.py")
}
PACKAGES = sorted({module.split(".")[1] for module in MODULE_PATHS if "." in module})


def iter_imports(module):
    """Yield every module that a module imports, in functions and under TYPE_CHECKING too."""
    path = MODULE_PATHS[module]
    package = ".".join(path.parent.relative_to(ROOT).parts)
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                submodule = f"{source}.{alias.name}"
                yield submodule if submodule in MODULE_PATHS else source


def get_package_imports(package):
    """Return the dotted parts of every module that a top-level package imports."""
    modules = [module for module in MODULE_PATHS if module.split(".")[1:2] == [package]]
    return [imported.split(".") for module in modules for imported in iter_imports(module)]


def get_sibling_imports(package):
    """Return the imports from the project's other packages, without the project's name."""
    imports = [parts[1:] for parts in get_package_imports(package) if parts[0] == "sklearn_cl"]
    return [parts for parts in imports if parts and parts[0] != package]


@pytest.mark.parametrize("package", PACKAGES)
def test_package_imports_only_earlier_layers(package):
    imported = {parts[0] for parts in get_sibling_imports(package)}
    assert {other for other in imported if LAYER_INDICES[other] >= LAYER_INDICES[package]} == set()


@pytest.mark.parametrize("package", PACKAGES)
def test_package_imports_no_private_module_of_a_public_package(package):
    public_imports = [parts for parts in get_sibling_imports(package) if parts[0][0] != "_"]
    assert [parts for parts in public_imports if any(part[0] == "_" for part in parts)] == []


def test_module_imports_have_no_cycle():
    graph = {module: MODULE_PATHS.keys() & set(iter_imports(module)) for module in MODULE_PATHS}
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULE_PATHS)


@pytest.mark.parametrize(
    ("package", "library"),
    [("buffers", "torch"), ("learners", "matplotlib"), ("anomaly", "matplotlib")],
)
def test_package_does_not_import_library(package, library):
    assert library not in {parts[0] for parts in get_package_imports(package)}


@pytest.mark.parametrize(
    ("code", "excluded_libraries"),
    [
        (
            "sklearn_cl.datasets.read_flows('flows.csv')",
            {"matplotlib", "river", "sklearn", "torch"},
        ),
        ("sklearn_cl.anomaly.PCAReconstruction", {"torch"}),
        ("sklearn_cl.load('collector')", {"torch"}),
    ],
    ids=["reading a file", "the PCA baseline", "a model without a network"],
)
def test_light_operation_loads_no_heavy_library(code, excluded_libraries, tmp_path):
    (tmp_path / "flows.csv").write_text("bytes,label\n1,benign\n2,dos\n")
    model = make_stream_pipeline(FlowEncoder(), BufferCollector()).fit([[0], [1]], [0, 1])
    sklearn_cl.save(model, tmp_path / "collector")
    script = f"import sys, sklearn_cl.anomaly, sklearn_cl.datasets; {code}; print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert "pandas" in output.split()
    assert not excluded_libraries & set(output.split())
