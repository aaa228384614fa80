import shlex

import pytest
from click.testing import CliRunner

from sklearn_cl.cli import main
from sklearn_cl.datasets import make_flow_stream, read_flows


def invoke_command(command_line, expect_success=True, **kwargs):
    result = CliRunner().invoke(main, shlex.split(command_line), catch_exceptions=False, **kwargs)
    assert (result.exit_code == 0) == expect_success, result.output[-2000:]
    return result


@pytest.fixture(autouse=True)
def chdir_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def run_command():
    return invoke_command


@pytest.fixture
def run_failing_command():
    """Return a function that runs a command, asserts that it fails, and returns its error line."""

    def run_and_get_error(command_line):
        result = invoke_command(command_line, expect_success=False)
        *diagnostics, error = result.stderr.splitlines()
        assert error.startswith("Error: ")
        assert all(text.startswith(("Set aside", "Warning")) for text in diagnostics)
        return error

    return run_and_get_error


@pytest.fixture(scope="session")
def flow_table():
    """Synthetic flows in file layout, shuffled so that the families are evenly distributed."""
    flows = make_flow_stream(6000, n_families=3, attack_share=0.15, drift=0, random_state=0)
    flow_table = flows.X.join(flows.ids[["src_ip"]].astype(str)).assign(label=flows.family)
    return flow_table.sample(frac=1, random_state=0, ignore_index=True).assign(timestamp=flows.time)


@pytest.fixture(scope="session")
def host_flow_table():
    """Synthetic flows in time order, with both addresses and a port, so they have host context."""
    flows = make_flow_stream(2000, n_families=1, attack_share=0.1, random_state=0)
    return flows.X.join(flows.ids).assign(timestamp=flows.time, label=flows.family)


@pytest.fixture
def flows(flow_table):
    """Write `flows.csv`, and return its rows."""
    flow_table[:1500].to_csv("flows.csv", index=False)
    return read_flows("flows.csv")


@pytest.fixture(scope="session")
def model_bytes(flow_table, tmp_path_factory):
    directory = tmp_path_factory.mktemp("model")
    flow_table[:4000].to_csv(directory / "past.csv", index=False)
    invoke_command(f"learn '{directory}/past.csv' --model '{directory}/m' --false-alarm-rate 0.02")
    return (directory / "m").read_bytes()


@pytest.fixture
def model_path(flow_table, model_bytes, tmp_path):
    """Write the model `m`, trained on 4,000 rows, and `new.csv` with 2,000 more rows."""
    flow_table[4000:].to_csv("new.csv", index=False)
    (tmp_path / "m").write_bytes(model_bytes)
    return tmp_path / "m"
