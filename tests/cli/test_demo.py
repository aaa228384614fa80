import re
from pathlib import Path

from sklearn_cl.cli._commands import demo


def test_demo_reports_forgetting_and_active_learning(run_command, monkeypatch):
    for name, value in {"N_ROWS": 6000, "N_TASKS": 2, "N_ROUNDS": 3}.items():
        monkeypatch.setattr(demo, name, value)
    stdout = run_command("demo --out demo.png").stdout
    assert Path("demo.png").read_bytes().startswith(b"\x89PNG")
    assert re.search(r"\n mean +0\.\d\d +[01]\.\d\d", stdout)
    baseline_rates, active_rates = (
        [
            float(percentage)
            for percentage in re.findall(r"([\d.]+)%", re.search(f"\n {name}.*", stdout)[0])
        ]
        for name in ("none", "50")
    )
    assert max(active_rates[:3]) > max(baseline_rates[:3]) + 50
