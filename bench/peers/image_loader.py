"""Reads a folder of images as PyTorch's ImageNet example does, and prints the rate as JSON.

There is no worker process, so all the work is on one core and no batch is copied between processes.
"""

import argparse
import itertools
import json
import time

import torch
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

BATCH_SIZE = 64
WARM_UP_STEPS = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument(
        "--bytes", action="store_true", help="skip the floats and the normalization"
    )
    options = parser.parse_args()

    torch.set_num_threads(1)
    steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
    if options.bytes:
        steps += [transforms.PILToTensor()]
    else:
        normalize = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
        steps += [transforms.ToTensor(), normalize]
    folder = datasets.ImageFolder(options.folder, transforms.Compose(steps))
    loader = DataLoader(folder, batch_size=BATCH_SIZE, shuffle=True)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    for _ in range(WARM_UP_STEPS):
        next(batches)

    examples, start = 0, time.perf_counter()
    while time.perf_counter() - start < options.seconds:
        examples += len(next(batches)[1])
    print(json.dumps({"examples_per_second": examples / (time.perf_counter() - start)}))


if __name__ == "__main__":
    main()
