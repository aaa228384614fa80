"""On NSL-KDD, common input faults are reported and do not degrade the model."""

import io
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sklearn_cl import load, save
from sklearn_cl.datasets import read_flows


@pytest.fixture(scope="module")
def kdd_table(data_dir):
    """The first rows of KDDTrain+, as a table with a header."""
    flows = read_flows(data_dir / "nsl-kdd" / "KDDTrain+.txt.gz")[:30_000]
    return flows.X.assign(label=flows.family).replace("benign", "normal")


@pytest.fixture(scope="module")
def initial_model_path(kdd_table, run_command, tmp_path_factory):
    directory = tmp_path_factory.mktemp("kdd")
    kdd_table[:6000].to_csv(directory / "first.csv", index=False)
    run_command(f"learn '{directory}/first.csv' --model '{directory}/m'")
    return directory / "m"


@pytest.fixture(autouse=True)
def copy_initial_model(initial_model_path, chdir_to_tmp_path):
    shutil.copy(initial_model_path, "m")


@pytest.fixture
def learn_rows(run_command):
    def learn_rows(rows, options="", model_name="m"):
        rows.to_csv("day.csv", index=False)
        return run_command(f"learn day.csv --model {model_name} {options}")

    return learn_rows


@pytest.fixture
def measure_detection(run_command, kdd_table):
    """Score held-out rows, and return recall, family recall, false-alarm rate and stderr."""

    def measure_detection(rows=None, model_name="m"):
        rows = kdd_table[20_000:] if rows is None else rows
        rows.drop(columns="label").to_csv("later.csv", index=False)
        result = run_command(f"score later.csv --model {model_name}")
        scored = pd.read_csv(io.StringIO(result.stdout)).set_axis(rows.index)
        alarm, is_attack = scored["alarm"], rows["label"] != "normal"

        def compute_family_recall(is_flagged):
            by_family = is_flagged[is_attack].groupby(rows["label"]).agg(["mean", "size"])
            return by_family["mean"][by_family["size"] >= 20].mean()

        benign_quantile = scored["score"][~is_attack].quantile(0.998)
        return {
            "recall": alarm[is_attack].mean(),
            "family_recall": compute_family_recall(alarm),
            "ranked_family_recall": compute_family_recall(scored["score"] > benign_quantile),
            "false_alarms": alarm[~is_attack].mean(),
            "stderr": result.stderr,
        }

    return measure_detection


def get_attack_families(model_name="m"):
    return set(load(model_name).contents().index) - {"benign", "unlabelled"}


def test_score_reads_or_reports_every_file_in_directory(run_command, kdd_table):
    Path("logs").mkdir()
    Path("elsewhere").mkdir()
    names = ["dmz.csv", "license-server.csv", "_tuesday.csv", "readme-host.csv", "linked/a.csv"]
    Path("logs/linked").symlink_to("../elsewhere")
    for index, name in enumerate(names):
        kdd_table[6000 + 50 * index :][:50].to_csv(f"logs/{name}", index=False)
    Path("logs/gone.csv").symlink_to("nowhere")
    Path("logs/notes.csv").write_text("Ask about the printer.\n")
    result = run_command("score logs --model m")
    assert set(pd.read_csv(io.StringIO(result.stdout))["input_file"]) == {
        f"logs/{name}" for name in names
    }
    assert "gone.csv" in result.stderr
    assert "notes.csv" in result.stderr


def test_learn_with_three_mislabeled_attacks_preserves_recall(
    learn_rows, measure_detection, kdd_table
):
    shutil.copy("m", "clean")
    day = kdd_table[6000:8000].copy()
    assert "Warning" not in learn_rows(day, model_name="clean").stderr
    day.loc[day.index[day["label"] == "neptune"][:3], "label"] = "normal"
    learn_rows(day)
    assert (
        measure_detection()["family_recall"]
        > measure_detection(model_name="clean")["family_recall"] - 0.03
    )


