"""Tests of review and teach: training on unlabeled flows and a few verdicts."""

import io
from pathlib import Path

import pandas as pd
import pytest

from sklearn_cl import load
from sklearn_cl.cli._verdicts import normalize_family_names

VERDICT_TEXT_BY_LABEL = {"benign": "FP", "port-scan": "Port Scan"}


@pytest.fixture
def labels_by_id(run_command, flow_table):
    """The true label of each id, for a model `m` that has learned 3,000 flows without labels."""
    flow_table[:3000].drop(columns="label").to_csv("log.csv", index=False)
    run_command("learn log.csv --model m --false-alarm-rate 2%")
    run_command("score log.csv --model m --out scores.csv")
    return dict(zip(pd.read_csv("scores.csv")["id"], flow_table["label"], strict=False))


def read_review_queue(run_command, options=""):
    return pd.read_csv(io.StringIO(run_command(f"review --model m {options}").stdout))


def get_stored_families():
    contents = load("m").contents()
    return set(contents.index[contents["stored"] > 0]) - {"benign", "unlabelled"}


def test_teach_with_spreadsheet_verdicts_improves_recall(run_command, labels_by_id, flow_table):
    flow_table[4000:].drop(columns="label").to_csv("later.csv", index=False)
    is_attack = (flow_table["label"][4000:] != "benign").to_numpy()

    def get_alarms():
        return pd.read_csv(io.StringIO(run_command("score later.csv --model m").stdout))["alarm"]

    before, queried_ids = get_alarms(), []
    for _ in range(2):
        run_command("review --model m --out queue.csv")
        queue = pd.read_csv("queue.csv")
        assert (len(queue), queue["verdict"].count()) == (25, 0)
        queue["verdict"] = queue["id"].map(labels_by_id).replace(VERDICT_TEXT_BY_LABEL)
        queue[::-1].to_csv("queue.csv", index=False, sep=";", decimal=",", encoding="utf-8-sig")
        # the others are suspected label errors
        new_ids = queue["id"][queue["earlier_verdict"].isna()].tolist()
        assert f"taught: {len(new_ids)} new" in run_command("teach queue.csv --model m").stdout
        queried_ids += new_ids
    after = get_alarms()
    assert len(set(queried_ids)) == len(queried_ids) >= 45
    assert after[is_attack].mean() > max(0.7, before[is_attack].mean() + 0.3)
    assert after[~is_attack].mean() < 0.06
    assert "port scan" in get_stored_families()


def test_output_does_not_overwrite_pending_verdicts(run_command, run_failing_command, labels_by_id):
    run_command("review --model m --out queue.csv")
    run_command("review --model m --out queue.csv")
    pd.read_csv("queue.csv")[:2].assign(verdict="ok").to_csv("queue.csv", index=False)
    for command in ("review", "score log.csv"):
        assert "contains 2 verdicts" in run_failing_command(f"{command} --model m --out queue.csv")
    run_command("teach queue.csv --model m")
    assert "Nothing new" in run_command("teach queue.csv --model m").stdout
    run_command("undo --model m")
    assert "contains 2 verdicts" in run_failing_command("review --model m --out queue.csv")
    run_command("undo --redo --model m")
    run_command("review --model m --out queue.csv")
    assert len(pd.read_csv("queue.csv")) == 25


@pytest.mark.parametrize(
    ("csv_template", "expected_message"),
    [
        ("id,verdict\n{0},bening", "Is 'bening' benign, or an attack?"),
        ("id,verdict\n{0},port scan\n{1},port scan\n{2},prot scan", "mean 'port scan'?"),
        ("id,verdict\n{0},ok\n{0},worm", "has two verdicts"),
        ("id,verdict\n{0},\n{1}, ", "the verdict column is empty"),
        ("id,opinion\n{0},ok", "needs the columns id and verdict"),
        ("id,verdict\n{0},ok\n,worm", "'worm' has no id"),
        ("id,verdict\n{0},ok\n{1},scan, slow\n{2},ok", "may contain a verdict"),
        ("id,verdict\n{0},ok\nf0000000000000000,ok", "f0000000000000000"),
    ],
)
def test_teach_rejects_invalid_verdict_file_and_leaves_model_unchanged(
    run_command, run_failing_command, model_path, csv_template, expected_message
):
    ids = pd.read_csv(io.StringIO(run_command("score new.csv --model m").stdout))["id"]
    Path("verdicts.csv").write_text(csv_template.format(*ids) + "\n")
    before = model_path.read_bytes()
    assert expected_message in run_failing_command("teach verdicts.csv --model m --flows new.csv")
    assert model_path.read_bytes() == before


def test_teach_rereads_flows_missing_from_model(run_command, run_failing_command, model_path):
    run_command("score new.csv --model m --out scores.csv")
    scores = pd.read_csv("scores.csv")
    scores.loc[[3, 5, 7], "Verdict"] = ["Worm", "dns tunel", "not sure"]
    scores.to_csv("scores.csv", index=False)
    Path("new.csv").rename("moved.csv")
    teach_command = "teach scores.csv --model m --new-family 'DNS tunel'"
    assert "with --flows" in run_failing_command(teach_command)
    assert "taught: 2 new" in run_command(f"{teach_command} --flows moved.csv").stdout
    assert {"worm", "dns tunel"} <= get_stored_families()

    Path("second.csv").write_text(f"id,verdict\n{scores['id'][3]},withdraw\n")
    assert "1 withdrawn" in run_command("teach second.csv --model m").stdout
    assert "worm" not in get_stored_families()


def test_review_ask_applies_verdicts_after_early_quit(run_command, labels_by_id):
    queried_ids = read_review_queue(run_command, "-n 6")["id"]
    answers = ["bening", "ok", "", "port scan", "prot scan", "y", "q"]
    result = run_command("review --model m -n 6 --ask", input="\n".join(answers))
    assert "Does 'prot scan' mean 'port scan'?" in result.stdout
    assert "taught: 3 new" in result.stdout
    assert get_stored_families() == {"port scan"}
    assert not set(queried_ids[[2, 3]]) & set(read_review_queue(run_command)["id"])


@pytest.mark.parametrize(
    ("verdict_text", "expected_name"),
    [
        ("portscan", "port scan"),
        ("port_scan", "port scan"),
        ("prot scan", "asked"),
        ("smruf", "asked"),
        ("ddos", "ddos"),
        ("ftp patator", "ftp patator"),
        ("campaign 2", "campaign 2"),
    ],
)
def test_normalize_family_names_resolves_only_likely_typos(verdict_text, expected_name):
    known_families = ["port scan", "smurf", "dos", "ssh patator", "campaign 1"]
    assert normalize_family_names(
        {"f1": verdict_text, "f2": None}, known_families, lambda *_: "asked"
    ) == {
        "f1": expected_name,
        "f2": None,
    }
