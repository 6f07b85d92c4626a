"""Writes the data that bench/input/measure reads. It needs NumPy, Pillow and TensorFlow.

OUT/photos has JPEGs with the usual size of ImageNet's, 500 x 375 pixels and about 110 kB, cut from
larger photos. OUT/6000 and OUT/60000 have that many Fashion-MNIST images in three formats.
"""

import argparse
import gzip
import io
import random
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image

PHOTOS = 512
PHOTO_BYTES = 110_000
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


def encode(image: Image.Image, kind: str, **options: int) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def write(path: Path, contents: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(contents)


def write_photos(originals: list[Path], out: Path) -> None:
    chance = random.Random(0)
    noise = np.random.default_rng(0).normal(0, 4, (375, 500, 1))
    images = [Image.open(path).convert("RGB") for path in originals]
    for number in range(PHOTOS):
        image = images[number % len(images)]
        width = int(min(image.width, image.height * 4 / 3) * chance.uniform(0.6, 1))
        height = width * 3 // 4
        left, top = chance.randint(0, image.width - width), chance.randint(0, image.height - height)
        cut = image.resize((500, 375), box=(left, top, left + width, top + height), reducing_gap=1)
        # Wallpapers are smoother than snapshots, and the bytes decide the time to decode.
        grainy = Image.fromarray((np.asarray(cut) + noise).clip(0, 255).astype(np.uint8))
        files = [encode(grainy, "JPEG", quality=q, subsampling=0) for q in range(90, 100)]
        closest = min(files, key=lambda file: abs(len(file) - PHOTO_BYTES))
        write(out / str(number % len(images)) / f"{number}.jpg", closest)


def read_idx(name: str, header_bytes: int) -> np.ndarray:
    contents = gzip.decompress((FASHION_MNIST / name).read_bytes())
    return np.frombuffer(contents, np.uint8, offset=header_bytes)


def write_small(count: int, out: Path) -> None:
    images = read_idx("train-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)[:count]
    labels = read_idx("train-labels-idx1-ubyte.gz", 8)[:count].tolist()
    words = np.array([str(value) for value in range(256)], dtype=object)
    rows = [",".join(["label", *(f"pixel{i}" for i in range(28 * 28))])]
    out.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(out / "train.tfrecord")) as records:
        for number, (image, label) in enumerate(zip(images, labels, strict=True)):
            png = encode(Image.fromarray(image), "PNG")
            write(out / "folder" / str(label) / f"{number}.png", png)
            example = tf.train.Example()
            example.features.feature["image"].bytes_list.value.append(png)
            example.features.feature["label"].int64_list.value.append(label)
            records.write(example.SerializeToString())
            rows.append(",".join([str(label), *words[image.ravel()]]))
    write(out / "train.csv", "\n".join(rows).encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("originals", type=Path, nargs="+", help="photos of a megapixel or more")
    options = parser.parse_args()
    write_photos(options.originals, options.out / "photos")
    for count in (6000, 60000):
        write_small(count, options.out / str(count))


if __name__ == "__main__":
    main()
