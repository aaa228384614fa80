"""Every public flow file reads with the counts recorded beside it, in FILES.md."""

import re
from collections import Counter

from sklearn_cl.datasets import iter_flows

FEATURE_COUNTS = {
    "nsl-kdd": 41,
    "kddcup99": 41,
    "unsw-nb15": 42,
    "cicids2017-improved": 83,
    "cse-cic-ids2018": 78,
    "iot23": 15,
    "stratosphere-zeek": 15,
    "kyoto2006": 16,
}


def get_expected_family(label):
    """Return the expected family of a recorded label, independently of the reader."""
    label = label.lower()
    if re.match(r"benign|normal|1$|flow=(from-)?normal", label):
        return "benign"
    if label.startswith("flow=malware"):
        return "malware"
    if label.startswith(("background", "flow=", "(blank)")):
        return "unlabelled"
    renamed = {"-1": "known attack", "-2": "unknown attack", "infilteration": "infiltration"}
    return renamed.get(label) or " ".join(re.findall(r"[\w&]+", label.removeprefix("malicious /")))


def test_public_files_match_recorded_counts(data_dir):
    entries = (data_dir / "FILES.md").read_text(encoding="utf-8").split("\n## ")[1:]
    assert len(entries) > 30
    for entry in entries:
        name = entry.splitlines()[0]
        n_rows, n_columns = re.search(r"([\d,]+) rows, (\d+) columns", entry).groups()
        expected, actual = Counter(), Counter()
        for label, count in re.findall(r"`([^`]+)` ([\d,]+)", re.search("Labels: .*", entry)[0]):
            expected[get_expected_family(label)] += int(count.replace(",", ""))
        for flows in iter_flows(data_dir / name):
            actual.update(flows.family.tolist())
            assert flows.X.shape[1] + len(flows.set_aside) == int(n_columns), name
            assert flows.X.shape[1] == FEATURE_COUNTS.get(name.split("/")[0], flows.X.shape[1]), (
                name
            )
        assert actual == expected, name
        assert f"{actual.total():,}" == n_rows, name
