"""sklearn-cl incidents"""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .. import _options as options
from .._saved_model import SavedModel
from .._terminal import format_count, print_stderr, print_stdout

if TYPE_CHECKING:
    import pandas as pd

    from ...io import Flows

MAX_PRINTED_INCIDENTS = 10  # printed when standard output is a terminal


@click.command()
@options.add_reader_options
@options.model_option
@options.output_option
@options.output_format_option
@click.option(
    "--report",
    "report_path",
    type=options.FILE_TYPE,
    metavar="FILE",
    help="Also write an HTML report.",
)
def incidents(
    files: tuple[str, ...],
    reader_options: dict[str, Any],
    model_path: Path,
    output_path: Path,
    output_format: str | None,
    report_path: Path | None,
) -> None:
    """Group the alarms by host and time, most severe first.

    The CSV has an empty verdict column. Fill it in and pass the file to teach: one verdict
    covers all the alarms of its incident.
    """
    if report_path is not None and report_path.resolve() == output_path.resolve():
        raise click.UsageError("--out and --report name the same file.")
    saved_model = SavedModel.load(model_path)

    from .._reading import iter_flows_with_progress, list_input_files
    from .._reports.incidents import render_report
    from .._tables import TableWriter, resolve_format

    chunk_sizes: list[int] = []
    with (
        saved_model.open_output(output_path, files) as output,
        saved_model.open_output(report_path, files) as report_file,
    ):
        chunks = iter_flows_with_progress(
            list_input_files(files, model_path), saved_model.get_reader_options(reader_options)
        )
        incident_table = saved_model.monitor.incidents(_record_chunk_sizes(chunks, chunk_sizes))
        if str(output_path) == "-" and output_format is None and sys.stdout.isatty():
            _print_incidents(incident_table)
        elif resolve_format(output_path, output_format) == "csv":
            TableWriter(output, "csv").write(_add_verdict_columns(incident_table, files))
        else:
            TableWriter(output, "jsonl").write(incident_table)
        if report_file is not None:
            report_file.write(render_report(incident_table, files, sum(chunk_sizes)).encode())
    alarms_text = format_count(int(incident_table["flows"].sum()), "alarm")
    flows_text = format_count(sum(chunk_sizes), "flow")
    print_stderr(
        f"{format_count(len(incident_table), 'incident')} from {alarms_text} in {flows_text}."
    )


def _record_chunk_sizes(chunks: Iterable[Flows], chunk_sizes: list[int]) -> Iterator[Flows]:
    for flows in chunks:
        chunk_sizes.append(len(flows))
        yield flows


def _add_verdict_columns(incident_table: pd.DataFrame, files: Iterable[str]) -> pd.DataFrame:
    """Add an empty verdict column, and the input files from which `teach` rereads the flows."""
    table = incident_table.assign(input_file=" | ".join(files))
    table.insert(1, "verdict", "")
    return table


def _print_incidents(incident_table: pd.DataFrame) -> None:
    from .._reports.incidents import build_incident_records

    for record in build_incident_records(incident_table.head(MAX_PRINTED_INCIDENTS)):
        hosts = " -> ".join(filter(None, [record["source"], record["targets"]]))
        parts = [
            hosts,
            record["family"],
            format_count(record["flows"], "alarm"),
            record["time_range"],
        ]
        print_stdout(f"{record['rank']:>2}. {', '.join(filter(None, parts))}")
        print_stdout(f"    {record['reason']}")
    if len(incident_table) > MAX_PRINTED_INCIDENTS:
        print_stdout(
            f"And {len(incident_table) - MAX_PRINTED_INCIDENTS:,} more. --out FILE writes them all."
        )
