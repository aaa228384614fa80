"""The flat Adam step continues from the optimizer state of released model files."""

import copy
from pathlib import Path
from zipfile import ZipFile

import pytest
import torch

from sklearn_cl import load

ARCHIVE_DIRECTORY = Path(__file__).parents[1] / "persistence"


@pytest.mark.parametrize("version", [1, 2])
def test_loaded_model_steps_like_torch_adam_from_saved_state(version, tmp_path):
    with ZipFile(ARCHIVE_DIRECTORY / f"format_{version}.zip") as archive:
        model = load(archive.extract("ecbrs.model", tmp_path))
    network, reference = model.network_, copy.deepcopy(model.network_)
    saved_states = network.net.optimizer_.state.values()
    assert {int(state["step"]) for state in saved_states} == {model.n_steps_}
    assert all(state["exp_avg_sq"].any() for state in saved_states)

    generator = torch.Generator().manual_seed(0)
    for _ in range(3):
        reference.gradient.copy_(network.gradient.normal_(std=0.01, generator=generator))
        network.step()
        reference.net.optimizer_.step()

    torch.testing.assert_close(network.weights, reference.weights)
    torch.testing.assert_close(
        network.net.optimizer_.state_dict()["state"], reference.net.optimizer_.state_dict()["state"]
    )
