"""Skip the doctests of an extra that has no build for the running Python."""

from importlib.util import find_spec

import pytest


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.name.startswith("sklearn_cl.evaluation._otdd.") and find_spec("ot") is None:
        pytest.skip("needs the otdd extra")
