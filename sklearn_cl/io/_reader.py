"""Read flows: whole, in chunks, or line by line."""

import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from numbers import Integral
from os import PathLike, fspath
from typing import Any, Literal

import pandas as pd

from ..exceptions import SkippedInputWarning
from ._columns import to_strings
from ._conversion import ChunkConverter, parse_source, read_files
from ._flows import Flows
from ._options import ReaderOptions
from ._parsers import TextParser
from ._schema.schema import Schema
from ._sources.files import Paths, list_flow_files, open_tables, prefix_errors

# Parsed blocks per output chunk. With blocks of 8 MiB, this bounds a chunk to about 64 MiB of text.
_MAX_PARTS_PER_CHUNK = 8


def read_flows(
    paths: Paths,
    *,
    label: str | Literal[False] | None = None,
    benign: object = None,
    family: str | None = None,
    time: str | None = None,
    drop: str | Iterable[str] | None = None,
    dayfirst: bool | None = None,
    missing_ok: bool | Collection[str] = False,
    features: Mapping | pd.Series | None = None,
    alerts: bool = False,
) -> Flows:
    """Read every row of one or more flow files.

    The content determines the format: Zeek, Suricata, Argus, nfdump, NFStream, GoFlow2, AWS VPC
    flow logs, packet captures, the public datasets, or any table with a header, as delimited text,
    ARFF, JSON or Parquet. Row numbers, counters, addresses, source ports, times and columns that
    leak the label are never features. A malformed line is skipped with a warning.

    Parameters
    ----------
    paths : path or list of paths
        Files, directories, or ``"-"`` for standard input. They may be compressed with gzip,
        bzip2, xz, zstd or zip. The first file determines which columns are features.
    label : str or False, default=None
        The label column, if it cannot be inferred from its name. False ignores any labels.
    benign : str, int or list of them, default=None
        The labels of benign traffic, if they are not ``benign``, ``normal``, 0 or false.
    family : str, default=None
        The column that contains the attack family. Without one, the label is the family.
    time : str, default=None
        The column that contains each flow's start time.
    drop : str or list of str, default=None
        Additional columns to exclude from the features.
    dayfirst : bool, default=None
        Whether 01/02/2024 is in February. Needed only if every date in the file is ambiguous.
    missing_ok : bool or list of str, default=False
        Whether a file may lack a column that an option names, as new traffic lacks its label. A
        list specifies which columns it may lack.
    features : mapping of str to dtype, default=None
        The features of a model, such as ``earlier.X.dtypes``. Exactly these columns are features,
        of these types, whatever they contain. A value that cannot be parsed is then treated as
        missing, with a warning.
    alerts : bool, default=False
        Whether a flow on which Suricata raised an alert is an attack. Its family is the category
        of its most severe alert. Other flows stay unlabelled.

    Returns
    -------
    Flows
        The rows, in order.

    Raises
    ------
    FileNotFoundError
        If a path does not exist.
    AmbiguousInputError
        If an option must specify the label column, the benign label or the date order. The
        message names the option. This is a subclass of ValueError.
    ValueError
        If a file is corrupt or exceeds a size limit.

    See Also
    --------
    iter_flows : The same rows in chunks, in bounded memory.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> directory = tempfile.TemporaryDirectory()
    >>> path = pathlib.Path(directory.name, "monday.csv")
    >>> _ = path.write_text("Src IP,Bytes,Label\\n10.0.0.1,420,BENIGN\\n10.0.0.9,0,PortScan\\n")
    >>> flows = read_flows(path)
    >>> flows.X.columns.tolist(), flows.y.tolist(), flows.family.tolist()
    (['bytes'], [0, 1], ['benign', 'portscan'])
    >>> flows.set_aside
    {'src_ip': 'an address', 'label': 'the label'}
    >>> directory.cleanup()
    """
    options = ReaderOptions(
        label, benign, family, time, drop, dayfirst, missing_ok, features, alerts
    )
    return Flows.concat(
        flows for flows in read_files(list_flow_files(paths), options) if flows is not None
    )


def iter_flows(paths: Paths, *, chunk_size: int = 32_768, **options: Any) -> Iterator[Flows]:
    """Read flow files in chunks, in memory that does not grow with their size.

    Every chunk has the same features, of the same types, and no value depends on `chunk_size`.

    Parameters
    ----------
    paths : path or list of paths
        Files, directories, or ``"-"`` for standard input, as in :func:`read_flows`.
    chunk_size : int, default=32768
        The number of rows per chunk. A chunk is shorter at the end of a file, if it would span
        more than about 64 MiB of text, and when a pipe is idle.
    **options
        The options of :func:`read_flows`.

    Returns
    -------
    iterator of Flows
        Chunks of one row or more, each from one file. Their `notes` add up to the total.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> directory = tempfile.TemporaryDirectory()
    >>> path = pathlib.Path(directory.name, "monday.csv")
    >>> _ = path.write_text("bytes,label\\n" + "420,benign\\n" * 5)
    >>> [len(flows) for flows in iter_flows(path, chunk_size=2)]
    [2, 2, 1]
    >>> directory.cleanup()
    """
    if not isinstance(chunk_size, Integral) or chunk_size < 1:
        raise ValueError(f"chunk_size must be an integer of at least 1; got {chunk_size!r}.")
    return _group_into_chunks(
        read_files(list_flow_files(paths), ReaderOptions(**options)), chunk_size
    )


