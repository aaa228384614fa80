"""Tests of learn: ingestion, deduplication and stored options."""

import gzip
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sklearn_cl import AlarmClassifier, ECBRSClassifier, load, save
from sklearn_cl.datasets import read_flows
from sklearn_cl.pipeline import make_stream_pipeline
from sklearn_cl.preprocessing import FlowEncoder

TRAINING_FILES_BY_KIND = {
    "forest": ["first.csv", "second.csv"],
    "network": ["first.csv"],
    "detector": ["unlabelled.csv"],
}


def get_n_samples_seen(path="m"):
    return load(path).n_samples_seen_


def test_learn_reports_rates_measured_before_update(run_command, model_path):
    run_command("score new.csv --model m --out out.csv")
    alarm, is_attack = pd.read_csv("out.csv")["alarm"], read_flows("new.csv").y == 1
    result = run_command("learn new.csv --model m")
    assert f"false alarms ({alarm[~is_attack].sum()} of {(~is_attack).sum():,})" in result.stdout
    assert f"caught ({alarm[is_attack].sum()} of {is_attack.sum()})" in result.stdout
    assert "src_ip (an address)" in result.stderr
    assert (get_n_samples_seen(), load("m").false_alarm_rate) == (6000, 0.02)


def test_learn_skips_duplicate_rows_unless_forced(run_command, model_path, flow_table):
    before = model_path.read_bytes()
    reformatted_csv = flow_table[:4000].iloc[:, ::-1].to_csv(index=False, sep=";")
    Path("copy.gz").write_bytes(gzip.compress(reformatted_csv.encode()))
    assert "skipped 4,000 already learned" in run_command("learn copy.gz --model m").stdout
    assert (
        "skipped 4,000 already learned"
        in run_command("learn - --model m", input=reformatted_csv).stdout
    )
    assert model_path.read_bytes() == before
    assert not Path("m.previous").exists()
    run_command("learn copy.gz --model m --force")
    assert get_n_samples_seen() == 8000


def test_learn_summarizes_duplicate_files_in_one_line(run_command, model_path, flow_table):
    Path("days").mkdir()
    for day in range(5):
        flow_table[4000 + 10 * day :][:10].to_csv(f"days/{day}", index=False)
    run_command("learn days --model m")
    first_line, *other_lines = run_command("learn days --model m").stdout.splitlines()
    assert first_line == "days/0, days/1, days/2 and 2 more: skipped 50 already learned."
    assert other_lines == ["Nothing new: m is unchanged."]


def test_learn_resumes_log_truncated_mid_field(run_command):
    text = "label,bytes\n" + "".join(f"{n % 2},{1000 + n}\n" for n in range(300))
    Path("log.csv").write_text(text[: text.index("1199") + 2])
    run_command("learn log.csv --model m")
    Path("log.csv").write_text(text)
    assert "learned 101 rows, skipped 199 already" in run_command("learn log.csv --model m").stdout


def test_learn_applies_corrected_labels_and_reports_new_families(
    run_command, model_path, flow_table
):
    flow_table[:4000].replace("port-scan", "worm").to_csv("fixed.csv", index=False)
    n_worms = (flow_table["label"][:4000] == "port-scan").sum()
    assert f"  New family: worm ({n_worms}).\n" in run_command("learn fixed.csv --model m").stdout


def test_learn_stores_reader_options(run_command, flow_table):
    renamed_table = flow_table.rename(columns={"label": "opinion"}).replace("benign", "fine")
    renamed_table[:300].to_csv("a.csv", index=False)
    renamed_table[300:600].to_csv("b.csv", index=False)
    renamed_table[600:700].drop(columns=["opinion", "syn"]).to_csv("c.csv", index=False)
    run_command("learn a.csv --model m --label opinion --benign fine --drop syn")
    run_command("learn b.csv --model m")
    stdout = run_command("inspect m").stdout
    assert "--benign fine --drop syn --label opinion" in stdout
    assert re.search(rf"benign +{(renamed_table['opinion'][:600] == 'fine').sum()} ", stdout)
    assert len(run_command("score c.csv --model m").stdout.splitlines()) == 101


def test_learn_does_not_store_benign_benign_option(
    run_command, run_failing_command, model_path, flow_table
):
    flow_table[4000:].query("label != 'benign'")[:100].to_csv("attacks.csv", index=False)
    flow_table[:100].assign(label=0).to_csv("coded.csv", index=False)
    assert "Name the benign one with --benign," in run_failing_command(
        "learn attacks.csv --model m"
    )
    run_command("learn attacks.csv --model m --benign benign")
    assert "New famil" not in run_command("learn coded.csv --model m").stdout


