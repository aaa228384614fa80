"""scikit-learn's estimator checks and `LEARNER_CHECKS`, on every learner."""

import pytest
from sklearn.base import clone
from sklearn.utils import get_tags
from sklearn.utils.estimator_checks import parametrize_with_checks
from torch.nn.functional import cross_entropy

import sklearn_cl
from sklearn_cl.estimator_checks import LEARNER_CHECKS, check_learner
from sklearn_cl.learners import BaseReplayClassifier, NeuralClassifier, StreamClassifier, estimator

LEARNERS = [
    cls(random_state=0, **({"n_estimators": 12} if hasattr(cls, "n_estimators") else {}))
    for cls in (getattr(sklearn_cl, name) for name in sklearn_cl.__all__)
    if isinstance(cls, type) and issubclass(cls, StreamClassifier)
]


# scikit-learn expects its own forests and networks to fail these, for the same reason.
RANDOMIZATION_FAILURES = dict.fromkeys(
    [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")],
    "Repeating a row changes the random draws, so it cannot equal a weight exactly.",
)


def get_expected_failures(learner):
    if getattr(learner, "learns_unlabelled", False):
        reason = "-1 means no label, as in scikit-learn's own semi-supervised estimators."
        return RANDOMIZATION_FAILURES | {"check_classifiers_classes": reason}
    return RANDOMIZATION_FAILURES


@parametrize_with_checks(LEARNERS, expected_failed_checks=get_expected_failures)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("check", LEARNER_CHECKS, ids=lambda check: check.__name__)
@pytest.mark.parametrize("learner", LEARNERS, ids=lambda learner: type(learner).__name__)
def test_learner_checks(learner, check):
    check(clone(learner))


@pytest.mark.parametrize("learner", LEARNERS, ids=lambda learner: type(learner).__name__)
def test_poor_score_tag_is_unset(learner):
    assert not get_tags(learner).classifier_tags.poor_score


class SwappedColumnsClassifier(sklearn_cl.ReplayClassifier):
    def predict_proba(self, X):
        return super().predict_proba(X)[:, ::-1]


def test_check_learner_detects_swapped_columns():
    with pytest.raises(AssertionError):
        check_learner(SwappedColumnsClassifier())


@estimator
class ExtraParametersClassifier(BaseReplayClassifier):
    buffer_policy: str = "reservoir"
    unconstrained: float = 0.5


def test_check_learner_accepts_subclass_with_extra_parameters():
    check_learner(ExtraParametersClassifier())
    with pytest.raises(ValueError, match="buffer_policy"):
        ExtraParametersClassifier(buffer_policy="resevoir").fit([[0], [1]], [0, 1])


class CustomLossClassifier(NeuralClassifier):
    def loss(self, rows):
        return cross_entropy(self.network_.module(rows.X), rows.y, label_smoothing=0.01)


def test_check_learner_accepts_subclass_with_custom_loss():
    check_learner(CustomLossClassifier())
