"""Learning and scoring: deduplication, label checks, drift, rollback and persistence."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

from sklearn_cl import ECBRSClassifier, Monitor, load, save
from sklearn_cl.datasets import Flows, read_flows
from sklearn_cl.exceptions import (
    ColumnMismatchWarning,
    DriftWarning,
    InsufficientDataWarning,
    LabelNoiseWarning,
)
from sklearn_cl.monitor import _deduplication, _review_pool

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn_cl.exceptions.DriftWarning",
    "ignore::sklearn_cl.exceptions.InsufficientDataWarning",
)


def compute_rates(monitor, flows):
    """Return the false-alarm rate and the recall."""
    alarm = monitor.score(flows)["alarm"].to_numpy()
    return alarm[flows.y == 0].mean(), alarm[flows.y == 1].mean() if flows.y.any() else np.nan


def test_learn_unlabeled_day_meets_false_alarm_rate_and_detects_novel_attacks(monitor, make_day):
    false_alarm_rate, recall = compute_rates(
        monitor, make_day(1, 1500, {"port scan": 200, "exfiltration": 5})
    )
    assert 0.002 < false_alarm_rate < 0.03
    assert recall > 0.99


def test_score_is_read_only_ignores_labels_and_returns_stable_ids(monitor, make_day, strip_labels):
    flows = make_day(1, attacks={"port scan": 50})
    monitor.score(flows[:5])
    before, scores = pickle.dumps(monitor), monitor.score(flows)
    assert pickle.dumps(monitor) == before
    pd.testing.assert_frame_equal(monitor.score(strip_labels(flows)), scores)
    assert scores["id"].is_unique
    assert monitor.learn(flows).score(flows[::-1])["id"].tolist() == scores["id"][::-1].tolist()


def test_scorer_chunked_scores_match_single_call(monitor, make_day):
    flows, scorer = make_day(1, attacks={"port scan": 300}), monitor.scorer()
    parts = [scorer.score(flows[start : start + 170]) for start in range(0, len(flows), 170)]
    np.testing.assert_allclose(pd.concat(parts)["score"], monitor.score(flows)["score"], atol=1e-5)


def test_scorer_does_not_count_learned_flows_twice_in_host_context(monitor, make_day, strip_labels):
    flows = strip_labels(make_day(1, attacks={"port scan": 300}))
    before = monitor.scorer().encode(flows, flows.endpoints().assign(time=flows.time))
    after = monitor.learn(flows).scorer().encode(flows, flows.endpoints().assign(time=flows.time))
    np.testing.assert_array_equal(before, after)


def test_learn_deduplicates_across_overlapping_chunks(monitor, make_day):
    flows = make_day(1, attacks={"port scan": 100})
    monitor.learn(flows[:900]).learn([flows[600:], flows[::7]])
    assert (monitor.last_learned_.n_new, monitor.n_samples_seen_) == (700, 1500 + 1600)
    scores = monitor.score(make_day(2))
    monitor.learn(flows[np.random.default_rng(0).permutation(1600)])
    assert monitor.last_learned_.n_known == 1600
    pd.testing.assert_frame_equal(monitor.score(make_day(2)), scores)


def test_learn_without_times_counts_equal_rows_but_skips_replay(make_day):
    def make_rounded_flows(day_index):
        flows = make_day(day_index)
        return Flows(flows.X.round(-2), flows.y, flows.family)

    monitor = Monitor().learn(make_rounded_flows(0))
    assert monitor.learn(make_rounded_flows(1)).last_learned_.n_new > 1450
    assert monitor.learn(make_rounded_flows(1)[300:]).last_learned_.n_new == 0


def test_learn_deduplicates_trimmed_old_log_by_run_checksums(make_day, strip_labels, monkeypatch):
    monkeypatch.setattr(_deduplication, "MAX_KEYS", 100)
    monkeypatch.setattr(_deduplication, "MEAN_RUN_LENGTH", 32)
    old = strip_labels(make_day(0))
    monitor = Monitor(novelty=False).learn(old).learn(make_day(1, attacks={"beacon": 9}))
    assert monitor.learn(old[333:]).last_learned_.n_new == 0
    assert monitor.learn(strip_labels(make_day(2))).last_learned_.n_new == 1500


def test_learn_applies_late_labels_without_overriding_later_verdicts(
    monitor, make_day, strip_labels
):
    flows = make_day(1, attacks={"beacon": 10})
    partly_labeled = replace(
        flows, y=np.where(flows.y, 1, -1), family=np.where(flows.y, flows.family, "unlabelled")
    )
    learned = monitor.learn(strip_labels(flows)).learn(partly_labeled).last_learned_
    assert (learned.n_new, learned.n_late_labels, learned.new_families) == (0, 10, {"beacon": 10})
    monitor.teach(dict.fromkeys(monitor.score(flows)["id"][flows.y == 1], "benign")).learn(
        partly_labeled
    )
    assert "beacon" not in monitor.contents().index


@pytest.mark.parametrize("has_addresses", [True, False])
def test_learn_excludes_persistent_unlabeled_attack_from_baseline(
    make_day, strip_labels, has_addresses
):
    def make_traffic(day_index, **options):
        flows = make_day(day_index, **options)
        return flows if has_addresses else Flows(flows.X, flows.y, flows.family)

    monitor = Monitor(false_alarm_rate=0.01, random_state=0).learn(strip_labels(make_traffic(0)))
    for day_index in range(1, 7):
        monitor.learn(strip_labels(make_traffic(day_index, attacks={"beacon": 150 * day_index})))
    false_alarm_rate, recall = compute_rates(monitor, make_traffic(7, attacks={"beacon": 100}))
    assert recall > 0.95
    assert false_alarm_rate < 0.03


def test_learn_keeps_recall_with_few_mislabeled_attacks(make_day):
    monitor = Monitor(random_state=0).learn(make_day(0, 4000, {"beacon": 200}))
    flows = make_day(1, 2000, {"beacon": 200})
    mislabeled = np.flatnonzero(flows.y)[::20]
    flows.y[mislabeled], flows.family[mislabeled] = 0, "benign"
    assert compute_rates(monitor.learn(flows), make_day(2, attacks={"beacon": 200}))[1] > 0.9


def test_learn_excludes_labels_selected_among_alarms_from_rates(make_day):
    monitor = Monitor(false_alarm_rate=0.01, context=False, random_state=0).learn(make_day(0))
    flows, threshold = make_day(1, 6000, {"beacon": 40}), monitor.threshold_
    monitor.learn(flows[monitor.score(flows)["alarm"].to_numpy()])
    assert monitor.rates_.n_benign == monitor.rates_.n_attacks == 0
    assert monitor.threshold_ < 1.2 * threshold


def test_learn_rejects_new_attack_label_on_normal_traffic_unless_trusted(monitor, make_day):
    flows = make_day(1)
    flows.y[::5], flows.family[::5] = 1, "reviewed"
    with pytest.warns(LabelNoiseWarning, match="Is the new label 'reviewed' an attack"):
        monitor.learn(flows)
    assert compute_rates(monitor, make_day(2))[0] < 0.03
    assert monitor.learn(flows, trust_labels=True).last_learned_.new_families == {"reviewed": 300}


def test_score_reports_and_imputes_missing_columns(make_day):
    monitor = Monitor(false_alarm_rate=0.01, random_state=0).learn(
        make_day(0, attacks={"beacon": 99})
    )
    flows = make_day(1, attacks={"beacon": 99})
    with pytest.warns(ColumnMismatchWarning, match="lack values.*sent, times or addresses"):
        false_alarm_rate, recall = compute_rates(
            monitor, Flows(flows.X.assign(sent=np.nan), flows.y, flows.family)
        )
    assert false_alarm_rate < 0.03
    assert recall > 0.9


def test_domain_shift_warns_and_learning_restores_false_alarm_rate(monitor, make_day, strip_labels):
    other_site = [make_day(day_index, network="198.51.100", byte_scale=40) for day_index in (1, 2)]
    with pytest.warns(DriftWarning, match="differ from the traffic.*(sent|received) .typically"):
        assert compute_rates(monitor, other_site[1])[0] > 0.5
    with pytest.warns(DriftWarning, match="another network"):
        monitor.learn(strip_labels(other_site[0]))
    assert compute_rates(monitor, other_site[1])[0] < 0.03


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("has_labels", [True, False])
def test_learn_adapts_to_domain_shift_between_real_zeek_sites(data_dir, strip_labels, has_labels):
    first_site = read_flows(data_dir / "zeek-two-days/day1.conn.log.labeled.gz")
    monitor = Monitor(false_alarm_rate=0.01, random_state=0).learn(
        first_site if has_labels else strip_labels(first_site)
    )
    logs = [
        read_flows(path, features=monitor.features_)
        for path in sorted((data_dir / "iot23").iterdir())
    ]
    benign = max((flows[flows.y == 0] for flows in logs), key=len)
    if has_labels:  # without labels, the false-alarm rate at the new site is already about 1%
        assert compute_rates(monitor, benign[1::2])[0] > 0.2
    assert compute_rates(monitor.learn(strip_labels(benign[::2])), benign[1::2])[0] < 0.03


def test_learn_rolls_back_on_error(monitor, make_day):
    flows = make_day(1, attacks={"beacon": 9})
    before = monitor.score(flows)
    with pytest.raises(ValueError, match="lacks 1 of the model's 4 features"):
        monitor.learn([flows, replace(make_day(2), X=make_day(2).X.drop(columns="sent"))])
    pd.testing.assert_frame_equal(monitor.score(flows), before)
    assert monitor.learn(flows).last_learned_.n_new == len(flows)


def test_loaded_monitor_continues_identically(monitor, make_day, strip_labels, tmp_path):
    flows = make_day(1, attacks={"port scan": 99})
    monitor.learn(strip_labels(flows)).teach({monitor.score(flows)["id"][flows.y.argmax()]: "scan"})
    save(monitor, tmp_path / "model")
    loaded = load(tmp_path / "model")
    for instance in (monitor, loaded):
        instance.learn([strip_labels(flows), strip_labels(make_day(2))])
    pd.testing.assert_frame_equal(loaded.review(), monitor.review())
    pd.testing.assert_frame_equal(loaded.score(make_day(3)), monitor.score(make_day(3)))


def test_pickled_size_is_bounded(make_day, strip_labels, monkeypatch):
    for name, size in [("MAX_FLOWS", 2000), ("MAX_LATEST_CALL_FLOWS", 1500)]:
        monkeypatch.setattr(_review_pool, name, size)
    monkeypatch.setattr(_deduplication, "MAX_KEYS", 10_000)
    monitor, sizes = Monitor(context=False, novelty=False), []
    for day_index in range(10):
        sizes.append(len(pickle.dumps(monitor.learn(strip_labels(make_day(day_index, 12_000))))))
    assert max(sizes) < 1.05 * sizes[0]


def test_forget_allows_relearning_family(make_day):
    flows = make_day(0, attacks={"beacon": 50})
    monitor = Monitor(novelty=False, random_state=0).learn(flows)
    with pytest.warns(InsufficientDataWarning, match="raises no alarms"):
        assert not monitor.forget("Beacon").score(flows)["alarm"].any()
    assert compute_rates(monitor.learn(flows), make_day(1, attacks={"beacon": 50}))[1] > 0.9


def test_monitor_accepts_custom_estimator(make_day, strip_labels):
    flows = make_day(0, attacks={"beacon": 150})
    monitor = Monitor(ECBRSClassifier(), 0.01, novelty=False, random_state=0).learn(
        strip_labels(flows)
    )
    truth = dict(zip(monitor.score(flows)["id"], flows.family, strict=True))
    monitor.teach({id_: truth[id_] for id_ in monitor.review(25)["id"]})
    false_alarm_rate, recall = compute_rates(monitor, make_day(1, attacks={"beacon": 150}))
    assert false_alarm_rate < 0.04
    assert recall > 0.95


def test_learn_warns_on_too_few_normal_flows(make_day, strip_labels):
    with pytest.warns(InsufficientDataWarning, match=r"rate of 0.10%. Expect up to about 1.03%"):
        Monitor().learn(strip_labels(make_day(0, 300)))
    with pytest.warns(InsufficientDataWarning, match="raises no alarms"):
        Monitor().learn(strip_labels(make_day(0, 10)))


def test_monitor_handles_empty_flows_and_rejects_invalid_arguments(monitor, make_day):
    assert list(monitor.score(make_day(1)[:0])) == list(monitor.score(make_day(1)[:1]))
    assert monitor.learn(make_day(1)[:0]).last_learned_.n_new == 0
    with pytest.raises(ValueError, match="Expected Flows, not DataFrame"):
        monitor.learn(make_day(1).X)
    with pytest.raises(NotFittedError, match="learn"):
        Monitor().score(make_day(1))
    with pytest.raises(ValueError, match="buffer_size changed"):
        monitor.set_params(buffer_size=7).learn(make_day(1))


def test_scan_between_unseen_hosts_is_not_domain_shift(monitor, make_day, strip_labels):
    scans = [make_day(day_index, 0, {"port scan": 500}, network="10.0.1") for day_index in (1, 2)]
    assert monitor.learn(strip_labels(scans[0])).score(scans[1])["alarm"].mean() > 0.95


def test_learn_excludes_attack_in_small_chunks_from_threshold(monitor, make_day, strip_labels):
    flows = make_day(1, attacks={"beacon": 45})
    flows = strip_labels(flows[np.random.default_rng(0).permutation(len(flows))])
    monitor.learn(flows[start : start + 65] for start in range(0, len(flows), 65))
    assert compute_rates(monitor, make_day(2, attacks={"beacon": 45}))[1] > 0.95


def test_learn_splits_multi_day_input_into_refit_windows(make_day, strip_labels):
    week = Flows.concat(
        [make_day(0), *(make_day(day_index, attacks={"beacon": 99}) for day_index in (1, 2, 3))]
    )
    monitor = Monitor(false_alarm_rate=0.01, random_state=0).learn(strip_labels(week))
    assert compute_rates(monitor, make_day(4, attacks={"beacon": 99}))[1] > 0.95


def test_learn_counts_late_labels_at_any_index_and_after_changes(make_day, strip_labels):
    flows = strip_labels(make_day(0, 3000))
    monitor = Monitor().learn(flows)
    for row, name in [(1500, "scan"), (0, "scan"), (-1, "scan"), (0, "benign"), (0, "scan")]:
        flows.y[row], flows.family[row] = name == "scan", name
        assert monitor.learn(flows, trust_labels=True).last_learned_.n_late_labels == 1


def test_learn_keeps_threshold_when_small_file_is_fully_labeled(make_day, strip_labels):
    monitor = Monitor(false_alarm_rate=0.01, random_state=0).learn(strip_labels(make_day(0, 900)))
    assert (
        compute_rates(monitor.learn(make_day(0, 900)), make_day(1, 900, {"beacon": 20}))[1] > 0.95
    )


def test_learn_normalizes_user_constructed_flows(make_day):
    flows = make_day(0, 300, {"beacon": 9})
    y = np.where(np.arange(309) % 2, flows.y, -1)
    names = np.select([y == 1, y == 0], ["Beacon", "Normal"], "")
    time = pd.Series(flows.time, np.arange(309) + 7).dt.tz_localize("UTC").dt.tz_convert("CET")
    monitor = Monitor().learn(Flows(flows.X, y.tolist(), names, time, flows.ids))
    assert monitor.learn(replace(flows, y=y, family=names)).last_learned_.n_new == 0
    monitor.teach({monitor.review(1)["id"][0]: "beacon"})
    assert set(monitor.contents().index) == {"Beacon", "benign", "unlabelled"}


def test_first_learn_accepts_duplicate_row_with_different_label(make_day):
    flows = make_day(0, 300)
    flows = Flows(flows.X, flows.y, flows.family)[[*range(300), 7]]
    flows.y[-1], flows.family[-1] = 1, "scan"
    assert Monitor().learn(flows).last_learned_.n_late_labels == 1


def test_score_does_not_warn_on_missing_optional_column(make_day, recwarn):
    first, later = make_day(0), make_day(1)
    first.X.loc[::5, "sent"], later.X["sent"] = np.nan, np.nan
    Monitor(false_alarm_rate=0.01).learn(first).score(later)
    assert not [warning for warning in recwarn if warning.category is ColumnMismatchWarning]


def test_learn_warns_on_attacks_labeled_benign_and_accepts_correction(make_day):
    monitor = Monitor(false_alarm_rate=0.01, random_state=0).learn(
        make_day(0, attacks={"beacon": 200})
    )
    correct, later = make_day(1, attacks={"beacon": 300}), make_day(2, attacks={"beacon": 50})
    mislabeled = replace(correct, y=np.zeros(len(correct), dtype=int))
    with pytest.warns(
        LabelNoiseWarning, match=r"\d+ of 1,800 flows that are labelled benign match"
    ):
        monitor.learn(mislabeled)
    assert monitor.learn(correct).score(later)["alarm"][later.y == 1].mean() > 0.9


@pytest.mark.parametrize("method", ["teach", "again", "relabel"])
def test_suspected_label_errors_are_queued_and_can_be_confirmed(method, make_day):
    monitor = Monitor(context=False, random_state=0).learn(make_day(0, 4000, {"beacon": 300}))
    flows = make_day(1, attacks={"beacon": 300})
    indices = np.flatnonzero(flows.y)[[50, 150]]
    relabeled = replace(flows, y=np.where(np.isin(np.arange(len(flows)), indices), 0, flows.y))
    ids = set(monitor.score(flows[indices])["id"])
    before = monitor.learn(flows if method == "relabel" else relabeled).score(flows[indices])[
        "score"
    ]
    assert (ids <= set(monitor.review(25)["id"])) == (method != "relabel")

    if method == "teach":
        monitor.teach(dict.fromkeys(ids, "benign"))
    else:
        monitor.learn(relabeled, again=method == "again")
    assert (monitor.score(flows[indices])["score"] < before / 2).all()