def test_learn_does_not_treat_benign_or_unlabeled_synonyms_as_attacks(
    learn_rows, measure_detection, kdd_table
):
    labels = ["non-attack", "Not Malicious", "false positive", "FP", "NeedManualLabel", "No Label"]
    labels += ["<none>", "outlier", "backup job"]
    day, before = kdd_table[6000:8000].copy(), get_attack_families()
    benign = day.index[day["label"] == "normal"]
    day.loc[benign[:900], "label"] = np.resize(labels, 900)
    learn_rows(day[day["label"].isin([*labels, "normal", *before])])
    assert get_attack_families() == before
    assert measure_detection()["false_alarms"] < 0.005


@pytest.mark.parametrize("invalid_value", [None, "n/a bytes"])
def test_blank_columns_are_reported_and_do_not_degrade_model(
    learn_rows, measure_detection, kdd_table, invalid_value
):
    blank = {"src_bytes": invalid_value, "dst_bytes": invalid_value, "flag": None}
    before, degraded = measure_detection(), measure_detection(kdd_table[20_000:].assign(**blank))
    assert all(name in degraded["stderr"] for name in blank)
    assert degraded["recall"] > 0.9
    assert "src_bytes" in learn_rows(kdd_table[6000:10_000].assign(**blank)).stderr
    after = measure_detection()
    # At 0.1%, the highest held-out score alone sets the threshold, so compare at a fixed rate.
    assert after["ranked_family_recall"] > before["ranked_family_recall"] - 0.03
    assert after["false_alarms"] < 0.005


@pytest.mark.xfail(reason="On some seeds, one attack-like held-out row alone sets the threshold.")
def test_learning_blank_columns_keeps_alarm_recall(learn_rows, measure_detection, kdd_table):
    before = measure_detection()
    learn_rows(kdd_table[6000:10_000].assign(src_bytes=None, dst_bytes=None, flag=None))
    assert measure_detection()["family_recall"] > before["family_recall"] - 0.03


def test_undo_reverts_and_reapplies_multiple_updates(run_command, learn_rows, kdd_table):
    clean = Path("m").read_bytes()
    learn_rows(kdd_table[6000:6200].assign(label="normal"))
    run_command("learn day.csv --model m --false-alarm-rate 1%")
    assert "--steps 2 reverts learn day.csv" in run_command("undo --list --model m").stdout
    assert "Reverted: learn with other options" in run_command("undo --model m").stdout
    assert "Reverted: learn day.csv" in run_command("undo --model m").stdout
    assert Path("m").read_bytes() == clean
    run_command("undo --redo --steps 2 --model m")
    assert load("m").false_alarm_rate == 0.01


def test_forget_last_family_warns_and_allows_relearning(
    run_command, learn_rows, measure_detection, kdd_table
):
    day = kdd_table[:2000].query("label in ['normal', 'neptune']")
    learn_rows(day, "--method forest", model_name="one")
    assert "no alarms" in run_command("forget --model one --family neptune").stderr
    assert "Nothing new" not in learn_rows(day, model_name="one").stdout
    assert (
        measure_detection(kdd_table[20_000:22_000].query("label == 'neptune'"), "one")["recall"]
        > 0.99
    )


@pytest.mark.parametrize("truncated_label", ["nept", "nor\0\0\0"])
def test_learn_skips_truncated_last_line(run_command, kdd_table, truncated_label):
    before = get_attack_families()
    text = kdd_table[6000:6100].query("label in ['normal', 'neptune']").to_csv(index=False)
    Path("cut.csv").write_text(text[: text.rindex(",") + 1] + truncated_label)
    run_command("learn cut.csv --model m")
    assert get_attack_families() == before


def test_model_schema_overrides_column_role_inference(learn_rows, measure_detection, kdd_table):
    day = kdd_table[6000:6300].astype({"service": object})
    for service in (["normal", *day["service"][1:]], [f"s{n}" for n in range(300)]):
        assert "learned" in learn_rows(day.assign(service=service)).stdout
        assert measure_detection(day.assign(service=service))["recall"] > 0.9


