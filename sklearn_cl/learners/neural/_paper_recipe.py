"""The training configuration of the ECBRS paper, as estimator parameters."""

from typing import Any

import torch
from skorch import NeuralNetClassifier

from ..._neural import MLP


def paper_recipe(buffer_size: int, step_size: int = 512) -> dict[str, Any]:
    """Return the parameters with which a replay learner trains as in the ECBRS paper.

    That is a network of five hidden layers under RMSprop, and chunks of three quarters of the
    buffer, each learned in five passes together with one equally large sample of buffer rows. It
    expects columns in [0, 1]. The paper's buffer is ``ECBRS(gamma=0.1, replay="weighted",
    full_when="largest")``.

    Parameters
    ----------
    buffer_size : int
        Rows to keep.
    step_size : int, default=512
        Stream rows in each step, and buffer rows likewise.

    References
    ----------
    Amalapuram, Channappayya and Tamma, "Augmented memory replay-based continual learning
    approaches for network intrusion detection", NeurIPS 2023.

    Examples
    --------
    >>> from sklearn_cl import ReplayClassifier
    >>> from sklearn_cl.buffers import ECBRS
    >>> policy = ECBRS(gamma=0.1, replay="weighted", full_when="largest")
    >>> ReplayClassifier(buffer_policy=policy, **paper_recipe(1333)).batch_size
    1000
    """
    chunk_size = max(1, round(0.75 * buffer_size))
    return {
        "backbone": NeuralNetClassifier(
            MLP,
            module__hidden_layer_sizes=(100, 250, 500, 150, 50),
            module__layer_norm=False,
            optimizer=torch.optim.RMSprop,
            lr=1e-3,
        ),
        "buffer_size": buffer_size,
        "batch_size": chunk_size,
        "step_size": step_size,
        "replay_size": min(step_size, chunk_size),
        "redraw": False,
        "drift_audit": False,
        "n_passes": 5,
        "first_passes": 1,
        "averaging": 0.0,
        "scaling": None,
        "calibrate": False,
    }
