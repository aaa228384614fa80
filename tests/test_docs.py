"""The code in the README, the manual and the examples runs."""

import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
import torch
from threadpoolctl import threadpool_limits

from sklearn_cl.datasets import make_flow_stream

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.DOTALL | re.MULTILINE)
PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("docs/results/*.md")),
]
EXAMPLES = sorted([*ROOT.glob("examples/*.py"), *ROOT.glob("benchmarks/**/[!_]*.py")])


def get_relative_path(path):
    return path.relative_to(ROOT).as_posix()


@pytest.fixture
def run_script(tmp_path, monkeypatch):
    """Run a script as __main__ in a temporary directory, and in this process to save imports."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SKLEARN_CL_DATA", raising=False)

    def run_as_main(path, *arguments):
        monkeypatch.setattr(sys, "argv", [str(path), *arguments])
        monkeypatch.syspath_prepend(path.parent)
        for sibling in path.parent.glob("*.py"):  # another directory may have one of the same name
            sys.modules.pop(sibling.stem, None)
        runpy.run_path(str(path), run_name="__main__")

    n_threads = torch.get_num_threads()
    with threadpool_limits():  # restores what a benchmark changes
        yield run_as_main
    torch.set_num_threads(n_threads)
    plt.close("all")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=get_relative_path
)
def test_page_code_blocks_run(page, run_script, tmp_path):
    flows = make_flow_stream(6000, n_families=4, random_state=0)
    table = flows.X.assign(label=flows.family)
    for day, name in enumerate(["monday.csv", "tuesday.csv.gz", "wednesday.csv"]):
        table[2000 * day : 2000 * (day + 1)].to_csv(name, index=False)

    # Prose becomes empty lines, so a traceback has the page's line numbers.
    parts = BLOCK.split(page.read_text("utf-8"))
    parts[::2] = ["\n" * (prose.count("\n") + 1) for prose in parts[::2]]
    script = tmp_path / "page.py"
    script.write_text("".join(parts), "utf-8")
    run_script(script)


@pytest.mark.parametrize("script", EXAMPLES, ids=get_relative_path)
def test_script_runs_in_quick_mode(script, run_script, capsys):
    run_script(script, "--quick")
    assert capsys.readouterr().out


def test_readme_link_targets_exist():
    targets = re.findall(r"\]\(([^)#:]+)[)#]", (ROOT / "README.md").read_text("utf-8"))
    assert targets
    assert [target for target in targets if not (ROOT / target).exists()] == []
