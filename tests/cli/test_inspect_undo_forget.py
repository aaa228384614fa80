"""Tests of inspect, undo and forget."""

import re

from sklearn_cl import load


def test_undo_restores_model_and_deduplication_state(run_command, model_path):
    before = model_path.read_bytes()
    run_command("learn new.csv --model m")
    run_command("undo --model m")
    assert model_path.read_bytes() == before
    assert "learned 2,000 rows." in run_command("learn new.csv --model m").stdout


def test_forget_normalizes_name_and_clears_one_family(run_command, model_path):
    before = load("m").contents()["stored"]
    result = run_command("forget --model m --family Port-Scan")
    assert f"Cleared {before['port scan']} rows of port scan" in result.stdout
    assert load("m").contents()["stored"].equals(before.drop("port scan"))
    run_command("undo --model m")
    assert load("m").contents()["stored"].equals(before)


def test_inspect_shows_each_family(run_command, model_path):
    run_command("learn new.csv --model m")
    monitor, stdout = load("m"), run_command("inspect m").stdout
    family_row = monitor.contents().loc["dns tunnel"]
    expected_pattern = (
        f"{family_row.seen:.0f} +{family_row.caught_on_arrival:.1%} "
        f"+{family_row.stored:.0f} +{family_row.caught:.1%}"
    )
    assert re.search(f"dns tunnel +{expected_pattern}", stdout)
    assert f"Threshold: {monitor.threshold_:.4g}\n" in stdout
    assert run_command("inspect --model m").stdout == stdout


def test_forget_rejects_benign_label(run_failing_command, model_path):
    assert "no attack family 'benign'" in run_failing_command("forget --model m --family Normal")
