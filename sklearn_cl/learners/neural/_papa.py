"""Perturbation assistance for parameter approximation: MIR without its virtual steps."""

from typing import Self

from torch import Tensor

from ..._neural import Rows
from ..._utils.interrupts import defer_interrupts
from ..._utils.params import POSITIVE_COUNT, estimator
from ..._utils.state import declare_state
from .._batch import Batch
from ._mir import MIRClassifier
from ._step_mixture import StepMixture


@declare_state("mixture_")
@estimator
class PAPAClassifier(MIRClassifier):
    """MIR that, after a warm-up, draws its virtual steps from a Gaussian mixture.

    The mixture has two components with diagonal covariance. It is fitted once, to the virtual
    steps of the warm-up.

    Parameters
    ----------
    warm_up_size : int, default=12800
        Stream rows to learn by MIR. :meth:`end_task` ends the warm-up sooner. Either way it lasts
        for at least two virtual steps.

    Attributes
    ----------
    n_steps_, n_virtual_steps_ : int
        Real and virtual steps taken. Draws from the mixture count as neither.

    See Also
    --------
    MIRClassifier : The parameters of retrieval.
    sklearn_cl.learners.BaseReplayClassifier : The other parameters of replay.
    sklearn_cl.learners.NeuralClassifier : The parameters of the network and its training.

    References
    ----------
    Amalapuram, Channappayya and Tamma, "Augmented memory replay-based continual learning
    approaches for network intrusion detection", NeurIPS 2023.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> X, y = make_blobs(3000, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    >>> model = PAPAClassifier(warm_up_size=500, random_state=0).fit(X, y)
    >>> model.n_virtual_steps_ < model.n_steps_ / 2
    True
    >>> model.predict([[0, 0], [9, 0], [0, 9]])
    array([0, 1, 2])
    """

    warm_up_size: int = 12_800

    _parameter_constraints = {"warm_up_size": [POSITIVE_COUNT]}

    def start(self) -> None:
        super().start()
        self.mixture_ = StepMixture(self.rng_.spawn(1)[0])

    def learn_batch(self, batch: Batch) -> None:
        super().learn_batch(batch)
        if self.n_samples_seen_ >= self.warm_up_size:
            self._end_warm_up()

    def virtual_step(self, rows: Rows) -> Tensor:
        if self.mixture_.is_fitted:
            return self.mixture_.draw_step(self.network_.vectors)
        step = super().virtual_step(rows)
        self.mixture_.record_step(self.network_.vectors, step)
        return step

    def end_task(self) -> Self:
        """End the warm-up, unless it has already ended."""
        super().end_task()
        with defer_interrupts(), self.network_.configure_training():
            self._end_warm_up()
        return self

    def _end_warm_up(self) -> None:
        if not self.mixture_.is_fitted and self.n_virtual_steps_ >= 2:
            self.mixture_.fit(self.network_.vectors)
