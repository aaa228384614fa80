"""The CIFAR subsets as tasks, in pixels or as the features of a frozen, pretrained ResNet-18."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import nn

from sklearn_cl.datasets import Images, TaskStream, load_images, make_image_tasks

UPSAMPLED_SIZE = 96  # pixels; images are upsampled to this size, and the network was trained on 224


@dataclass(frozen=True)
class ImageSet:
    """An image dataset. Each seed draws the attack classes, at a ratio of 1:100 by default."""

    file: str
    n_tasks: int
    n_attacks: int
    coarse: bool = False
    buffer_size: int = 500

    def load_images(self, data_directory: Path | None) -> Images:
        if data_directory is not None:
            return load_images(data_directory / self.file, coarse=self.coarse)
        rng, n_classes = np.random.default_rng(0), self.n_tasks + self.n_attacks
        labels = np.arange(40 * n_classes) % n_classes
        X = rng.random((n_classes, 3, 8, 8))[labels] + rng.random((len(labels), 3, 8, 8))
        return Images(X.astype(np.float32) / 2, labels)

    def make_tasks(self, images: Images, seed: int, attack_ratio: float = 0.01) -> TaskStream:
        rng = np.random.default_rng(seed)
        attack_classes = rng.choice(np.unique(images.labels), self.n_attacks, replace=False)
        return make_image_tasks(
            images,
            attack_classes,
            n_tasks=self.n_tasks,
            attack_ratio=attack_ratio,
            random_state=rng,
        )


class NormalizeColors(nn.Module):
    """Standardize colors in [0, 1] with the ImageNet mean and standard deviation."""

    def forward(self, X: torch.Tensor) -> torch.Tensor:
        mean, std = X.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
        return (X - mean[:, None, None]) / std[:, None, None]


def make_resnet18(n_outputs: int) -> nn.Module:
    """Return the pretrained network with a new last layer, or with none if `n_outputs` is 0."""
    import timm  # the vision extra

    resnet = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=n_outputs)
    return nn.Sequential(NormalizeColors(), resnet)


@cache
def extract_features(
    dataset: ImageSet, data_directory: Path | None, cache_directory: Path
) -> Images:
    """Return the frozen network's features of each image, cached in `cache_directory`."""
    images = dataset.load_images(data_directory)
    if data_directory is None:
        return images._replace(X=images.X.reshape(len(images.X), -1))
    cache_path = cache_directory / f"{Path(dataset.file).stem}_resnet18.npy"
    if not cache_path.exists():
        network = nn.Sequential(
            nn.Upsample(UPSAMPLED_SIZE, mode="bilinear"), make_resnet18(0)
        ).eval()
        with torch.no_grad():
            np.save(
                cache_path, torch.cat([network(X) for X in torch.from_numpy(images.X).split(32)])
            )
    return images._replace(X=np.load(cache_path))


IMAGES = {
    "cifar10": ImageSet("cifar10/cifar10_subset.npz", n_tasks=9, n_attacks=1),
    "cifar100": ImageSet("cifar100/cifar100_subset.npz", n_tasks=10, n_attacks=2, coarse=True),
}
