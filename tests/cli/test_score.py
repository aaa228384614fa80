import gzip
import io
import json
import socket
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sklearn_cl import load
from sklearn_cl.cli import _cluster, _score_job
from sklearn_cl.datasets import read_flows


def parse_scores(result):
    return pd.read_csv(io.StringIO(result.stdout), keep_default_na=False)


def test_score_writes_one_row_per_flow_matching_monitor_score(
    run_command, model_path, flow_table, monkeypatch
):
    monkeypatch.setattr(_score_job, "CHUNK_ROWS", 700)
    flow_table[:50].drop(columns="label").to_csv("bare.csv", index=False)
    before = model_path.read_bytes()
    scores = parse_scores(run_command("score new.csv bare.csv --model m"))
    rows = pd.concat([flow_table[4000:], flow_table[:50]])
    expected = load("m").score(read_flows(["new.csv", "bare.csv"]))

    assert list(scores) == [
        *["input_file", "input_row", "src_ip", "timestamp", "protocol"],
        *["id", "family", "score", "alarm"],
    ]
    assert scores["input_file"].tolist() == ["new.csv"] * 2000 + ["bare.csv"] * 50
    assert scores["input_row"].tolist() == [*range(1, 2001), *range(1, 51)]
    assert scores["src_ip"].tolist() == rows["src_ip"].tolist()
    assert pd.to_datetime(scores["timestamp"]).tolist() == rows["timestamp"].tolist()
    np.testing.assert_allclose(scores["score"], expected["score"], atol=1e-6)
    for name in ("id", "family", "alarm"):
        assert scores[name].tolist() == expected[name].tolist()
    assert model_path.read_bytes() == before


def test_score_false_alarm_rate_overrides_model_rate(run_command, model_path):
    alarm = parse_scores(run_command("score new.csv --model m --false-alarm-rate 0.4"))["alarm"]
    monitor, flows = load("m"), read_flows("new.csv")
    assert alarm.sum() > monitor.score(flows)["alarm"].sum()
    assert alarm.tolist() == monitor.set_params(false_alarm_rate=0.4).score(flows)["alarm"].tolist()


def test_score_alarms_only_writes_ecs_json_lines(run_command, host_flow_table):
    host_flow_table[:1500].to_csv("past.csv", index=False)
    host_flow_table[1500:].assign(uid="C1", id=7).to_csv("new.csv", index=False)
    run_command("learn past.csv --model m")
    alarms = parse_scores(run_command("score new.csv --model m")).query("alarm == 1")
    run_command("score new.csv --model m --alarms-only --out alarms.jsonl")
    events = pd.json_normalize([*map(json.loads, Path("alarms.jsonl").read_text().splitlines())])
    assert 0 < len(events) < 500
    assert set(alarms["input_id"]) == {7}
    columns_by_field = {
        "event.id": "id",
        "source.ip": "src_ip",
        "destination.port": "destination_port",
        "network.transport": "protocol",
        "sklearn_cl.uid": "uid",
        "sklearn_cl.input_row": "input_row",
        "log.file.path": "input_file",
    }
    for field, column in columns_by_field.items():
        assert events[field].tolist() == alarms[column].tolist()
    assert events["@timestamp"].tolist() == (alarms["timestamp"] + "Z").tolist()


def test_score_carries_host_context_across_files(run_command, host_flow_table, dask_client):
    Path("hours").mkdir()
    for name, rows in [("past", host_flow_table[:1000]), ("whole", host_flow_table[1000:])]:
        rows.to_csv(name, index=False)
    for hour in range(4):
        host_flow_table[1000 + 250 * hour :][:250].to_csv(f"hours/{hour}.csv", index=False)
    run_command("learn past --model m")
    single_file_result, local_result = (
        run_command("score whole --model m"),
        run_command("score hours --model m"),
    )
    assert (
        parse_scores(local_result)["score"].tolist()
        == parse_scores(single_file_result)["score"].tolist()
    )
    cluster_result = run_command(
        f"score hours --model m --scheduler {dask_client.scheduler.address}"
    )
    assert cluster_result.stdout == local_result.stdout


