"""Row selection by `choose_rows`."""

import numpy as np
import pytest

from sklearn_cl.active import choose_rows

CENTERS = np.exp(3 * np.eye(8) + 2)


def make_clusters(sizes, seed=0):
    cluster_ids = np.repeat(np.arange(len(sizes)), sizes)
    return CENTERS[cluster_ids] * np.random.default_rng(seed).lognormal(
        0, 0.02, (len(cluster_ids), 8)
    ), cluster_ids


@pytest.mark.parametrize("seed", range(3))
def test_choose_rows_covers_rare_and_confident_clusters(seed):
    # No noise: without units, a column of pure noise weighs as much as any other.
    cluster_ids = np.repeat(np.arange(6), [3000, 1000, 500, 200, 20, 10])
    indices = choose_rows(
        CENTERS[cluster_ids], np.where(cluster_ids == 0, 0.5, 0), 10, random_state=seed
    )
    assert set(cluster_ids[indices]) == set(range(6))


@pytest.mark.parametrize("seed", range(3))
def test_choose_rows_covers_rare_noisy_clusters_without_model(seed):
    X, cluster_ids = make_clusters([3000, 1000, 500, 200, 20, 10], seed)
    indices = choose_rows(X, None, 15, random_state=seed)
    assert set(cluster_ids[indices]) == set(range(6))


def test_choose_rows_skips_labeled_clusters():
    X, cluster_ids = make_clusters([500] * 6)
    indices = choose_rows(X, None, 3, known=CENTERS[:3], random_state=0)
    assert sorted(cluster_ids[indices]) == [3, 4, 5]


def test_choose_rows_prefers_uncertain_cluster():
    X, cluster_ids = make_clusters([500, 500])
    for uncertain_id in (0, 1):
        probabilities = np.where(cluster_ids == uncertain_id, 0.5, 0)
        assert (
            cluster_ids[choose_rows(X, probabilities, 1, known=CENTERS[2:3], random_state=0)]
            == uncertain_id
        )


@pytest.mark.parametrize(("n_candidates", "n_rows"), [(0, 3), (5, 0), (5, 9), (30, 30)])
def test_choose_rows_returns_unique_indices_for_identical_rows(n_candidates, n_rows):
    indices = choose_rows(np.ones((n_candidates, 2)), None, n_rows, known=[[1, 1]])
    assert len(set(indices)) == len(indices) == min(n_candidates, n_rows)


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        ({"attack_probability": [0.5]}, "3 rows"),
        ({"attack_probability": [0, 1, 7]}, "from 0 to 1"),
        ({"known": [[1]]}, "1 columns"),
        ({"n_rows": -1}, "n_rows"),
    ],
)
def test_choose_rows_rejects_invalid_arguments(arguments, pattern):
    with pytest.raises(ValueError, match=pattern):
        choose_rows(**{"X": np.eye(3), "attack_probability": None, "n_rows": 1} | arguments)


def test_choose_rows_queries_large_alarm_group_near_labeled_row():
    scans = np.column_stack([np.arange(1000, 4000), np.ones(3000)])
    X = np.concatenate([scans, np.full((30, 2), [2500, 1])])
    assert X[choose_rows(X, np.ones(len(X)), 5, known=[[2499, 1]], random_state=0)[0], 0] == 2500
