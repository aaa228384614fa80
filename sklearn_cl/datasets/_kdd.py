"""Fetchers for NSL-KDD and KDDCUP'99, which download, verify and cache the files."""

import hashlib
import os
from pathlib import Path
from urllib.error import URLError
from urllib.parse import quote

from .._utils.files import is_regular_file
from ..io import Flows, read_flows

_NSL_KDD_BASE_URL = (
    "https://raw.githubusercontent.com/Jehuty4949/NSL_KDD/27bbbdf5c5cccf9970b8b6037a0f19dc09c5a0a9"
)

# URL and SHA-256 by file name. The KDDCUP'99 copies are the ones that scikit-learn downloads.
_REMOTE_FILES = {
    "KDDTrain+.txt": (
        f"{_NSL_KDD_BASE_URL}/KDDTrain%2B.txt",
        "1b86d2f957b33082081bba410fe129b475efebcc13c9014c3f447c8271aadf95",
    ),
    "KDDTest+.txt": (
        f"{_NSL_KDD_BASE_URL}/KDDTest%2B.txt",
        "fa46b0935342616aa83b7c2578db355b6a7aaabbc492248172c7a1e8b7ab8f84",
    ),
    "kddcup.data_10_percent.gz": (
        "https://ndownloader.figshare.com/files/5976042",
        "8045aca0d84e70e622d1148d7df782496f6333bf6eb979a1b0837c42a9fd9561",
    ),
    "kddcup.data.gz": (
        "https://ndownloader.figshare.com/files/5976045",
        "3b6c942aa0356c0ca35b7b595a26c89d343652c9db428893e7494f837b274292",
    ),
}
_NSL_KDD_SUBSETS = {
    "train": ["KDDTrain+.txt"],
    "test": ["KDDTest+.txt"],
    "all": ["KDDTrain+.txt", "KDDTest+.txt"],
}


def fetch_nsl_kdd(
    *,
    subset: str = "train",
    data_home: str | os.PathLike | None = None,
    download_if_missing: bool = True,
    mirror: str | None = None,
    n_retries: int = 3,
) -> Flows:
    """Load NSL-KDD, downloading it if necessary.

    Parameters
    ----------
    subset : {"train", "test", "all"}, default="train"
        KDDTrain+ (125,973 rows), KDDTest+ (22,544 rows), or their concatenation.
    data_home : path, default=None
        The cache directory. By default it is scikit-learn's: ``$SCIKIT_LEARN_DATA`` or
        ``~/scikit_learn_data``.
    download_if_missing : bool, default=True
        If False, raise an OSError rather than download.
    mirror : str, default=None
        The URL of a directory with the files under their published names, for networks that
        cannot reach the default URL. The checksums still apply.
    n_retries : int, default=3
        The number of retries after a failed connection.

    Returns
    -------
    Flows
        The rows, with 41 features.

    References
    ----------
    Tavallaee, Bagheri, Lu and Ghorbani, "A detailed analysis of the KDD CUP 99 data set", 2009.

    Examples
    --------
    >>> len(fetch_nsl_kdd(subset="test"))  # doctest: +SKIP
    22544
    """
    if subset not in _NSL_KDD_SUBSETS:
        raise ValueError(f"subset must be 'train', 'test' or 'all'; got {subset!r}.")
    return _fetch_flows(_NSL_KDD_SUBSETS[subset], data_home, download_if_missing, mirror, n_retries)


def fetch_kddcup99(
    *,
    percent10: bool = True,
    data_home: str | os.PathLike | None = None,
    download_if_missing: bool = True,
    mirror: str | None = None,
    n_retries: int = 3,
) -> Flows:
    """Load KDDCUP'99 in its original order, downloading it if necessary.

    Parameters
    ----------
    percent10 : bool, default=True
        Whether to load the published 10% subset (494,021 rows) rather than all 4,898,431 rows.
    data_home, download_if_missing, mirror, n_retries
        As for :func:`fetch_nsl_kdd`.

    Returns
    -------
    Flows
        The rows, with 41 features.

    References
    ----------
    Stolfo, Fan, Lee, Prodromidis and Chan, "KDD Cup 1999 Data", UCI KDD Archive, 1999.

    Examples
    --------
    >>> len(fetch_kddcup99())  # doctest: +SKIP
    494021
    """
    name = "kddcup.data_10_percent.gz" if percent10 else "kddcup.data.gz"
    return _fetch_flows([name], data_home, download_if_missing, mirror, n_retries)


def _fetch_flows(
    names: list[str],
    data_home: str | os.PathLike | None,
    download_if_missing: bool,
    mirror: str | None,
    n_retries: int,
) -> Flows:
    from sklearn.datasets import fetch_file, get_data_home  # reading needs no scikit-learn

    if n_retries < 0:
        raise ValueError(f"n_retries must be >= 0; got {n_retries!r}.")
    cache_directory = Path(get_data_home(data_home), "sklearn_cl")
    cache_directory.mkdir(exist_ok=True)
    for name in names:
        url, sha256 = _REMOTE_FILES[name]
        if mirror:
            url = f"{mirror.rstrip('/')}/{quote(name)}"
        if not download_if_missing and not _has_checksum(cache_directory / name, sha256):
            raise OSError(
                f"{cache_directory / name} is missing or corrupt. Set download_if_missing=True."
            )
        try:
            fetch_file(url, cache_directory, name, sha256, n_retries=n_retries)
        except URLError as error:
            raise OSError(
                f"Could not download {url} ({error.reason}). "
                f"Put a copy at {cache_directory / name}, or pass another URL as mirror=."
            ) from error
    return read_flows([cache_directory / name for name in names])


def _has_checksum(path: Path, sha256: str) -> bool:
    return is_regular_file(path) and hashlib.sha256(path.read_bytes()).hexdigest() == sha256