@pytest.mark.parametrize("method", ["monitor", "ecbrs", "forest", "pca"])
def test_score_explain_attributes_alarm_to_shifted_feature(run_command, method):
    rng = np.random.default_rng(0)
    flow_table = pd.DataFrame(rng.normal(size=(2500, 1)) + rng.normal(0, 0.2, (2500, 4)))
    flow_table = flow_table.set_axis(list("abcd"), axis=1).assign(
        label=1 * (rng.random(2500) < 0.1)
    )
    flow_table["c"] += 20 * flow_table["label"]
    flow_table.to_csv("flows.csv", index=False)
    run_command(f"learn flows.csv --model m --method {method} --false-alarm-rate 0.01")
    scores = parse_scores(run_command("score flows.csv --model m --explain"))
    assert scores["drivers"][flow_table["label"] == 1].str.startswith("c=").mean() > 0.95
    assert set(scores["drivers"][scores["alarm"] == 0]) == {""}


def test_score_escapes_spreadsheet_formulas(run_command, model_path, flow_table):
    flow_table[:3].assign(src_ip="@SUM(A1)").to_csv("=odd.csv", index=False)
    scores = parse_scores(run_command("score =odd.csv --model m"))
    assert (set(scores["input_file"]), set(scores["src_ip"])) == ({"'=odd.csv"}, {"'@SUM(A1)"})


def test_score_warns_on_alarm_rate_increase(run_command, model_path, flow_table):
    benign_rows, attacks = (
        flow_table.query("label == 'benign'")[:3000],
        flow_table.query("label != 'benign'"),
    )
    benign_rows.to_csv("calm.csv", index=False)
    attacks.to_csv("attacks.csv", index=False)
    pd.concat([benign_rows, attacks[:200], benign_rows]).to_csv("burst.csv", index=False)
    assert "jumped" not in run_command("score new.csv calm.csv --model m").stderr
    assert "from the model's usual" in run_command("score attacks.csv --model m").stderr
    assert "in rows 3,001 to 4,000" in run_command("score burst.csv --model m").stderr


@pytest.mark.parametrize(
    "command_line",
    ["new.csv --out new.csv", "new.csv --out link", "new.csv --out m", ". --out new.csv"],
)
def test_score_rejects_output_path_that_is_an_input(run_failing_command, model_path, command_line):
    Path("link").symlink_to("new.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert "is an input" in run_failing_command(f"score {command_line} --model m")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_score_rejects_output_inside_input_directory(run_failing_command, model_path):
    assert "next run would read it" in run_failing_command("score . --model m --out scores.csv")


def test_score_failure_preserves_existing_output(run_command, model_path, flow_table):
    Path("out.csv").write_text("earlier")
    flow_table.drop(columns="syn")[:10].to_csv("narrow.csv", index=False)
    result = run_command("score new.csv narrow.csv --model m --out out.csv", expect_success=False)
    assert "narrow.csv: it lacks 1 of the model's 12 features (syn)" in result.stderr
    assert Path("out.csv").read_text() == "earlier"
    assert not list(Path().glob(".*"))


def test_score_compresses_gz_output(run_command, model_path):
    run_command("score new.csv --model m --out out.csv.gz")
    uncompressed = run_command("score new.csv --model m").stdout_bytes
    assert gzip.decompress(Path("out.csv.gz").read_bytes()) == uncompressed


def test_score_on_cluster_matches_local_output_and_warnings(
    run_command, model_path, flow_table, dask_client
):
    Path("days").mkdir()
    flow_table[:0].to_csv("days/0.csv", index=False)
    flow_table[:900].to_csv("days/1.csv.gz", index=False)
    flow_table[900:999].drop(columns="src_ip").assign(uid="C1", ttl=3).to_csv(
        "days/2.csv", index=False
    )
    command_line = "score days new.csv --model m --explain"
    local_result, cluster_result = (
        run_command(command_line),
        run_command(f"{command_line} --scheduler {dask_client.scheduler.address}"),
    )
    assert len(local_result.stdout.splitlines()) == 1 + 999 + 2000
    assert cluster_result.stdout == local_result.stdout
    assert sorted(cluster_result.stderr.splitlines()) == sorted(local_result.stderr.splitlines())
    for warning in ["0.csv", "ttl (not among", "the first file lacks them: uid"]:
        assert warning in local_result.stderr

    Path("days/3.csv").write_bytes(b"\x1f\x8b\x08\x00broken")
    failed_result = run_command(
        f"{command_line} --scheduler {dask_client.scheduler.address} --out out.csv",
        expect_success=False,
    )
    assert "3.csv: it is damaged" in failed_result.stderr.splitlines()[-1]
    assert not Path("out.csv").exists()


def test_score_reports_unreachable_scheduler(run_failing_command, model_path, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(_cluster, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as reserved_socket:
        reserved_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved_socket.getsockname()[1]}"
        assert "Cannot reach" in run_failing_command(
            f"score new.csv --model m --scheduler {address}"
        )
