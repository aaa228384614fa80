"""The review queue, and the effects of verdicts."""

import numpy as np
import pandas as pd
import pytest

from sklearn_cl import Monitor
from sklearn_cl.evaluation import analyst_loop

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn_cl.exceptions.DriftWarning",
    "ignore::sklearn_cl.exceptions.InsufficientDataWarning",
)


@pytest.fixture
def scored_day(monitor, make_day, strip_labels):
    """The scores and true families of a day that the monitor has learned without labels."""
    flows = make_day(1, attacks={"port scan": 300, "exfiltration": 3})
    scores = monitor.score(flows).assign(truth=flows.family).set_index("id")
    monitor.learn(strip_labels(flows))
    return scores


def get_true_families(queue, scored_day):
    return scored_day["truth"].reindex(queue["id"]).fillna("benign")


def test_review_finds_rare_attack_beside_flood_and_excludes_labeled_flows(monitor, scored_day):
    queue = monitor.review(25)
    pd.testing.assert_frame_equal(monitor.review(25), queue)
    assert {"source", "destination_port", "sent", "proto", "pair_ports_10s", "why"} <= set(queue)
    assert set(get_true_families(queue, scored_day)) == {"benign", "port scan", "exfiltration"}
    after = monitor.teach(get_true_families(queue, scored_day)).review(25)
    assert after["id"].nunique() == 25
    assert set(after["id"]).isdisjoint(queue["id"])


def test_teach_updates_predicted_family_immediately(monitor, scored_day, make_day):
    later = make_day(2, attacks={"port scan": 50, "beacon": 50})
    assert set(monitor.score(later)["family"][later.y == 1]) == {"new"}
    scores = monitor.teach(get_true_families(monitor.review(25), scored_day)).score(later)
    assert scores["family"][later.family == "port scan"].mode()[0] == "port scan"
    assert scores["alarm"][later.y == 1].all()


def test_teach_benign_verdict_clears_alarms_on_similar_flows(monitor, scored_day, make_day):
    backups = scored_day.index[scored_day["truth"] == "exfiltration"]
    flows = make_day(1, attacks={"port scan": 300, "exfiltration": 3})
    alarm = monitor.teach(dict.fromkeys(backups, "FP")).score(flows)["alarm"]
    assert not alarm[flows.family == "exfiltration"].any()
    assert alarm[flows.family == "port scan"].mean() > 0.95


def test_teach_withdrawal_or_replacement_undoes_earlier_verdict(monitor, scored_day, make_day):
    monitor.teach(get_true_families(monitor.review(10), scored_day))
    before, flow = monitor.score(make_day(2)), scored_day.index[scored_day["truth"] == "benign"][7]
    assert not monitor.teach({flow: "worm"}).score(make_day(2)).equals(before)
    assert monitor.teach({flow: "Spam"}).last_taught_.n_changed == 1
    assert "worm" not in monitor.contents().index
    pd.testing.assert_frame_equal(monitor.teach({flow: None}).score(make_day(2)), before)


def test_teach_is_idempotent(monitor, scored_day):
    verdicts = get_true_families(monitor.review(10), scored_day)
    assert monitor.teach(verdicts).teach(verdicts).last_taught_.n_unchanged == 10


def test_review_requeues_contradicted_verdict_until_confirmed(monitor, scored_day):
    scans, benign = (
        scored_day.index[scored_day["truth"] == name] for name in ("port scan", "benign")
    )
    monitor.teach(dict.fromkeys(scans[100:130], "scan") | dict.fromkeys(benign[:30], "ok"))
    assert not any(monitor.review(25)["earlier_verdict"])
    queue = monitor.teach({scans[131]: "ok"}).review(25)
    assert queue[queue["earlier_verdict"] == "benign"]["id"].tolist() == [scans[131]]
    assert scans[131] not in set(monitor.teach({scans[131]: "ok"}).review(25)["id"])


def test_buffer_retains_rare_attack_after_flood_of_labels(make_day):
    monitor = Monitor(novelty=False, buffer_size=200, random_state=0)
    monitor.learn(make_day(0, attacks={"exfiltration": 1}))
    for day_index in range(1, 4):
        monitor.learn(make_day(day_index, 6000, {"port scan": 6000}))
    assert monitor.contents().loc["exfiltration", ["stored", "caught"]].tolist() == [1, 1]


