"""Tests of the contract that all commands share."""

import ast
import errno
import subprocess
import sys
from pathlib import Path

import pytest

from sklearn_cl.cli import _methods, _tables, main

CLI_DIRECTORY = Path(_methods.__file__).parent


def test_help_imports_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "sklearn_cl", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "pandas", "sklearn", "torch", "matplotlib"}
    assert all(name in result.stdout for name in main.commands)


@pytest.mark.parametrize("path", sorted(CLI_DIRECTORY.rglob("*.py")), ids=lambda path: path.name)
def test_commands_use_only_public_library_names(path):
    names, depth = [], len(path.relative_to(CLI_DIRECTORY).parts)
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        is_cli_import = 1 <= getattr(node, "level", 0) <= depth
        if isinstance(node, ast.Import | ast.ImportFrom) and not is_cli_import:
            names += [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
            names.append(node.attr)
    name_parts = [part for name in names for part in name.split(".")]
    private_parts = {
        part for part in name_parts if part.startswith("_") and not part.endswith("__")
    }
    assert private_parts <= {"_utils"}  # the utilities that every package may import


def test_main_without_arguments_lists_commands(run_command):
    assert "\nCommands:\n" in run_command("", expect_success=False).output


@pytest.mark.parametrize("command", ["evaluate", "compare", "learn --model x", "score --model m"])
@pytest.mark.parametrize(
    ("content", "options", "expected_message"),
    [
        (None, "", "There is no file or directory bad.csv"),
        (b"", "", "it is empty"),
        (b"bytes,label\n", "", "no rows"),
        (b"\x1f\x8b\x08\x00broken", "", "damaged"),
        (b"bytes,label\n1,0\n", "--bogus", "No such option"),
    ],
)
def test_invalid_input_prints_one_error_line(
    run_failing_command, model_path, command, content, options, expected_message
):
    if content is not None:
        Path("bad.csv").write_bytes(content)
    assert expected_message in run_failing_command(f"{command} bad.csv {options}")
    assert not Path("x").exists()


@pytest.mark.parametrize(
    ("content", "options", "expected_message"),
    [
        ("bytes,label,class\n1,0,1\n", "", "with --label."),
        ("date,bytes,label\n01/02/2024,1,0\n", "", "--dayfirst or --monthfirst"),
        ("bytes,label\n1,0\n", "--label verdict", "no column 'verdict', which --label names"),
    ],
)
def test_reader_errors_name_command_options(
    run_failing_command, content, options, expected_message
):
    Path("bad.csv").write_text(content)
    assert expected_message in run_failing_command(f"learn bad.csv --model x {options}")


@pytest.mark.parametrize("command", ["learn", "score"])
def test_commands_reject_missing_named_column(run_failing_command, model_path, command):
    assert "no column 'size', which --drop" in run_failing_command(
        f"{command} new.csv --model m --drop size"
    )


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("evaluate new.csv --method ewc --buffer-size 5", "has no buffer"),
        ("evaluate new.csv --method pca --label-budget 0.5", "Omit --label-budget"),
        ("evaluate new.csv --delay -1", "--delay"),
        ("evaluate new.csv --label-budget nan", "--label-budget"),
        ("learn new.csv --model m --false-alarm-rate nan", "--false-alarm-rate"),
        ("learn new.csv --model nowhere/m", "does not exist"),
        ("compare new.csv --methods ecbrs,magic", "'magic' is not one of"),
        ("compare new.csv --tasks-by day --tasks 2", "Omit --tasks"),
        ("score new.csv --model absent", "no model file at absent"),
        ("score - --model m --scheduler nowhere", "cannot read standard input"),
        ("inspect new.csv", "new.csv"),
        ("undo --model m", "nothing to undo"),
        ("forget --model m --family worm", "no attack family 'worm'. It has "),
    ],
)
def test_invalid_options_print_one_error_line(
    run_failing_command, model_path, command_line, expected_message
):
    assert expected_message in run_failing_command(command_line)


def test_error_message_preserves_file_name_containing_equals_sign(run_failing_command):
    assert "a time=2024/x.csv" in run_failing_command("evaluate 'a time=2024/x.csv'")


@pytest.mark.parametrize(
    ("exception", "exit_code"), [(KeyboardInterrupt(), 130), (BrokenPipeError(errno.EPIPE, ""), 1)]
)
def test_interrupt_and_broken_pipe_exit_without_error_message(
    run_command, model_path, monkeypatch, exception, exit_code
):
    def raise_exception(*args):
        raise exception

    monkeypatch.setattr(_tables, "_format_csv_lines", raise_exception)
    result = run_command("score new.csv --model m --out out.csv", expect_success=False)
    assert result.exit_code == exit_code
    assert "Error" not in result.output
    assert sorted(path.name for path in Path().iterdir()) == ["m", "new.csv"]


def test_terminal_output_escapes_markup_and_control_codes(run_command, model_path, flow_table):
    name = "[/bold]:smile:\x1b]0;owned\x07"
    flow_table[4000:4300].replace("port-scan", name).to_csv("odd.csv", index=False)
    for command_line in ["learn odd.csv --model m", "inspect m", "evaluate odd.csv"]:
        assert r"[/bold]:smile:\x1b]0;owned\x07" in run_command(command_line).stdout


@pytest.mark.parametrize("method", _methods.METHODS)
def test_make_estimator_builds_streaming_estimator_for_each_method(method):
    estimator = _methods.make_estimator(method, seed=3)
    assert estimator.random_state == 3
    assert hasattr(estimator, "partial_fit")
    assert hasattr(estimator, "set_threshold") == (method in _methods.DETECTORS)
