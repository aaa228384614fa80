"""A merged buffer has the same guarantees as a buffer that received every row."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sklearn_cl
from sklearn_cl import ECBRSClassifier, EWCClassifier, ReplayClassifier
from sklearn_cl.datasets import make_flow_stream
from sklearn_cl.evaluation import detection_metrics
from sklearn_cl.learners import BufferCollector, fit_from_buffer, merge_buffers
from sklearn_cl.pipeline import make_stream_pipeline
from sklearn_cl.preprocessing import FlowEncoder


def collect_shard(families, start_index=0, **params):
    """Return a fitted collector. Each row's value is its index in the union of the streams."""
    families = np.asarray(families)
    X = np.arange(start_index, start_index + len(families))[:, None]
    return BufferCollector(**params).fit(X, families != "benign", family=families)


def collect_shards(streams, seed=0, **params):
    start_indices = np.cumsum([0, *map(len, streams)])
    return [
        collect_shard(stream, first, random_state=seed * 10 + i, **params)
        for i, (stream, first) in enumerate(zip(streams, start_indices, strict=False))
    ]


def make_stream(**counts):
    return np.repeat(list(counts), list(counts.values()))


def get_contents_column(model, name):
    return model.buffer_contents().set_index("family")[name].to_dict()


def get_stored_indices(model):
    return model.buffer_.X[:, 0].astype(int)


RUNS = st.tuples(st.sampled_from(["benign", "dos", "scan", "worm", "rare"]), st.integers(1, 60))


@settings(max_examples=60)
@given(
    st.lists(st.lists(RUNS, min_size=1, max_size=5), min_size=1, max_size=4),
    st.integers(1, 80),
    st.sampled_from(["ecbrs", "cbrs", "reservoir"]),
)
def test_merge_buffers_invariants_hold_for_any_shards(runs, size, policy):
    streams = [np.repeat(*zip(*shard, strict=True)) for shard in runs]
    union = np.concatenate(streams)
    shards = collect_shards(streams, buffer_size=size, buffer_policy=policy)
    before = pickle.dumps(shards)
    merged = merge_buffers(shards, random_state=0)
    assert pickle.dumps(shards) == before

    for _ in range(2):  # and again after more rows
        rows = get_stored_indices(merged)
        assert len(set(rows)) == len(rows) <= size
        assert get_contents_column(merged, "seen") == pd.Series(union).value_counts().to_dict()
        assert merged.n_samples_seen_ == len(union)
        stored = {name: n for name, n in get_contents_column(merged, "stored").items() if n}
        assert stored == pd.Series(union[rows]).value_counts().to_dict()
        labels = np.array(list(merged.labels_.labels))
        assert (labels[merged.buffer_.y] == (union[rows] != "benign")).all()
        if policy != "reservoir" and size >= len(set(union)):
            assert stored.keys() == set(union)
        if len(union) <= size:
            assert len(rows) == len(union)
        more = make_stream(benign=9, dos=9)
        merged.partial_fit(len(union) + np.arange(18)[:, None], more != "benign", family=more)
        union = np.r_[union, more]


@pytest.mark.parametrize("policy", ["ecbrs", "cbrs", "reservoir"])
def test_merge_buffers_samples_each_family_uniformly(policy):
    # Pooling the stored rows would favor a family's low-volume shards up to thirty-fold.
    streams = [
        make_stream(benign=300, dos=12),
        make_stream(dos=200, benign=10),
        make_stream(dos=40, benign=60),
    ]
    later = make_stream(dos=100, benign=100)
    union = np.concatenate([*streams, later])
    source = np.repeat(range(4), [*map(len, streams), len(later)])
    keep_counts = np.zeros(len(union))
    for seed in range(100):
        shards = collect_shards(streams, seed, buffer_size=20, buffer_policy=policy)
        merged = merge_buffers(shards, random_state=seed + 10_000)
        merged.partial_fit(np.flatnonzero(source == 3)[:, None], later != "benign", family=later)
        keep_counts[get_stored_indices(merged)] += 1
    for family in ("benign", "dos"):
        rows = union == family
        expected = np.bincount(source[rows]) * keep_counts[rows].mean()
        assert (
            abs(np.bincount(source[rows], keep_counts[rows]) - expected) < 3.5 * expected**0.5
        ).all()


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("ecbrs", {"benign": 50, "dos": 22, "scan": 22, "worm": 6}),
        ("cbrs", {"benign": 31, "dos": 31, "scan": 31, "worm": 6}),
    ],
)
def test_merged_family_sizes_match_policy(policy, expected):
    union = np.random.default_rng(0).permutation(
        make_stream(benign=9000, dos=900, scan=200, worm=6)
    )
    shards = collect_shards(np.array_split(union, 4), buffer_size=100, buffer_policy=policy)
    assert get_contents_column(merge_buffers(shards, random_state=0), "stored") == pytest.approx(
        expected, abs=1
    )


