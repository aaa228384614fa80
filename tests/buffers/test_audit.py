import numpy as np
import pytest

from sklearn_cl import BufferedForestClassifier, ECBRSClassifier
from sklearn_cl.buffers import Buffer, DriftAudit
from sklearn_cl.datasets import read_flows
from sklearn_cl.persistence import load, save
from sklearn_cl.preprocessing import FlowEncoder


class AuditedBuffer:
    """A buffer and its audit, for a learner whose error rate the test sets."""

    def __init__(self, seed=0):
        self.buffer, self.audit = Buffer("ecbrs", 2000, seed), DriftAudit(seed)
        self.buffers = [self.buffer]
        self.rng, self.n_evicted = np.random.default_rng(seed), 0

    def add_batch(self, X, families, error):
        y = families.clip(max=1)
        self.n_evicted += self.audit.observe(X, y, error * len(y), self.buffers)
        for buffer in self.buffers:
            buffer.add(X, y, families, benign=0)

    def add_uniform_rows(self, rule, n_rows, error, shift=0):
        for _ in range(-(-n_rows // 100)):
            X = self.rng.uniform(-1, 1, size=(min(n_rows, 100), 4)).astype(np.float32) + shift
            self.add_batch(X, rule(X).astype(int), error)
        return self

    def add_gaussian_rows(self, means, priors, n_rows, error):
        """Stream families with unit variance, whose first column has the given `means`."""
        for _ in range(n_rows // 100):
            families = self.rng.choice(len(priors), 100, p=priors)
            X = self.rng.standard_normal((100, 4), np.float32)
            X[:, 0] += np.take(means, families)
            self.add_batch(X, families, error)
        return self


def make_constant_rule(family):
    return lambda X: np.full(len(X), family)


@pytest.mark.parametrize("noise", [0, 0.05])
def test_concept_drift_evicts_only_stale_rows(noise):
    def make_noisy_rule(column):
        return lambda X: (X[:, column] > 0) ^ (audited.rng.random(len(X)) < noise)

    audited = AuditedBuffer()
    audited.add_uniform_rows(make_constant_rule(2), 300, noise, shift=5)
    audited.add_uniform_rows(make_constant_rule(3), 10, noise)
    audited.add_uniform_rows(make_noisy_rule(0), 10_000, noise)
    audited.add_uniform_rows(make_noisy_rule(1), 6000, error=0.3)
    X, families = audited.buffer.X, audited.buffer.families
    assert np.mean((families != (X[:, 1] > 0))[families < 2]) < noise + 0.03
    assert np.bincount(families)[2:].tolist() == [300, 10]


def test_stable_error_rate_evicts_nothing():
    audited = AuditedBuffer().add_uniform_rows(lambda X: X[:, 0] > 0, 3000, error=0)
    assert audited.add_uniform_rows(lambda X: X[:, 0] < 0, 3000, error=0).n_evicted == 0


def test_overlapping_attack_is_retained_after_it_stops():
    audited = AuditedBuffer()
    audited.add_uniform_rows(
        lambda X: (X[:, 0] > 0) & (audited.rng.random(len(X)) < 0.5), 5000, 0.02
    )
    assert audited.add_uniform_rows(make_constant_rule(0), 5000, error=0.3).n_evicted == 0


def test_attack_is_retained_when_benign_appears_in_adjacent_region():
    audited = AuditedBuffer().add_uniform_rows(make_constant_rule(1), 3000, error=0)
    audited.add_uniform_rows(make_constant_rule(0), 5000, error=0.3, shift=np.float32([2, 0, 0, 0]))
    assert audited.n_evicted == 0


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("before", "after"), [(0.95, 0), (0.95, 0.05), (0.05, 0.95), (0.05, 1)])
def test_prior_shift_between_overlapping_classes_evicts_nothing(before, after, seed):
    audited = AuditedBuffer(seed).add_gaussian_rows([0, 1], [1 - before, before], 3000, error=0.05)
    assert audited.add_gaussian_rows([0, 1], [1 - after, after], 3000, error=0.5).n_evicted == 0


def test_overlapping_family_is_retained_when_replaced_within_its_label():
    audited = AuditedBuffer().add_gaussian_rows([0, 1, 9], [0.1, 0.85, 0.05], 3000, error=0.05)
    assert audited.add_gaussian_rows([0, 1, 9], [0.8, 0, 0.2], 3000, error=0.5).n_evicted == 0


def test_label_noise_increase_evicts_nothing():
    audited = AuditedBuffer().add_uniform_rows(lambda X: X[:, 0] > 0.7, 3000, error=0)
    audited.add_uniform_rows(
        lambda X: (X[:, 0] > 0.7) ^ (audited.rng.random(len(X)) < 0.3), 5000, 0.3
    )
    assert audited.n_evicted == 0


def test_family_is_evicted_when_its_region_becomes_benign():
    audited = AuditedBuffer().add_gaussian_rows([0, 9, -9], [0.6, 0.2, 0.2], 3000, error=0)
    audited.add_gaussian_rows([9, 9, -9], [0.8, 0, 0.2], 1000, error=0.8)
    assert np.count_nonzero(audited.buffer.families == 1) < 0.05 * 600
    assert [audited.audit.get_eviction_count(family) for family in (0, 2)] == [0, 0]


def test_evictions_from_the_first_buffer_are_counted_by_family_and_saved(tmp_path):
    audited = AuditedBuffer()
    audited.buffers.append(Buffer("ring", 5000, 0))
    audited.add_uniform_rows(lambda X: (X[:, 0] > 0) * (1 + (X[:, 1] > 0)), 1000, error=0)
    audited.add_uniform_rows(lambda X: X[:, 0] < 0, 1000, error=1)
    # The buffer's capacity equals the number of rows seen, so only the audit removes rows.
    expected = audited.buffer.policy.n_seen_ - np.bincount(audited.buffer.families, minlength=3)
    assert expected.min() > 200
    assert audited.n_evicted == 2 * expected.sum()

    model = BufferedForestClassifier(n_estimators=1).fit([[0], [1]], [0, 1])
    model.audit_ = audited.audit
    save(model, tmp_path / "forest.model")
    audit = load(tmp_path / "forest.model").audit_
    assert [audit.get_eviction_count(family) for family in range(4)] == [*expected, 0]
    audit.reset_eviction_count(1)
    assert [audit.get_eviction_count(family) for family in (0, 1)] == [expected[0], 0]


@pytest.mark.parametrize(
    ("model", "call_size"),
    [
        (ECBRSClassifier(random_state=0), 5000),
        (BufferedForestClassifier(n_estimators=5, random_state=0), 1000),
    ],
    ids=["network", "forest"],
)
def test_class_runs_in_unsw_nb15_evict_nothing(model, call_size, data_dir):
    flows = read_flows(data_dir / "unsw-nb15/UNSW_NB15_82332rows.csv.gz")[:50_000]
    X = FlowEncoder().fit_transform(flows.X)
    for start in range(0, len(flows), call_size):
        rows = slice(start, start + call_size)
        model.partial_fit(X[rows], flows.y[rows], family=flows.family[rows])
    shellcode = model.buffer_contents().set_index("family").loc["shellcode"]
    assert shellcode["stored"] == shellcode["seen"] == 258
    assert model.audit_.eviction_counts == {}
