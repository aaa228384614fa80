"""Fine-tune a pretrained ResNet-18 with ECBRS, MIR and PAPA on a subset of CIFAR-10.

One class is the attack, at 1:100, in nine tasks that each add another class. This needs the
vision extra, and downloads the weights. --quick trains a small net on generated images instead.
"""

import argparse
import os
from pathlib import Path
from time import process_time

import pandas as pd
import torch
from _images import IMAGES, make_resnet18
from skorch import NeuralNetClassifier
from torch import nn

from sklearn_cl import ECBRSClassifier, MIRClassifier, PAPAClassifier
from sklearn_cl.evaluation import evaluate_tasks

METHODS = {"ECBRS": ECBRSClassifier, "MIR": MIRClassifier, "PAPA": PAPAClassifier}


def make_small_network():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 6 * 6, 2)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, default=os.environ.get("SKLEARN_CL_DATA"))
    parser.add_argument("--out", type=Path, default=Path("results"))
    parser.add_argument("--quick", action="store_true", help="a few seconds on synthetic data")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.data is None and not args.quick:
        parser.error("pass --data, the directory that contains cifar10/, or --quick")

    cifar = IMAGES["cifar10"]
    tasks = cifar.make_tasks(cifar.load_images(None if args.quick else args.data), args.seed)
    torch.manual_seed(args.seed)  # for the new last layer
    backbone = NeuralNetClassifier(
        make_small_network() if args.quick else make_resnet18(n_outputs=2),
        optimizer=torch.optim.SGD,
        optimizer__momentum=0.9,
        optimizer__nesterov=True,
        optimizer__weight_decay=1e-4,
        lr=0.01,
        device=args.device,
    )
    records = {}
    for name, method in METHODS.items():
        model = method(
            backbone=backbone,
            buffer_size=cifar.buffer_size,
            batch_size=64,
            replay_size=64,
            first_passes=1,
            averaging=0.0,
            scaling=None,
            random_state=args.seed,
        )
        start = process_time()
        result = evaluate_tasks(model, tasks)
        records[name] = result.metrics | {
            "n_steps": result.estimator.n_steps_,
            "n_virtual_steps": getattr(result.estimator, "n_virtual_steps_", 0),
            "cpu_seconds": process_time() - start,
        }
        print(f"{name}: {result}", flush=True)
    table = pd.DataFrame.from_dict(records, orient="index")
    args.out.mkdir(parents=True, exist_ok=True)
    table.to_csv(args.out / "resnet.csv")
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
