import numpy as np
import pytest
from PIL import Image

from sklearn_cl.datasets import Images, load_images, make_image_tasks


def write_image(path, size=(6, 4)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, (255, 0, 51)).save(path)


def test_make_image_tasks_spreads_attack_class_over_tasks():
    labels = np.arange(4000) % 5
    tasks = make_image_tasks(Images(labels[:, None], labels), attack=2, random_state=0)
    benign = []
    for task in range(4):
        (X, y, _), (X_test, y_test, _) = tasks.train(task), tasks.test(task)
        assert (np.bincount(y).tolist(), np.bincount(y_test).tolist()) == ([600, 6], [50, 50])
        assert set(X.flat) == set(X_test.flat)
        benign += set(X[y == 0].flat)
    assert sorted(benign) == [0, 1, 3, 4]
    used_indices = np.concatenate(tasks.train_rows + tasks.test_rows)
    assert len(set(used_indices)) == len(used_indices)
    with pytest.raises(ValueError, match="attack must name"):
        make_image_tasks(Images(labels[:, None], labels), attack="cat")


def test_load_images_reads_class_directories(tmp_path):
    write_image(tmp_path / "cat" / "1.png")
    write_image(tmp_path / "dog" / "1.PNG")
    (tmp_path / "dog" / "notes.txt").touch()
    X, labels, is_test, period = load_images(tmp_path)
    assert (X.shape, labels.tolist(), is_test, period) == ((2, 3, 4, 6), ["cat", "dog"], None, None)
    assert X[0, :, 0, 0] == pytest.approx([1, 0, 0.2])

    write_image(tmp_path / "dog" / "2.jpg", size=(9, 9))
    assert load_images(tmp_path, size=5).X.shape == (3, 3, 5, 5)
    with pytest.raises(ValueError, match="Pass size="):
        load_images(tmp_path)
    with pytest.raises(FileNotFoundError, match="No images"):
        load_images(tmp_path / "cat")


def test_numbered_directories_become_ordered_tasks(tmp_path):
    for part, count in {"train": 3, "test": 2}.items():
        for bucket in ("10", "2"):
            for label in ("bus", "camera"):
                for n in range(count):
                    write_image(tmp_path / part / "labeled_images" / bucket / label / f"{n}.png")
    tasks = make_image_tasks(load_images(tmp_path), attack="bus")
    assert tasks.names == ["2", "10"]
    assert sorted(tasks.train(0)[2]) == ["benign"] * 3 + ["bus"]
    assert sorted(tasks.test(0)[2]) == ["benign"] * 2 + ["bus"] * 2


def test_load_images_reads_cifar_subsets(data_dir):
    file = data_dir / "cifar10" / "cifar10_subset.npz"
    images = load_images(file)
    with np.load(file) as arrays:
        np.testing.assert_allclose(
            images.X[-1], arrays["X_test"][-1].transpose(2, 0, 1) / 255, 1e-6
        )
    tasks = make_image_tasks(images, attack="airplane", random_state=0)
    assert [np.bincount(tasks.train(task)[1]).tolist() for task in range(9)] == [[500, 5]] * 9
    assert images.is_test[np.concatenate(tasks.test_rows)].all()
    assert not images.is_test[np.concatenate(tasks.train_rows)].any()

    coarse = load_images(data_dir / "cifar100" / "cifar100_subset.npz", coarse=True)
    assert len(set(coarse.labels)) == 20
