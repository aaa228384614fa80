"""The incremental label encoder."""

import numpy as np
import pytest

from sklearn_cl._utils.labels import IncrementalLabelEncoder
from sklearn_cl._utils.validation import check_labels


@pytest.mark.parametrize(
    ("y", "keywords", "benign_label", "expected"),
    [
        ([0, -1, 1], {}, "auto", [1]),
        ([2.0, -1.0, 1.0], {}, "auto", [1]),
        ([-1, -1], {}, "auto", [0, 1]),
        (["normal", -1], {}, "auto", [1]),
        (np.array([-1, "normal"], dtype=object), {}, "normal", [0]),
        ([1, -1], {"classes": [0, 1]}, "auto", [1]),
        ([1, -1], {"family": ["scan", "unlabelled"]}, 0, [1]),
        ([1, -1], {}, "auto", []),
        ([-1], {"classes": [-1, 1]}, "auto", []),
        ([0, -1], {}, 0, []),
        ([True, False], {}, "auto", []),
    ],
)
def test_find_unlabeled_interprets_minus_one(y, keywords, benign_label, expected):
    mask = IncrementalLabelEncoder(benign_label).find_unlabeled(check_labels(y, len(y)), **keywords)
    assert np.flatnonzero(mask).tolist() == expected


def test_find_unlabeled_depends_on_earlier_labels():
    encoder, *_ = IncrementalLabelEncoder("auto").encode_labels(np.array([0]), None, None)
    assert encoder.find_unlabeled(np.array([-1, 1])).tolist() == [True, False]
    encoder, *_ = IncrementalLabelEncoder("auto").encode_labels(np.array([-1, 1]), None, None)
    assert not encoder.find_unlabeled(np.array([-1, 2])).any()
    with pytest.raises(ValueError, match="rows without a label"):
        encoder.encode_labels(np.array([0]), None, None)


def test_encode_labels_rejects_weights_as_family():
    with pytest.raises(ValueError, match="sample_weight="):
        IncrementalLabelEncoder("auto").encode_labels(np.array([0, 1]), np.array([0.5, 2.0]), None)
