"""Errors for optional dependencies that are not installed."""

import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from sklearn_cl._utils.extras import MAX_PYTHON_VERSIONS, import_extra


@pytest.mark.parametrize(
    ("version", "extra", "names_python"),
    [((3, 14), "pcap", False), ((3, 15), "pcap", True), ((3, 15), "dask", False)],
)
def test_import_extra_error_names_extra_and_python_version(
    version, extra, names_python, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "version_info", version)
        with pytest.raises(ImportError, match=rf"pip install '\.\[{extra}\]'") as error:
            import_extra("uninstalled_module", extra=extra)
    assert ("no build for Python 3.15, so use Python 3.14" in str(error.value)) == names_python


def test_max_python_versions_match_the_markers_in_pyproject():
    pyproject = tomllib.loads(Path(__file__).parents[2].joinpath("pyproject.toml").read_text())
    max_versions = {}
    for extra, requirements in pyproject["project"]["optional-dependencies"].items():
        for marker in filter(None, (Requirement(line).marker for line in requirements)):
            max_versions[extra] = max(
                (3, minor)
                for minor in range(14, 30)
                if marker.evaluate({"python_version": f"3.{minor}"})
            )
    assert max_versions == MAX_PYTHON_VERSIONS