def read_table(path: str | PathLike) -> pd.DataFrame:
    """Read a small table without type inference, such as verdicts saved from a spreadsheet.

    Separators, titles, empty rows and line ends are handled as in :func:`read_flows`. A line with
    too few fields is padded with empty ones.

    Parameters
    ----------
    path : path
        The file, or ``"-"`` for standard input.

    Returns
    -------
    DataFrame
        Every column, as text, with its name in snake case. Empty fields are missing values.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> directory = tempfile.TemporaryDirectory()
    >>> path = pathlib.Path(directory.name, "queue.csv")
    >>> _ = path.write_text("ID;Score;Verdict\\n007;0,93;FP\\n")
    >>> read_table(path).to_dict("records")
    [{'id': '007', 'score': '0,93', 'verdict': 'FP'}]
    >>> directory.cleanup()
    """
    frames = []
    for source in open_tables([fspath(path)]):
        with prefix_errors(source.name):
            chunks = parse_source(source, TextParser(allow_short_rows=True))
            for chunk in filter(None, chunks):
                for message in chunk.format_warnings():
                    warnings.warn(f"{source.name}: {message}", SkippedInputWarning, stacklevel=2)
                columns = {name: to_strings(column) for name, column in chunk.frame.items()}
                frames.append(pd.DataFrame(columns))
    return pd.concat(frames, ignore_index=True)


class LineParser:
    """Parse the lines of one growing log into flows, incrementally.

    Parameters
    ----------
    name : str, default=""
        The name of the log, in messages and in `Flows.source`.
    **options
        The options of :func:`read_flows`.

    Examples
    --------
    >>> parser = LineParser("flows.csv")
    >>> parser.parse(b"bytes,label\\n") is None
    True
    >>> parser.parse(b"420,benign\\n0,scan\\n")
    <Flows: 2 rows (1 benign, 1 attack, 0 unlabelled), 1 features>
    """

    def __init__(self, name: str = "", **options: Any) -> None:
        self._name, self._schema = name, Schema(ReaderOptions(**options))
        self._parser = TextParser(self._schema.features.select_numeric_columns)
        self._converter = ChunkConverter(self._schema, name)

    def parse(self, lines: bytes) -> Flows | None:
        """Parse the next lines. The header, if there is one, is kept from call to call.

        Parameters
        ----------
        lines : bytes
            Complete lines.

        Returns
        -------
        Flows or None
            The flows among the lines, or None if there are none.

        Raises
        ------
        NotFlowsError
            If the log does not contain flows, or lacks most of `features`.
        """
        flows = self._parse_lines(lines)
        self._converter.emit_diagnostics()
        return flows

    def resume(self, start: bytes) -> None:
        """Parse the header again, before resuming from the middle of a log.

        Parameters
        ----------
        start : bytes
            The first bytes of the log. The rows among them are discarded.
        """
        self._parse_lines(start[: start.rfind(b"\n") + 1])
        self._converter = ChunkConverter(self._schema)
        self._converter.start_source(self._name, f"{self._name}, counting from the resume offset")

    def _parse_lines(self, lines: bytes) -> Flows | None:
        with prefix_errors(self._name):
            if self._schema.alerts:
                self._schema.alerts.add_alerts(lines)
            converted = map(
                self._converter.convert_chunk, self._parser.parse(lines) if lines else ()
            )
            parts = [flows for flows in converted if flows is not None]
        return Flows.concat(parts) if parts else None


def _group_into_chunks(parts: Iterable[Flows | None], chunk_size: int) -> Iterator[Flows]:
    """Regroup `parts` into chunks of `chunk_size` rows. A None flushes the pending rows."""
    pending: list[Flows] = []
    for flows in parts:
        is_at_part_limit = len(pending) >= _MAX_PARTS_PER_CHUNK
        if flows is None or (is_at_part_limit and len(flows)):
            if sum(map(len, pending)):
                yield Flows.concat(pending)
            pending = []
        if flows is None:
            continue
        # A full chunk is yielded only once another row arrives, so that the notes on a file's
        # trailing lines can still be attached to it.
        while (n_free_rows := chunk_size - sum(map(len, pending))) < len(flows):
            if n_free_rows:
                pending.append(flows[:n_free_rows])
                flows = replace(flows[n_free_rows:], notes={})
            yield Flows.concat(pending)
            pending = []
        pending.append(flows)