def test_learn_saves_new_false_alarm_rate_without_new_rows(run_command, model_path, flow_table):
    flow_table[:4000].to_csv("past.csv", index=False)
    threshold = load("m").threshold_
    run_command("learn past.csv --model m --false-alarm-rate 20%")
    assert load("m").false_alarm_rate == 0.2
    assert load("m").threshold_ < threshold


@pytest.mark.parametrize("option", ["--method gem", "--buffer-size 7", "--seed 1"])
def test_learn_rejects_change_of_immutable_option(run_failing_command, model_path, option):
    assert f"Omit {option.split()[0]}" in run_failing_command(f"learn new.csv --model m {option}")


@pytest.mark.parametrize("method", ["ecbrs", "forest"])
def test_learn_without_attacks_raises_no_alarms_until_attacks_arrive(
    run_command, flow_table, method
):
    flow_table[:1500].query("label == 'benign'").to_csv("calm.csv", index=False)
    flow_table[1500:4000].to_csv("rough.csv", index=False)
    flow_table[4000:].to_csv("new.csv", index=False)
    assert "raises no alarms" in run_command(f"learn calm.csv --model m --method {method}").stderr
    assert "there are no alarms" in run_command("inspect m").stdout
    score_stderr = run_command("score new.csv --model m --explain").stderr
    assert "raises no alarms" in score_stderr
    assert "0 alarms in 2,000 rows" in score_stderr

    assert "Warning" not in run_command("learn rough.csv --model m --false-alarm-rate 0.02").stderr
    run_command("score new.csv --model m --out out.csv --explain")
    assert pd.read_csv("out.csv")["alarm"][read_flows("new.csv").y == 1].mean() > 0.7


@pytest.mark.parametrize("method", ["monitor", "repen"])
def test_learn_without_labels_meets_false_alarm_rate(run_command, flow_table, method):
    benign_rows = flow_table.query("label == 'benign'").drop(columns="label")
    benign_rows[:3000].to_csv("calm.csv", index=False)
    benign_rows[3000:].to_csv("more.csv", index=False)
    run_command(f"learn calm.csv --model m --false-alarm-rate 0.05 --method {method}")
    run_command("score more.csv --model m --out out.csv --explain")
    assert 0.025 < pd.read_csv("out.csv")["alarm"].mean() < 0.1
    run_command("learn more.csv --model m")
    assert f"Learned: {len(benign_rows):,} rows" in run_command("inspect m").stdout


def test_learn_reports_unlabeled_row_count(run_command, model_path, flow_table):
    rows = flow_table[4000:4300]
    rows.assign(label=rows["label"].mask(rows.index < 4100)).to_csv("some.csv", index=False)
    assert (
        "learned 300 rows (100 without a label)" in run_command("learn some.csv --model m").stdout
    )


def test_learn_bad_addresses_labels_matching_flows(run_command, host_flow_table):
    host_flow_table.drop(columns="label").to_csv("log.csv", index=False)
    address = host_flow_table["src_ip"][0]
    Path("bad.txt").write_text(f"# seen elsewhere\n{address},botnet\n")
    stdout = run_command("learn log.csv --model m --bad-addresses bad.txt").stdout
    assert f"New family: botnet ({(host_flow_table['src_ip'] == address).sum()})" in stdout


def test_learn_alerts_option_labels_suricata_flows(run_command, data_dir):
    command = f"learn '{data_dir}/suricata/eve.json.gz' --model m"
    assert "learned 923 rows (923 without a label)" in run_command(command).stdout
    assert re.search(r"took \d+ new labels", run_command(f"{command} --alerts").stdout)


def test_learn_failure_leaves_model_file_unchanged(run_failing_command, model_path):
    before, compressed = model_path.read_bytes(), gzip.compress(Path("new.csv").read_bytes())
    Path("cut.gz").write_bytes(compressed[:-100])
    assert "cut.gz" in run_failing_command("learn new.csv cut.gz --model m")
    assert model_path.read_bytes() == before


def test_learn_ignores_model_file_in_input_directory(run_command, model_path):
    run_command("learn . --model m")
    assert "Nothing new" in run_command("learn . --model m").stdout