def test_teach_requires_flows_for_id_outside_review_pool(monitor, make_day, strip_labels):
    flows = make_day(1, attacks={"beacon": 20})
    verdict = {monitor.score(flows)["id"][flows.y.argmax()]: "beacon"}
    with pytest.raises(ValueError, match="Pass their log as flows="):
        monitor.teach(verdict)
    monitor.teach(verdict, flows).learn(strip_labels(flows))
    assert monitor.teach(verdict).last_taught_.n_unchanged == 1
    assert monitor.contents()["seen"].sum() == monitor.n_samples_seen_


def test_teach_applies_and_withdraws_incident_verdict(monitor, scored_day, make_day):
    flows = make_day(1, attacks={"port scan": 300, "exfiltration": 3})
    top_incident = monitor.incidents(flows).iloc[0]
    assert (top_incident["source"], top_incident["family"]) == ("203.0.113.9", "new")
    assert monitor.teach({top_incident["id"]: "Port-Scan"}).last_taught_.n_new == 100
    assert monitor.incidents(flows)["family"][0] == "port scan"
    assert monitor.teach({top_incident["id"]: None}).last_taught_.n_withdrawn == 100


@pytest.mark.parametrize(
    ("verdicts", "message"),
    [
        ({"17": "ok"}, "not the id"),
        ({"f" + "0" * 16: "ok"}, "not in the review pool"),
        (["a"], "must map"),
    ],
)
def test_teach_with_invalid_verdict_applies_none(monitor, scored_day, verdicts, message):
    valid_verdict = {scored_day.index[0]: "worm"}
    with pytest.raises(ValueError, match=message):
        monitor.teach(valid_verdict | verdicts if isinstance(verdicts, dict) else verdicts)
    assert "worm" not in monitor.contents().index


def test_analyst_loop_scores_each_round_before_using_its_labels(make_day):
    flows = make_day(0, 1200, {"beacon": 200})
    rounds = np.where(flows.y, 2, np.arange(len(flows)) % 3)
    result = analyst_loop(Monitor(novelty=False, random_state=0), flows, rounds, n_verdicts=10)
    assert result.metrics["alarm_family_recall"] == 0
    assert result.rounds["verdicts"].tolist() == [10, 10]
    assert "beacon" in set(result.verdicts["verdict"])


def test_review_queues_sweep_until_it_has_verdict(make_day, strip_labels):
    flows = make_day(0, 3000)
    mail = np.flatnonzero(flows.X["dst_port"] == 25)[:40]
    flows.ids.loc[mail, "src_ip"] = "192.0.2.77"
    flows.ids.loc[mail, "dst_ip"] = [f"203.0.113.{host}" for host in range(40)]
    flows.time[mail] = flows.time[0]
    monitor = Monitor(random_state=0).learn(strip_labels(flows))
    first = monitor.review(5).iloc[0]
    assert (first["source"], first["source_port_hosts_300s"]) == ("192.0.2.77", 40)
    assert not monitor.teach({first["id"]: "ok"}).review(5)["why"].str.contains("many hosts").any()


def test_teach_withdrawal_keeps_attack_out_of_baseline(monitor, scored_day, make_day, strip_labels):
    scan = scored_day.index[scored_day["truth"] == "port scan"][150]
    monitor.teach({scan: "scan"}).learn(strip_labels(make_day(2, attacks={"port scan": 300})))
    later = make_day(3, attacks={"port scan": 300})
    assert monitor.teach({scan: None}).score(later)["alarm"][later.y == 1].mean() > 0.95


@pytest.mark.parametrize(("truth", "count"), [("benign", 1), ("port scan", 100)])
def test_teach_with_only_attack_labels_bounds_false_alarm_rate(
    monitor, scored_day, make_day, truth, count
):
    monitor.teach(dict.fromkeys(scored_day.index[scored_day["truth"] == truth][-count:], "scan"))
    assert monitor.score(make_day(2))["alarm"].mean() < 0.04


def test_learn_label_replaces_verdict_on_unlearned_flow(monitor, make_day):
    flows = make_day(1, attacks={"beacon": 1})
    monitor.teach({monitor.score(flows)["id"][flows.y.argmax()]: "benign"}, flows).learn(flows)
    assert monitor.contents().loc["beacon", "caught"] == 1
