"""Rollback, and parameter validation."""

import re
from pathlib import Path

import numpy as np
import pytest

import sklearn_cl
from sklearn_cl._utils.lifecycle import rollback_on_error
from sklearn_cl._utils.params import check_params
from sklearn_cl.buffers import ECBRS


def test_rollback_on_error_restores_attributes_and_random_state():
    policy = ECBRS().start(10, random_state=0)

    def update_and_raise():
        with rollback_on_error(policy):
            policy.size_, policy.added_ = 99, policy.rng_.random()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        update_and_raise()
    assert (policy.size_, hasattr(policy, "added_")) == (10, False)
    assert policy.rng_.random() == np.random.default_rng(0).random()


def test_check_params_enforces_constraints():
    check_params(ECBRS(gamma=0.1))
    with pytest.raises(ValueError, match="'gamma' parameter of ECBRS"):
        check_params(ECBRS(gamma=2))


def test_private_sklearn_api_is_imported_only_by_params_module():
    private_api_pattern = re.compile(r"from sklearn(\.\w+)*\._|\._validate_params\(")
    sources = Path(sklearn_cl.__file__).parent.rglob("*.py")
    assert [
        path.name for path in sources if private_api_pattern.search(path.read_text("utf-8"))
    ] == ["params.py"]