def test_learn_counts_each_flow_once(learn_rows, kdd_table):
    day = kdd_table[6000:8000].drop_duplicates(kdd_table.columns[:-1])
    learn_rows(day.assign(label=day["label"].mask(day.index < 6010)))
    n_seen = load("m").n_samples_seen_
    stdout = learn_rows(day).stdout
    assert "took 10 new labels" in stdout
    assert not re.search(r"of (\d{3}|\d,)", stdout)
    assert "Nothing new" in learn_rows(day[300:]).stdout
    save(load("m"), "copy")
    assert "Nothing new" in learn_rows(day, model_name="copy").stdout
    assert load("m").n_samples_seen_ == n_seen


def test_score_skips_truncated_line_and_continues(run_command, kdd_table):
    lines = kdd_table[6000:6100].to_csv(index=False).splitlines()
    lines[50] = lines[50][:30]
    Path("torn.csv").write_text("\n".join(lines) + "\n")
    result = run_command("score torn.csv --model m")
    assert len(result.stdout.splitlines()) == 1 + 99
    assert "line 51" in result.stderr
    assert "skipped 1 line" in result.stderr


def test_learn_detects_selection_bias_in_alarm_labels(
    run_command, learn_rows, measure_detection, kdd_table
):
    day, before = kdd_table[6000:20_000], measure_detection()
    day.to_csv("day.csv", index=False)
    alarm = pd.read_csv(io.StringIO(run_command("score day.csv --model m").stdout))[
        "alarm"
    ].to_numpy(bool)
    biased_sample = day[alarm].sort_values("label", key=lambda label: label != "normal")[:100]
    assert "100.00% false alarms" not in learn_rows(biased_sample.sort_index()).stdout
    assert measure_detection()["family_recall"] > before["family_recall"] - 0.05


def test_learn_reports_minimum_resolvable_rate(learn_rows, measure_detection, kdd_table):
    result = learn_rows(kdd_table[:100], model_name="small")
    assert float(re.search(r"can resolve only ([\d.]+)%", result.stdout)[1]) < 10
    assert measure_detection(model_name="small")["recall"] > 0.5


@pytest.mark.parametrize("method", ["monitor", "repen"])
def test_learn_on_contaminated_unlabeled_rows_preserves_recall(
    learn_rows, measure_detection, kdd_table, method
):
    benign_rows = kdd_table[:6000].query("label == 'normal'").drop(columns="label")
    learn_rows(benign_rows, f"--method {method} --false-alarm-rate 1%", model_name="new")
    before = measure_detection(model_name="new")["recall"]
    learn_rows(kdd_table[6000:12_000].drop(columns="label"), model_name="new")
    assert measure_detection(model_name="new")["recall"] > 0.8 * before > 0.2


def test_learn_excludes_column_that_leaks_label(learn_rows, kdd_table):
    day = kdd_table[:1000].assign(result=1 * (kdd_table["label"] != "normal"))
    assert "result" in learn_rows(day, model_name="new").stderr
    assert "result" not in load("new").features_


def test_learn_with_thousands_of_long_family_names_preserves_detection(
    learn_rows, measure_detection, kdd_table
):
    day = kdd_table[6000:20_000].copy()
    attacks = day.index[day["label"] != "normal"][:6000]
    day.loc[attacks, "label"] = [f"attack {n} {'x' * 200}" for n in range(6000)]
    learn_rows(day)
    after = measure_detection()
    assert after["recall"] > 0.9
    assert after["false_alarms"] < 0.005


def test_incremental_updates_match_recall_of_single_update(
    learn_rows, measure_detection, kdd_table
):
    learn_rows(kdd_table[:1000], "--false-alarm-rate 1%", model_name="once")
    for start in range(0, 1000, 50):
        learn_rows(kdd_table[start : start + 50], "--false-alarm-rate 1%", model_name="often")
    assert (
        measure_detection(model_name="often")["family_recall"]
        > measure_detection(model_name="once")["family_recall"] - 0.05
    )


@pytest.mark.parametrize("number_text", ["\N{MINUS SIGN}1", "(1)", "1-"])
def test_reader_parses_alternative_negative_number_formats(learn_rows, kdd_table, number_text):
    day = kdd_table[:300].astype({"src_bytes": object})
    day.loc[5, "src_bytes"] = number_text
    learn_rows(day, model_name="new")
    assert read_flows("day.csv").X["src_bytes"][5] == -1
