"""Gradient episodic memory."""

import numpy as np
from scipy.optimize import nnls
from torch import Tensor

from ..._neural import Rows
from ..._utils.params import NON_NEGATIVE, estimator
from ._episodic import EpisodicClassifier

RIDGE = 1e-6  # minimum eigenvalue; keeps the dual solvable with duplicate or opposite references


@estimator
class GEMClassifier(EpisodicClassifier):
    """Project each gradient onto the nearest one that increases no finished task's loss.

    Parameters
    ----------
    buffer_size : int, default=5000
        Rows to keep: the newest of each task, in equal numbers. 0 disables the method.
    replay_size : int, default=64
        Maximum number of rows to compute each task's gradient on, in each step.
    margin : float, default=0.5
        A projected gradient includes at least this multiple of each task's gradient, which favors
        the old tasks. 0 gives the nearest feasible gradient.
    max_tasks : int, default=10
        Maximum number of finished tasks with a quota of their own. Beyond it, adjacent tasks merge.
    task_size : int or None, default=1024
        A task ends with the batch that brings it to this many rows, or at :meth:`end_task`.
        With None, only :meth:`end_task` ends a task.

    Attributes
    ----------
    n_tasks_ : int
        Tasks finished.

    See Also
    --------
    sklearn_cl.learners.NeuralClassifier : The parameters of the network and its training.

    References
    ----------
    Lopez-Paz and Ranzato, "Gradient episodic memory for continual learning", NeurIPS 2017.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> X, y = make_blobs(6000, centers=[[0, 0], [9, 0], [0, 9]], shuffle=False, random_state=0)
    >>> GEMClassifier(random_state=0).fit(X, y).predict([[0, 0], [9, 0], [0, 9]])
    array([0, 1, 2])
    """

    replay_size: int = 64
    margin: float = 0.5

    _parameter_constraints = {"margin": [NON_NEGATIVE]}
    _mutable_params = ("margin",)

    def take_step(self, rows: Rows) -> None:
        if not (task_slots := self._get_task_slots()):
            super().take_step(rows)
            return
        references = self._compute_reference_gradients(task_slots)
        gradient = self.gradient(rows)
        gradient.copy_(project_gradient(gradient, references, self.margin))
        self.apply_gradient()


def project_gradient(gradient: Tensor, references: Tensor, margin: float) -> Tensor:
    """Return `gradient`, projected if it has a negative dot product with any of `references`.

    That is ``gradient + v @ references`` for the ``v >= margin`` that minimizes its norm.
    """
    dot_products = (references @ gradient).numpy(force=True).astype(np.float64)
    if dot_products.min() >= 0:
        return gradient
    gram = (references @ references.T).numpy(force=True).astype(np.float64)
    dot_products += margin * gram.sum(axis=1)
    # Normalize the references, so that the ridge is independent of their scale.
    norms = np.sqrt(gram.diagonal().clip(min=1e-30))
    eigenvalues, eigenvectors = np.linalg.eigh(gram / np.outer(norms, norms))
    singular_values = np.sqrt(eigenvalues.clip(min=RIDGE))
    excess, _ = nnls(
        singular_values[:, None] * eigenvectors.T,
        -(dot_products / norms) @ eigenvectors / singular_values,
    )
    return gradient + gradient.new_tensor(margin + excess / norms) @ references
