"""sklearn-cl score"""

from pathlib import Path
from typing import Any

import click

from .. import _options as options
from .._saved_model import SavedModel


@click.command()
@options.add_reader_options
@options.model_option
@options.output_option
@options.output_format_option
@click.option("--alarms-only", is_flag=True, help="Omit the flows that raise no alarm.")
@click.option("--explain", is_flag=True, help="List the features that drove each alarm.")
@options.make_rate_option("Override the model's target rate for this run.")
@options.scheduler_option
def score(
    files: tuple[str, ...],
    reader_options: dict[str, Any],
    model_path: Path,
    output_path: Path,
    output_format: str | None,
    alarms_only: bool,
    explain: bool,
    false_alarm_rate: float | None,
    scheduler: str | None,
) -> None:
    """Write a score and an alarm for every flow.

    The model is not changed. FILE may be a directory, or - for standard input, whose flows are
    scored as they arrive.
    """
    if scheduler and "-" in files:
        raise ValueError("Workers cannot read standard input. Pass files, or omit --scheduler.")
    saved_model = SavedModel.load(model_path)

    from .._cluster import score_on_cluster
    from .._reading import list_input_files
    from .._score_job import ScoreJob, write_scores
    from .._tables import resolve_format

    input_files = list_input_files(files, model_path)
    if false_alarm_rate:
        saved_model.monitor.set_params(false_alarm_rate=false_alarm_rate)
    job = ScoreJob(
        saved_model.get_reader_options(reader_options),
        resolve_format(output_path, output_format),
        explain,
        alarms_only,
    )
    scorer = saved_model.monitor.scorer()
    with saved_model.open_output(output_path, files) as output:
        if scheduler:
            chunks = score_on_cluster(job, scorer, input_files, scheduler)
        else:
            chunks = job.score_files(input_files, scorer)
        write_scores(job, chunks, output, input_files)