def test_benign_label_is_resolved_over_all_shards():
    X = np.ones((9, 1))
    east = BufferCollector().fit(X, ["ok"] * 9, family=["web"] * 4 + ["mail"] * 5)
    west = BufferCollector().fit(X[:3], ["bad", "bad", "ok"])
    assert (east.benign_label_, west.benign_label_) == (None, "bad")
    merged = merge_buffers([west, east])
    assert merged.benign_label_ == "ok"
    assert get_contents_column(merged, "stored") == {"benign": 10, "bad": 2}


@pytest.fixture(scope="module")
def traffic():
    flows = make_flow_stream(9000, attack_share=0.2, drift=0, random_state=0)
    order = np.random.default_rng(0).permutation(len(flows))
    train, test = flows[order[:6000]], flows[order[6000:]]
    encoder = FlowEncoder().set_output(transform="pandas").fit(train.X[:100])
    # Each attack family is seen by one sensor only.
    sensor = np.where(train.y, pd.factorize(train.family)[0], np.arange(len(train))) % 3
    shards = [
        BufferCollector(buffer_size=1000, random_state=i).fit(
            encoder.transform(part.X), part.y, family=part.family
        )
        for i, part in enumerate(train[sensor == number] for number in range(3))
    ]
    return encoder, train, test, merge_buffers(shards, random_state=0)


@pytest.mark.parametrize("name", ["ECBRSClassifier", "BufferedForestClassifier"])
def test_fit_from_buffer_matches_central_training_and_resumes(name, traffic):
    encoder, train, test, merged = traffic
    cls, X = getattr(sklearn_cl, name), encoder.transform(test.X)
    model = fit_from_buffer(cls(buffer_size=1000, random_state=0), merged)
    central = cls(buffer_size=1000, random_state=0)
    central.fit(encoder.transform(train.X), train.y, family=train.family)
    merged_score, central_score = (
        detection_metrics(test.y, m.predict_proba(X)[:, 1])["ap_attack"] for m in (model, central)
    )
    assert merged_score > max(0.9, central_score - 0.03)
    assert get_contents_column(model, "stored") == get_contents_column(merged, "stored")
    assert get_contents_column(model, "seen") == get_contents_column(central, "seen")

    for learner in (model, central):
        learner.partial_fit(X, test.y, family=test.family)
    assert get_contents_column(model, "seen") == get_contents_column(central, "seen")
    assert (model.n_samples_seen_, len(model.buffer_)) == (9000, 1000)


def test_label_missing_from_buffer_has_zero_probability():
    source = BufferCollector(buffer_policy="reservoir", buffer_size=5, random_state=0)
    source.fit(np.arange(1001)[:, None], [0, 1] * 500 + [2])
    model = fit_from_buffer(ReplayClassifier(buffer_policy="reservoir", random_state=0), source)
    assert model.predict_proba([[1000]])[0, 2] == 0
    assert model.partial_fit([[1000]], [2]).predict_proba([[1000]])[0, 2] > 0


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (collect_shard(["dos"], buffer_policy="cbrs"), "one policy"),
        (collect_shard(["dos"], buffer_size=0), "holds rows"),
        (collect_shard(["dos"], benign_label=True), "benign_label"),
        (BufferCollector().fit([[1, 2]], [True]), "different columns"),
        (BufferCollector().fit(pd.DataFrame({"bytes": [1]}), [True]), "different columns"),
        (BufferCollector().fit([[1]], ["dos"]), "mix text and numbers"),
        (BufferCollector(), "not fitted"),
        (make_stream_pipeline(FlowEncoder(), BufferCollector()), "last step"),
    ],
)
def test_incompatible_shards_raise(other, message):
    with pytest.raises(ValueError, match=message):
        merge_buffers([collect_shard(["benign"]), other])


def test_unmergeable_policies_and_learners_raise():
    with pytest.raises(ValueError, match="Ring"):
        merge_buffers([collect_shard(["dos"], buffer_policy="ring")] * 2)
    with pytest.raises(ValueError, match="one policy"):
        fit_from_buffer(ECBRSClassifier(), collect_shard(["dos"], buffer_policy="cbrs"))
    with pytest.raises(ValueError, match="has no buffer"):
        fit_from_buffer(EWCClassifier(), collect_shard(["dos"]))


@pytest.mark.parametrize("seed", range(20))
def test_merged_families_keep_first_appearance_order(seed):
    shards = collect_shards(
        [make_stream(benign=9, worm=50), make_stream(scan=1, benign=9)], seed, buffer_size=6
    )
    merged = merge_buffers(shards, random_state=seed)
    assert merged.buffer_contents()["family"].tolist() == ["benign", "worm", "scan"]
