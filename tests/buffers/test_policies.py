import pickle
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from sklearn_cl.buffers import CBRS, ECBRS, Buffer, Reservoir, Ring, make_policy

POLICY_NAMES = ["reservoir", "ring", "cbrs", "ecbrs"]
bursty_streams = st.lists(
    st.tuples(st.integers(0, 11), st.integers(1, 40)), min_size=1, max_size=25
).map(lambda runs: [family for family, length in runs for _ in range(length)])


def get_slot_counts(policy):
    return [len(slots) for slots in policy.slots_]


def iter_reference_slot_counts(stream, size, gamma=None):
    """Yield each family's slot count after each row, computed directly from the definitions."""
    seen, slot_counts, full = Counter(), Counter(), set()
    for family in stream:
        seen[family] += 1
        all_families = sorted(seen)
        if slot_counts.total() < size:
            slot_counts[family] += 1
            yield +slot_counts
            continue
        victim = None
        if gamma is None:
            largest = [c for c in all_families if slot_counts[c] == max(slot_counts.values())]
            full |= set(largest)
            if family not in full and slot_counts[largest[0]] > 1:
                victim = largest[0]
        else:
            floor = max(1, int(gamma * size + 1e-9))
            if family not in full or (family == 0 and slot_counts[0] < floor):
                above = sorted(
                    (c for c in all_families if slot_counts[c] > floor), key=lambda c: -seen[c]
                )
                attacks = sorted(
                    (c for c in all_families if c and slot_counts[c] > 1),
                    key=lambda c: -slot_counts[c],
                )
                fallback = [0] if slot_counts[0] > 1 and slot_counts[family] == 0 else []
                victim = next(iter(above + attacks + fallback), None)
                full.add(victim)
        if victim is not None:
            slot_counts[victim] -= 1
            slot_counts[family] += 1
        yield +slot_counts


@settings(max_examples=60)
@given(stream=bursty_streams, size=st.integers(1, 40), gamma=st.none() | st.floats(0.01, 0.99))
def test_slot_counts_match_reference_implementation(stream, size, gamma):
    policy = (CBRS() if gamma is None else ECBRS(gamma=gamma)).start(size, 0)
    previous_families = set()
    for family, expected in zip(
        stream, iter_reference_slot_counts(stream, size, gamma), strict=True
    ):
        policy.place([family], benign=0)
        assert Counter(policy.families_) == expected
        assert previous_families <= set(policy.families_), "a family lost its last row"
        previous_families = set(policy.families_)


@pytest.mark.parametrize("name", POLICY_NAMES)
@settings(max_examples=60)
@given(
    stream=bursty_streams,
    size=st.integers(0, 30),
    split_index=st.integers(0, 200),
    removed_family=st.integers(0, 11),
)
def test_buffer_rows_match_policy_slots(name, stream, size, split_index, removed_family):
    families = np.array(stream)
    X = np.arange(len(stream), dtype=np.float32)[:, None]
    unchunked, chunked = Buffer(name, size, 0), Buffer(name, size, 0)
    unchunked.add(X, families % 2, families, benign=0)
    chunked.add(X[:split_index], families[:split_index] % 2, families[:split_index], benign=0)
    chunked = pickle.loads(pickle.dumps(chunked))
    chunked.add(X[split_index:], families[split_index:] % 2, families[split_index:], benign=0)
    assert len(unchunked) == min(size, len(stream))
    np.testing.assert_array_equal(unchunked.X, chunked.X)

    removed_family = min(removed_family, max(stream))
    unchunked.remove(removed_family)
    assert removed_family not in unchunked.families
    unchunked.add(X, families % 2, families, benign=0)
    rows = unchunked.X.ravel().astype(int)
    np.testing.assert_array_equal(unchunked.families, families[rows])
    np.testing.assert_array_equal(unchunked.y, families[rows] % 2)
    for family, slots in enumerate(unchunked.policy.slots_):
        assert sorted(slots) == np.flatnonzero(unchunked.families == family).tolist()


@pytest.mark.parametrize("name", ["reservoir", "cbrs", "ecbrs"])
@pytest.mark.parametrize("size", [3, 12])
def test_stored_sample_is_uniform_within_family(name, size):
    families = np.array([0] * 30 + [1, 2] * 15 + [0, 1] * 10)
    retention_counts = np.zeros(len(families))
    for seed in range(600):
        slots = make_policy(name).start(size, seed).place(families, benign=0)
        retention_counts[
            list({slot: row for row, slot in enumerate(slots) if slot >= 0}.values())
        ] += 1
    for family in range(3):
        assert chisquare(retention_counts[families == family]).pvalue > 0.001


