"""Averaged gradient episodic memory."""

from itertools import chain

from ..._neural import Rows
from ._episodic import EpisodicClassifier


class AGEMClassifier(EpisodicClassifier):
    """Project each gradient so that it does not increase the finished tasks' average loss.

    Parameters
    ----------
    buffer_size : int, default=5000
        Rows to keep: the newest of each task, in equal numbers. 0 disables the method.
    replay_size : int, default=256
        Maximum number of rows to compute the finished tasks' gradient on, in each step.

    See Also
    --------
    GEMClassifier : The parameters `max_tasks` and `task_size`, and the attribute `n_tasks_`.
    sklearn_cl.learners.NeuralClassifier : The parameters of the network and its training.

    References
    ----------
    Chaudhry et al., "Efficient lifelong learning with A-GEM", ICLR 2019.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> X, y = make_blobs(3000, centers=[[0, 0], [9, 9]], random_state=0)
    >>> model = AGEMClassifier(buffer_size=300, random_state=0).fit(X, y)
    >>> model.n_tasks_, len(model.buffer_), model.score(X, y)
    (2, 300, 1.0)
    """

    def take_step(self, rows: Rows) -> None:
        slots = list(chain.from_iterable(self._get_task_slots()))
        if not slots:
            super().take_step(rows)
            return
        (reference,) = self._compute_reference_gradients([slots])
        gradient = self.gradient(rows)
        dot_product, squared_norm = float(gradient @ reference), float(reference @ reference)
        if dot_product < 0 < squared_norm:
            gradient.sub_(reference, alpha=dot_product / squared_norm)
        self.apply_gradient()
