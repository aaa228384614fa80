import multiprocessing

import numpy as np
import pytest

from sklearn_cl.learners import BufferCollector


@pytest.fixture
def path(tmp_path):
    return tmp_path / "ids.model"


@pytest.fixture
def make_model():
    """Return a factory of cheap models, each fitted on `n` rows."""
    return lambda n: BufferCollector(random_state=0).fit(np.ones((n, 3)), np.arange(n) % 2)


@pytest.fixture
def start_process():
    """Start a function in a child process, which can be killed or given resource limits."""
    if "fork" not in multiprocessing.get_all_start_methods():
        pytest.skip("needs fork")
    children = []

    def start_process(function):
        children.append(multiprocessing.get_context("fork").Process(target=function))
        children[-1].start()
        return children[-1]

    yield start_process
    for child in children:
        child.kill()
        child.join()


@pytest.fixture
def run_in_subprocess(start_process):
    def run_in_subprocess(function):
        child = start_process(function)
        child.join(120)
        return child.exitcode

    return run_in_subprocess
