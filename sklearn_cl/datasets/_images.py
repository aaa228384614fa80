"""Image benchmarks, in which some classes are treated as attacks."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._utils.files import list_directory, walk_directory
from ._tasks import (
    TaskStream,
    build_task_stream,
    check_task_inputs,
    make_period_tasks,
    mask_last_quarter,
)

_IMAGE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png", ".webp"}


class Images(NamedTuple):
    """Labelled images.

    Parameters
    ----------
    X : ndarray of shape (n_images, ...)
        The images. :func:`load_images` gives float32 in [0, 1], channels first.
    labels : ndarray of shape (n_images,)
        The class of each image.
    is_test : ndarray of bool of shape (n_images,), default=None
        The test images, if the source defines a test split.
    period : ndarray of shape (n_images,), default=None
        The period of each image, if the source has periods.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> digits = load_digits()
    >>> Images(digits.images[:, None] / 16, digits.target).X.shape
    (1797, 1, 8, 8)
    """

    X: np.ndarray
    labels: np.ndarray
    is_test: np.ndarray | None = None
    period: np.ndarray | None = None


def load_images(path: str | PathLike, *, size: int | None = None, coarse: bool = False) -> Images:
    """Load images from a ``.npz`` file or from directories named after their classes.

    Parameters
    ----------
    path : path
        A ``.npz`` file with ``X_train``, ``y_train``, ``X_test`` and ``y_test`` (8-bit, channels
        last) and, optionally, ``class_names``. Or a directory of ``<class>/<image>``,
        optionally nested in numbered period directories, as in CLEAR, and those in ``train`` and
        ``test``.
    size : int, default=None
        Crops and scales every image to a square of this side. Images of mixed sizes need it.
    coarse : bool, default=False
        Whether to read CIFAR-100's superclasses from the file: ``y_train_coarse``,
        ``y_test_coarse`` and ``coarse_names``.

    Returns
    -------
    Images
        The images, with their class names as labels.

    Examples
    --------
    >>> import tempfile
    >>> from pathlib import Path
    >>> pixels = np.zeros((4, 8, 8, 3), dtype=np.uint8)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     file = Path(directory, "tiny.npz")
    ...     np.savez(file, X_train=pixels, y_train=[0, 0, 1, 1], X_test=pixels[:1], y_test=[1])
    ...     load_images(file).X.shape
    (5, 3, 8, 8)
    """
    from PIL import Image, ImageOps

    path = Path(path)
    if coarse and path.is_dir():
        raise ValueError("coarse=True needs a .npz file: a directory has no superclasses.")
    sources, *annotations = (
        _list_image_directory(path) if path.is_dir() else _read_npz(path, coarse)
    )
    pixel_arrays = []
    for source in sources:
        with Image.open(source) if path.is_dir() else Image.fromarray(source) as image:
            rgb_image = image.convert("RGB")
        pixel_arrays.append(
            np.asarray(ImageOps.fit(rgb_image, (size, size)) if size else rgb_image)
        )
        if pixel_arrays[-1].shape != pixel_arrays[0].shape:
            raise ValueError(f"The images in {path} differ in size. Pass size=, such as 224.")
    X = np.stack(pixel_arrays).transpose(0, 3, 1, 2).astype(np.float32, order="C")
    return Images(np.divide(X, 255, out=X), *annotations)


def make_image_tasks(
    images: Images,
    attack: Any | Sequence,
    *,
    n_tasks: int | None = None,
    attack_ratio: float | None = 0.01,
    random_state: int | np.random.Generator | None = None,
) -> TaskStream:
    """Split images into tasks, with some classes as rare attacks and the others as benign.

    The benign classes are shuffled and assigned to the tasks round-robin, and the attack images
    are spread evenly over all tasks. Each task is tested on as many benign images as attacks.
    Images that have periods get one task per period instead, as in :func:`make_period_tasks`.

    Parameters
    ----------
    images : Images
        The images. If none is marked as a test image, the last quarter of each class is.
    attack : label or list of labels
        The classes to treat as attacks. Each is a family.
    n_tasks : int, default=None
        The number of tasks. By default, one for each benign class.
    attack_ratio : float or None, default=0.01
        Training attacks per benign image, with at least one per task. None keeps them all.
    random_state : int or Generator, default=None
        Seeds the assignment to tasks and the shuffles.

    Returns
    -------
    TaskStream
        The tasks.

    References
    ----------
    Amalapuram, Channappayya and Tamma, "Augmented memory replay-based continual learning
    approaches for network intrusion detection", NeurIPS 2023.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> tasks = make_image_tasks(Images(*load_digits(return_X_y=True)), attack=3, random_state=0)
    >>> len(tasks), int(tasks.train(0)[1].sum())
    (9, 1)
    """
    labels, attacks = np.asarray(images.labels), np.atleast_1d(attack).tolist()
    classes = np.unique(labels).tolist()
    if not attacks or not set(attacks) < set(classes):
        raise ValueError(f"attack must name some, but not all, of {classes}. Got {attack!r}.")
    X, y, family = check_task_inputs(
        images.X, np.isin(labels, attacks), labels, is_test=images.is_test
    )
    rng = np.random.default_rng(random_state)
    is_test = None if images.is_test is None else np.array(images.is_test, dtype=bool)
    if images.period is not None:
        if n_tasks is not None:
            raise ValueError("n_tasks must be None for images with periods: each period is a task.")
        is_test = mask_last_quarter(images.period, labels) if is_test is None else is_test
        options: dict[str, Any] = {"attack_ratio": attack_ratio, "random_state": rng}
        return make_period_tasks(X, y, family, period=images.period, is_test=is_test, **options)

    codes, benign_classes = pd.factorize(labels[y == 0], sort=True)
    n_tasks = len(benign_classes) if n_tasks is None else n_tasks
    if not 1 <= n_tasks <= len(benign_classes):
        raise ValueError(f"n_tasks must be between 1 and {len(benign_classes)}; got {n_tasks}.")
    is_test = mask_last_quarter(labels) if is_test is None else is_test
    task = np.empty(len(y), dtype=int)
    task[y == 0] = rng.permutation(len(benign_classes))[codes] % n_tasks
    for split_mask in (is_test, ~is_test):
        rows = rng.permutation(np.flatnonzero(split_mask & (y == 1)))
        task[rows] = np.arange(len(rows)) % n_tasks
    for task_index in range(n_tasks):
        is_task_test = is_test & (task == task_index)
        benign_test_rows = rng.permutation(np.flatnonzero(is_task_test & (y == 0)))
        n_attacks = max(1, y[is_task_test].sum())
        task[benign_test_rows[n_attacks:]] = -1
    return build_task_stream(X, y, family, task, is_test, range(1, n_tasks + 1), rng, attack_ratio)


def _read_npz(path: Path, coarse: bool) -> tuple:
    suffix, names_key = ("_coarse", "coarse_names") if coarse else ("", "class_names")
    keys = ["X_train", "X_test", f"y_train{suffix}", f"y_test{suffix}"]
    with np.load(path) as arrays:
        if not set(keys) <= set(arrays):
            raise ValueError(f"{path} must contain the arrays {keys}, but has {list(arrays)}.")
        train, test, y_train, y_test = (arrays[key] for key in keys)
        labels = np.concatenate([y_train, y_test]).ravel()
        labels = arrays[names_key][labels] if names_key in arrays else labels
    if train.dtype != np.uint8 or train.shape[3:] not in [(), (3,)]:
        raise ValueError(f"{path} must contain uint8 images, grayscale or with 3 channels last.")
    return [*train, *test], labels, np.arange(len(labels)) >= len(train), None


def _list_image_directory(path: Path) -> tuple:
    files = sorted(
        file
        for parent, directories, _ in walk_directory(path, follow_symlinks=False)
        for name in directories
        for file in list_directory(Path(parent, name))
        if file.suffix.lower() in _IMAGE_SUFFIXES and not file.name.startswith(".")
    )
    if not files:
        raise FileNotFoundError(f"No images in {path}. Expected <class>/<image>.png.")
    parent_parts = [file.relative_to(path).parts[:-2] for file in files]
    is_test = np.array(["test" in parts for parts in parent_parts])
    has_periods = all(parts and parts[-1].isdecimal() for parts in parent_parts)
    period = np.array([int(parts[-1]) for parts in parent_parts]) if has_periods else None
    labels = np.array([file.parent.name for file in files])
    return files, labels, is_test if is_test.any() else None, period
