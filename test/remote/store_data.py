"""Writes small data sets of each format, in any number of files, with nothing but Python itself."""

import io
import random
import struct
import tarfile
from collections.abc import Callable, Iterable
from pathlib import Path

CLASSES = 4
# A label, and the grey pixels of a square.
Example = tuple[int, bytes]


def examples(count: int, side: int, seed: int = 0) -> list[Example]:
    noise = random.Random(seed)
    return [(noise.randrange(CLASSES), noise.randbytes(side * side)) for _ in range(count)]


def pgm(pixels: bytes) -> bytes:
    side = round(len(pixels) ** 0.5)
    return f"P5 {side} {side} 255\n".encode() + pixels


def npy(dtype: str, shape: tuple[int, ...], values: bytes) -> bytes:
    header = f"{{'descr': '{dtype}', 'fortran_order': False, 'shape': {shape}}}".ljust(117) + "\n"
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header.encode() + values


def crc_of_byte(value: int) -> int:
    for _ in range(8):
        value = value >> 1 ^ (0x82F63B78 if value & 1 else 0)
    return value


CRC_TABLE = [crc_of_byte(value) for value in range(256)]


def masked_crc(data: bytes) -> bytes:
    crc = 0xFFFFFFFF
    for byte in data:
        crc = CRC_TABLE[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def proto_field(number: int, contents: bytes) -> bytes:
    head, size = [number << 3 | 2], len(contents)
    while size >= 0x80:
        head.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*head, size]) + contents


def tfrecord(shard: Iterable[Example]) -> bytes:
    def feature(name: bytes, kind: int, value: bytes) -> bytes:
        values = proto_field(kind, proto_field(1, value))
        return proto_field(1, proto_field(1, name) + proto_field(2, values))

    parts = []
    for label, pixels in shard:
        features = feature(b"image", 1, pgm(pixels)) + feature(b"label", 3, bytes([label]))
        record = proto_field(1, features)
        length = struct.pack("<Q", len(record))
        parts += [length, masked_crc(length), record, masked_crc(record)]
    return b"".join(parts)


def webdataset(shard: Iterable[Example]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for index, (label, pixels) in enumerate(shard):
            for extension, contents in (("cls", str(label).encode()), ("pgm", pgm(pixels))):
                member = tarfile.TarInfo(f"{index}.{extension}")
                member.size = len(contents)
                archive.addfile(member, io.BytesIO(contents))
    return buffer.getvalue()


def csv(shard: Iterable[Example]) -> bytes:
    rows = [f"{p[0] / 7},{p[1] / 3},{'abc'[p[2] % 3] * 3},{label}\n" for label, p in shard]
    return "".join(["x,y,kind,label\n", *rows]).encode()


def npy_inputs(shard: list[Example]) -> bytes:
    side = round(len(shard[0][1]) ** 0.5)
    return npy("|u1", (len(shard), side, side), b"".join(pixels for _, pixels in shard))


def npy_labels(shard: list[Example]) -> bytes:
    return npy("|u1", (len(shard),), bytes(label for label, _ in shard))


def write_shards(
    folder: Path, name: str, encode: Callable[[list[Example]], bytes], data: list[Example], n: int
) -> None:
    """`name` has a place for the shard's number, as in part-{:04}.tar."""
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(n):
        (folder / name.format(index)).write_bytes(encode(data[index::n]))


def write_images(folder: Path, data: list[Example]) -> None:
    """The names have what a URL, a signature and XML must each escape."""
    for index, (label, pixels) in enumerate(data):
        file = folder / f"class={label} é&<+%41>" / f"{index} [a]?#.pgm"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(pgm(pixels))


def bytes_in(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
