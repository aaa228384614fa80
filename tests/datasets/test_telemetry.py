import numpy as np
import pytest

from sklearn_cl.datasets import Telemetry, load_msl, load_smap, load_smd, make_telemetry_tasks


@pytest.mark.parametrize(
    ("load", "shape", "anomaly_count"),
    [(load_smap, (427_617, 25), 54_696), (load_msl, (73_729, 55), 7_766)],
)
def test_smap_and_msl_have_published_sizes(data_dir, load, shape, anomaly_count):
    concatenated = Telemetry.concat(load(data_dir / "smap-msl" / "smap_msl.zip").values())
    assert (concatenated.test.shape, concatenated.test_label.sum()) == (shape, anomaly_count)


def test_smap_and_msl_load_from_directory(tmp_path):
    (tmp_path / "labeled_anomalies.csv").write_text(
        'chan_id,spacecraft,anomaly_sequences\nB,SMAP,"[[4, 4], [1, 2]]"\nA,SMAP,[]\nM,MSL,[]\n'
    )
    for part, length in {"train": 3, "test": 6}.items():
        (tmp_path / "data" / part).mkdir(parents=True)
        for channel in "ABM":
            np.save(tmp_path / "data" / part / channel, np.ones((length, 2)))
    channels = load_smap(tmp_path)
    assert (list(channels), list(load_msl(tmp_path))) == (["A", "B"], ["M"])
    assert channels["B"].train.shape == (3, 2)
    assert channels["B"].test_label.tolist() == [0, 1, 1, 0, 1, 0]


def test_load_smd_reads_text_and_npz_identically(tmp_path):
    parts = {"train": np.eye(3) / 4, "test": np.eye(3)[:2], "test_label": np.array([0, 1])}
    np.savez(tmp_path / "machine-1-1.npz", **parts)
    for name, values in parts.items():
        (tmp_path / "text" / name).mkdir(parents=True)
        np.savetxt(tmp_path / "text" / name / "machine-1-1.txt", values, "%.6f", ",")
    for path in (tmp_path, tmp_path / "machine-1-1.npz", tmp_path / "text"):
        np.testing.assert_equal(load_smd(path)["machine-1-1"]._asdict(), parts)


def test_make_telemetry_tasks_partitions_machines(data_dir):
    machines = load_smd(data_dir / "smd")
    tasks = make_telemetry_tasks(machines, n_tasks=2, random_state=0)
    source = np.repeat(list(machines), [len(machine.test) for machine in machines.values()])
    for train, test in zip(tasks.train_rows, tasks.test_rows, strict=True):
        assert set(source[train]) == set(source[test]) == set(tasks.family[test]) - {"benign"}
        assert len(set(source[train])) == 2
        assert len(train) / len(test) == pytest.approx(3, abs=0.01)


@pytest.mark.parametrize("load", [load_smap, load_msl, load_smd])
def test_loaders_reject_directory_without_data(tmp_path, load):
    with pytest.raises(FileNotFoundError, match="Pass the directory"):
        load(tmp_path)
