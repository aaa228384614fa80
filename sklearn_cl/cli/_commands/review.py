"""sklearn-cl review"""

import shutil
import textwrap
from pathlib import Path
from typing import Any

import click

from .. import _options as options
from .._saved_model import SavedModel, lock_model_file
from .._terminal import format_count, print_stderr, print_stdout
from .._verdicts import (
    VERDICT_HINT,
    Verdicts,
    confirm_typo,
    normalize_family_names,
    parse_verdict,
    print_teach_report,
)


@click.command()
@options.model_option
@click.option(
    "-n",
    "--count",
    "n_flows",
    type=click.IntRange(1),
    default=25,
    metavar="N",
    help="The maximum number of flows to list.",
)
@options.output_option
@click.option("--ask", is_flag=True, help="Answer at the terminal, and teach the answers at once.")
def review(model_path: Path, n_flows: int, output_path: Path, ask: bool) -> None:
    """List the learned flows whose verdicts would be most informative.

    The queue is CSV with an empty verdict column. Fill that in, and pass the file to teach.
    """
    if ask and str(output_path) != "-":
        raise ValueError("--ask writes no file. Omit --ask or --out.")
    saved_model = SavedModel.load(model_path)
    queue = saved_model.monitor.review(n_flows, explain=True)
    if ask:
        _prompt_and_teach(queue, saved_model)
        return

    from .._tables import TableWriter, resolve_format

    queue.insert(1, "verdict", "")
    with saved_model.open_output(output_path) as output:
        TableWriter(output, resolve_format(output_path)).write(queue)
    if queue.empty:
        print_stderr("No learned flow needs a verdict. Learn new flows first.")
        return
    queue_name = "FILE" if str(output_path) == "-" else output_path
    print_stderr(
        f"{format_count(len(queue), 'flow')} to review. Under 'verdict', write {VERDICT_HINT}."
    )
    print_stderr(f"Then run: sklearn-cl teach {queue_name} --model {model_path}")


def _prompt_and_teach(queue: Any, saved_model: SavedModel) -> None:
    print_stdout(f"Answer {VERDICT_HINT}. Enter skips a flow, and q stops.")
    verdicts: Verdicts = {}
    try:
        for flow_number, (_, flow) in enumerate(queue.iterrows(), 1):
            print_stdout()
            print_stdout(f"Flow {flow_number} of {len(queue)}")
            _print_flow(flow)
            known_families = [*saved_model.families, *filter(None, verdicts.values())]
            verdicts |= normalize_family_names(
                _prompt_verdict(flow["id"]), known_families, confirm_typo
            )
    except click.Abort:  # q, Ctrl-C or the end of input: the answers so far are kept
        print_stdout()
    if not verdicts:
        print_stdout("No verdict was given.")
        return
    # Lock only now, so that a concurrent learn does not block on the prompts.
    with lock_model_file(saved_model.path) as model_file:
        saved_model = SavedModel.load(saved_model.path)
        saved_model.monitor.teach(verdicts)
        saved_model.save(model_file, "review --ask")
    print_teach_report(saved_model.monitor.last_taught_)
    saved_model.print_undo_hint()


def _prompt_verdict(flow_id: str) -> Verdicts:
    while True:
        text = click.prompt("Verdict", default="", show_default=False)
        if text.strip().lower() in ("q", "quit"):
            raise click.Abort
        try:
            return parse_verdict(flow_id, text)
        except ValueError as error:
            print_stdout(str(error))


def _print_flow(flow: Any) -> None:
    """Print the flow's endpoints and the reason for the query, then its feature values."""
    texts = flow.dropna().map(lambda value: f"{value:.6g}" if isinstance(value, float) else value)
    texts = texts[texts != ""]
    is_summary = texts.index.isin(flow.loc[:"drivers"].index)
    for name, text in texts[is_summary].drop("id").items():
        print_stdout(f"  {name}: {text}")
    details = "  ".join(f"{name}={text}" for name, text in texts[~is_summary].items())
    for line in textwrap.wrap(details, shutil.get_terminal_size().columns - 2):
        print_stdout(f"  {line}")