@pytest.mark.parametrize("gamma", [0.1, 0.29, 0.8])
def test_ecbrs_restores_benign_floor_after_flood(gamma):
    small_families = [family for family in range(2, 14) for _ in range(150)]
    stream = [0] * 100_000 + [1] * 200_000 + small_families + [0] * 1_000_000
    policy = ECBRS(gamma=gamma).start(1000, 0)
    policy.place(stream, benign=0)
    assert get_slot_counts(policy)[0] == round(gamma * 1000)
    assert min(get_slot_counts(policy)) > 0


@pytest.mark.parametrize(
    ("policy", "expected"),
    [(ECBRS(gamma=0.1), [190, 200, 200, 200, 200, 10]), (CBRS(), [198] * 5 + [10])],
)
def test_new_family_evicts_from_expected_families(policy, expected):
    policy.start(1000, 0).place([0, 1, 2, 3, 4] * 200 + [0] * 5000 + [5] * 10, benign=0)
    assert get_slot_counts(policy) == expected


def test_ring_retains_newest_rows_after_removal():
    buffer, X = Buffer(Ring(), 4), np.arange(9.0)[:, None]
    families = np.array([0, 0, 0, 1, 0, 0, 0, 0, 0])
    buffer.add(X[:6], families[:6], families[:6])
    buffer.remove(1)
    buffer.add(X[6:], families[6:], families[6:])
    assert sorted(buffer.X.ravel()) == [5, 6, 7, 8]


@pytest.mark.parametrize(
    ("policy", "expected_fractions"),
    [
        (ECBRS(), [1 / 2, 1 / 4, 1 / 4]),
        (ECBRS(replay="weighted"), [1 / 3] * 3),
        (CBRS(), [1 / 3] * 3),
        (Reservoir(), [0.1, 0.85, 0.05]),
    ],
)
def test_draw_samples_families_in_expected_fractions(policy, expected_fractions):
    policy.start(100, 0).place([0] * 10 + [1] * 85 + [2] * 5, benign=0)
    slots = np.concatenate([policy.draw(10) for _ in range(2000)])
    np.testing.assert_allclose(
        np.bincount(np.take(policy.families_, slots)) / 20_000, expected_fractions, atol=0.01
    )
    assert chisquare(np.bincount(slots)[10:95]).pvalue > 0.001


def test_horizon_favors_recent_rows():
    X, zeros = np.arange(50_000.0)[:, None], np.zeros(50_000, dtype=int)
    ages = {}
    for horizon in (None, 1000):
        buffer = Buffer(ECBRS(horizon=horizon), 200, 0)
        buffer.add(X, zeros, zeros, benign=0)
        ages[horizon] = 50_000 - buffer.X.mean()
    assert ages == {None: pytest.approx(25_000, rel=0.2), 1000: pytest.approx(1000, rel=0.2)}


@pytest.mark.parametrize("gamma", [0, 1, -0.1, "0.3"])
def test_gamma_must_be_a_fraction(gamma):
    with pytest.raises(ValueError, match="gamma"):
        ECBRS(gamma=gamma).start(10)


@pytest.mark.parametrize(
    ("full_when", "expected"), [("evicted", [100, 900]), ("largest", [500] * 2)]
)
def test_full_when_determines_when_family_stops_growing(full_when, expected):
    policy = ECBRS(gamma=0.1, full_when=full_when).start(1000, 0)
    policy.place([0] * 100_000 + [1] * 2000, benign=0)
    assert get_slot_counts(policy) == expected


@pytest.mark.parametrize(
    ("size", "n_attacks", "reason"),
    [(0, 5, "no slots"), (2000, 5, "never overflowed"), (100, 50, "under 50%"), (100, 51, None)],
)
def test_why_gamma_was_idle_returns_reason(size, n_attacks, reason):
    policy = ECBRS(gamma=0.5).start(size, 0)
    policy.place([0] * 1000 + [1] * n_attacks, benign=0)
    actual_reason = policy.why_gamma_was_idle()
    assert actual_reason is None if reason is None else reason in actual_reason


@pytest.mark.parametrize("full_when", ["evicted", "largest"])
@settings(max_examples=60)
@given(stream=bursty_streams, size=st.integers(1, 60), gamma=st.floats(0.05, 0.95))
def test_inactive_gamma_stores_same_rows_as_lower_gamma(full_when, stream, size, gamma):
    policies = [ECBRS(gamma=g, full_when=full_when).start(size, 0) for g in (gamma, 0.01)]
    slots = [[policy.place([family], benign=0)[0] for family in stream] for policy in policies]
    assert policies[0].why_gamma_was_idle() is None or slots[0] == slots[1]


@pytest.mark.parametrize("benign_first", [True, False])
def test_ecbrs_reserves_benign_slots_when_families_exceed_capacity(benign_first):
    benign, attacks = [0] * 1000, list(range(1, 601))
    policy = ECBRS().start(500, 0)
    policy.place(benign + attacks if benign_first else attacks + benign, benign=0)
    assert Counter(get_slot_counts(policy)) == {50: 1, 1: 450, 0: 150}