def test_commands_accept_saved_pipeline_only_with_threshold(
    run_command, run_failing_command, model_path
):
    flows, learner = read_flows("new.csv")[:300], ECBRSClassifier(random_state=0)
    save(make_stream_pipeline(FlowEncoder(), learner).fit(flows.X, flows.y), "bare")
    assert "AlarmClassifier" in run_failing_command("score new.csv --model bare")
    pipeline = make_stream_pipeline(FlowEncoder(), AlarmClassifier(learner))
    save(pipeline.fit(flows.X, flows.y, flows.family), "own")
    run_command("score new.csv --model own --out out.csv")
    assert pd.read_csv("out.csv")["alarm"][:300].tolist() == pipeline.predict(flows.X).tolist()
    assert "New famil" not in run_command("learn new.csv --model own").stdout
    assert get_n_samples_seen("own") == 2300


@pytest.mark.parametrize("kind", ["forest", "network", "detector"])
def test_commands_accept_format_1_models(run_command, kind):
    with zipfile.ZipFile(Path(__file__).parents[1] / "persistence" / "format_1.zip") as archive:
        archive.extractall(
            members=[f"command-{kind}.model", "later.csv", *TRAINING_FILES_BY_KIND[kind]]
        )
    model_path, later = f"command-{kind}.model", read_flows("later.csv")
    pipeline, before = load(model_path), Path(model_path).read_bytes()
    run_command(f"score later.csv --model {model_path} --out out.csv --explain")
    scores = pd.read_csv("out.csv")
    np.testing.assert_allclose(scores["score"], pipeline.attack_scores(later.X), rtol=1e-6)
    assert (
        "Nothing new"
        in run_command(
            f"learn {' '.join(TRAINING_FILES_BY_KIND[kind])} --model {model_path}"
        ).stdout
    )

    run_command(f"learn later.csv --model {model_path}")
    assert get_n_samples_seen(model_path) == pipeline[-1].n_samples_seen_ + len(later)
    assert "later.csv" in run_command(f"inspect {model_path}").stdout
    run_command(f"undo --model {model_path}")
    assert Path(model_path).read_bytes() == before


def test_learn_meets_false_alarm_rate_on_nsl_kdd(run_command, data_dir):
    with gzip.open(data_dir / "nsl-kdd" / "KDDTrain+.txt.gz", "rt") as file:
        lines = file.readlines()
    for name, start in [("a", 0), ("b", 50_000), ("c", 100_000)]:
        Path(name).write_text("".join(lines[start : start + 50_000]))
    run_command("learn a --model m --false-alarm-rate 0.005")
    run_command("learn b --model m")
    run_command("score c --model m --out out.csv")
    alarm, is_attack = pd.read_csv("out.csv")["alarm"], read_flows("c").y == 1
    assert 0.0025 <= alarm[~is_attack].mean() <= 0.01
    assert alarm[is_attack].mean() > 0.97


def test_forest_learns_new_attack_from_small_file(run_command, flow_table):
    binary_table = flow_table.assign(label=(flow_table["label"] != "benign").astype(int))
    is_rare = flow_table["label"] == flow_table["label"].value_counts().index[-1]
    binary_table[~is_rare][:1500].to_csv("past.csv", index=False)
    binary_table[is_rare][:30].to_csv("small.csv", index=False)
    binary_table[is_rare][30:].to_csv("again.csv", index=False)
    recalls = []
    for name in ("past.csv", "small.csv"):
        run_command(f"learn {name} --model m --method forest")
        run_command("score again.csv --model m --out out.csv")
        recalls.append(pd.read_csv("out.csv")["alarm"].mean())
    assert recalls[0] < 0.5
    assert recalls[1] > 0.9


def test_learn_with_only_attacks_warns_of_no_alarms(run_command, flow_table):
    flow_table.query("label != 'benign'")[:50].assign(label=1).to_csv("attacks.csv", index=False)
    assert "raises no alarms" in run_command("learn attacks.csv --model m").stderr


def test_large_directory_is_summarized_in_one_line(run_command, model_path, flow_table):
    Path("day").mkdir()
    for hour in range(24):
        rows = flow_table[4000 + 10 * hour :][:10].replace("port-scan", "worm")
        rows.to_csv(f"day/{hour}.csv", index=False)
    assert re.search(
        r"day \(24 files\): \d+ alarms in 240 rows", run_command("score day --model m").stderr
    )
    stdout = run_command("learn day --model m").stdout
    assert stdout.startswith("day (24 files): learned 240 rows.\n")
    assert f"New family: worm ({(flow_table['label'][4000:4240] == 'port-scan').sum()})" in stdout


def test_inspect_distinguishes_buffer_from_stream_sample(run_command, flows):
    run_command("learn flows.csv --model m --buffer-size 100")
    assert (
        "Buffer: 1,500 rows (up to 100, and a sample of the stream)"
        in run_command("inspect m").stdout
    )
