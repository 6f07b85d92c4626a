"""Writes the files beside it with h5py and netCDF4.

FILE.safetensors has what that library reads from each array of FILE, as f32, with NaN where netCDF4
masks a value. pictures.h5 has the examples of ../fixtures/make_formats.py.
"""

import itertools
import os
from pathlib import Path
from typing import Any

import h5py
import netCDF4
import numpy as np
from safetensors.numpy import save_file

SHAPE = (5, 6, 7)
TYPES = ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8")
RANDOM = np.random.default_rng(0)


def numbers(dtype: str, shape: tuple[int, ...] = SHAPE) -> np.ndarray:
    """Few different values, so that they compress."""
    whole = RANDOM.integers(0 if "u" in dtype else -4, 5, shape)
    return (whole * (0.37 if "f" in dtype else 25)).astype(dtype)


def write_with_h5py() -> None:
    with h5py.File("h5py.h5", "w", userblock_size=512) as file:
        for (order, sign), code in itertools.product({"little": "<", "big": ">"}.items(), TYPES):
            file[f"types/{order}_{code}"] = numbers(sign + code, (2, 3))
        file["types/bool"] = numbers("i1") > 0
        file["types/long_double"] = numbers("f8", (2, 3)).astype(np.longdouble)
        file["soft"] = h5py.SoftLink("/types/little_f4")
        layouts: dict[str, dict[str, Any]] = {
            "plain": {"chunks": (2, 4, 7)},
            "whole_examples": {"chunks": (1, 6, 7), "compression": "gzip"},
            "gzip": {"chunks": (2, 4, 3), "compression": "gzip", "shuffle": True},
            "lzf": {"chunks": (3, 6, 7), "compression": "lzf", "fletcher32": True},
            "lzf_skipped": {"chunks": (5, 1, 1), "compression": "lzf"},
            "szip": {"chunks": (2, 6, 4), "compression": "szip"},
            "larger": {"chunks": (8, 8, 8), "maxshape": (None, 8, 8), "compression": "gzip"},
        }
        for name, layout in layouts.items():
            file.create_dataset(f"chunks/{name}", data=numbers("f4"), **layout)
        file.create_dataset("chunks/big", data=numbers(">f8"), chunks=(2, 6, 4), shuffle=True)
        file.create_dataset("chunks/odd", data=numbers("i1"), chunks=(3, 3, 7), fletcher32=True)
        file.create_dataset("chunks/offset", data=numbers("i4"), chunks=(2, 4, 7), scaleoffset=0)
        compact = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        compact.set_layout(h5py.h5d.COMPACT)
        file.create_dataset("compact", data=numbers("i2"), dcpl=compact)
        file.create_dataset("unwritten", SHAPE, "f4", fillvalue=1.5)
        half = file.create_dataset("half", SHAPE, "f4", chunks=(2, 6, 7), compression="lzf")
        half[:2] = numbers("f4")[:2]
    # The newest format has five kinds of index for chunks.
    with h5py.File("indexes.h5", "w", libver=("v110", "v110")) as file:
        for name, most in {"fixed": SHAPE, "one": (None, 6, 7), "two": (None, None, 7)}.items():
            file.create_dataset(
                name, data=numbers("i2"), chunks=(2, 4, 4), maxshape=most, compression="gzip"
            )
        file.create_dataset("single", data=numbers("i2"), chunks=SHAPE, compression="gzip")
        early = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        early.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        file.create_dataset("implicit", data=numbers("i2"), chunks=(2, 4, 4), dcpl=early)
    for stem in ("h5py", "indexes"):
        with h5py.File(f"{stem}.h5") as file:
            paths: list[str] = []
            file.visit_links(paths.append)
            arrays = [path for path in paths if isinstance(file[path], h5py.Dataset)]
            save_file({path: file[path][()].astype("f4") for path in arrays}, f"{stem}.safetensors")


def write_with_netcdf4() -> None:
    holes = RANDOM.random(SHAPE) < 0.2
    f4, i2 = np.float32, np.int16
    # Each has a type, a fill value and further attributes.
    variables: dict[str, tuple[str, Any, dict[str, Any]]] = {
        "default_fill": ("f4", None, {}),
        "no_fill": ("i2", False, {}),
        "fill": ("f4", 1e20, {}),
        "nan_fill": ("f8", np.nan, {}),
        "missing": ("f4", None, {"missing_value": f4(-9.99)}),
        "packed": ("i2", -32768, {"scale_factor": 0.0123, "add_offset": 273.15}),
        "packed_f32": ("i2", None, {"scale_factor": f4(0.0123), "add_offset": f4(273.15)}),
        "packed_bytes": ("u1", 255, {"scale_factor": f4(0.3), "add_offset": f4(250)}),
        "unsigned": ("i1", -1, {"_Unsigned": "true", "add_offset": 100.0}),
        "range": ("i2", None, {"valid_range": i2([265, 280])}),
        "least": ("f4", None, {"valid_min": f4(270.1)}),
    }
    stored: dict[str, tuple[int, dict[str, Any]]] = {
        "unsigned_middle": (-32767, {"_Unsigned": "true"}),
        "stored_range": (10020, {"scale_factor": 1e-4, "valid_range": [0.0, 10000.0]}),
    }
    with netCDF4.Dataset("netcdf4.nc", "w") as file:
        for axis, size in zip(("time", "y", "x"), (None, *SHAPE[1:]), strict=True):
            file.createDimension(axis, size)
        for name, (dtype, fill, attributes) in variables.items():
            variable = file.createVariable(
                name, dtype, ("time", "y", "x"), fill_value=fill, zlib=True, chunksizes=(3, 6, 7)
            )
            variable.setncatts(attributes)
            variable[:] = np.ma.masked_array(RANDOM.uniform(260, 285, SHAPE), holes)
        kinds = file.createEnumType("u1", "kinds", {"sea": 0, "land": 1, "none": 9})
        file.createVariable("kind", kinds, ("y", "x"), fill_value=9)[:3] = np.eye(3, 7, dtype="u1")
        # These are stored numbers. The first is also the default fill value of its signed type.
        for name, (number, attributes) in stored.items():
            variable = file.createVariable(name, "i2", ("y", "x"))
            variable[:] = number - np.arange(42).reshape(6, 7) * np.sign(number)
            variable.setncatts(attributes)
    with netCDF4.Dataset("netcdf4.nc") as file:
        names = [*variables, "kind", *stored]
        read = {name: file[name][:].astype("f4").filled(np.nan) for name in names}
    save_file(read, "netcdf4.safetensors")


def write_series() -> None:
    """u is 100 t + 10 y + x, v is its negative, and depth is 10 y + x."""
    t, y, x = np.meshgrid(np.arange(8), np.arange(4), np.arange(4), indexing="ij")
    u = 100 * t + 10 * y + x
    with netCDF4.Dataset("series.nc", "w") as file:
        for axis, size in {"time": 8, "y": 4, "x": 4}.items():
            file.createDimension(axis, size)
            file.createVariable(axis, "i4", axis)[:] = np.arange(size)
        for name, values in {"u": u, "v": -u}.items():
            file.createVariable(name, "f4", ("time", "y", "x"), zlib=True)[:] = values
        file.createVariable("depth", "f4", ("y", "x"))[:] = u[0]
        file.createVariable("turned", "f4", ("time", "x", "y"))[:] = u.transpose(0, 2, 1)
        file.createVariable("sea", "f4", ("time", "y", "x"))[:] = np.ma.masked_where(x == 1, u)
        file.createVariable("wet", "i1", ("y", "x"), fill_value=-1)[:] = np.ma.masked_equal(x[0], 2)
        # A group's variables have as many steps as rows.
        for name, steps in {"train": u[:4], "val": u[4:]}.items():
            group = file.createGroup(name)
            group.createDimension("time", 4)
            group.createVariable("w", "f4", ("time", "y", "x"))[:] = steps
    with netCDF4.Dataset("classic.nc", "w", format="NETCDF3_CLASSIC") as file:
        file.createDimension("time", 1)


def write_pictures() -> None:
    planes = ((37 * np.arange(12)[:, None] + 11 * np.arange(90)) % 256).reshape(12, 3, 5, 6)
    pixels = planes.astype("u1").transpose(0, 2, 3, 1)
    with h5py.File("pictures.h5", "w") as file:
        file.create_dataset("train/images", data=pixels, chunks=(5, 3, 6, 3), compression="gzip")
        file["train/labels"] = np.arange(12) // 4
        file["test/images"] = 255 - pixels[::4]
        file["test/labels"] = np.arange(3)


def write_oddities() -> None:
    with h5py.File("oddities.h5", "w") as file:
        file["external"] = h5py.ExternalLink("other.h5", "/train/images")
        file["folder"] = h5py.ExternalLink("other.h5", "/train")
        file["indirect"] = h5py.SoftLink("/external")
        file["loop"] = h5py.SoftLink("/loop")
        file.create_dataset("stored_outside", (2, 3), "u1", external=[("other.h5", 0, 6)])
        layout = h5py.VirtualLayout((12, 5, 6, 3), "u1")
        layout[:] = h5py.VirtualSource("other.h5", "train/images", (12, 5, 6, 3))
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("plugin", (2, 3), "u1", compression=305, allow_unknown_filter=True)
        file["text"] = [["a"], ["b"]]
        file["complex"] = np.ones((2, 3), "c8")
        file["volumes"] = numbers("f4", (2, 4, 4, 4, 2))
        file.create_dataset("marked", (2, 3), "f4", fillvalue=-9999)[0] = 1
        file["worded"] = np.ones((2, 3), "i2")
        file["worded"].attrs["scale_factor"] = "0.5"
        file["bounded"] = np.array([[-30, 0, 30]], "i2")
        file["bounded"].attrs.update(scale_factor=0.5, add_offset=200, valid_range=[190.0, 250.0])
        file["rounded"] = np.array([[-21, -20, 20, 21]], "i2")
        file["rounded"].attrs.update(scale_factor=0.5, valid_range=[-9.9, 9.9])
        file.create_dataset("columns", (999, 300, 300), "f4", chunks=(999, 9, 9), compression="lzf")
        file.create_dataset(
            "checked", data=np.full((3, 8), 0x5A, "u1"), chunks=(1, 8), fletcher32=True
        )


if __name__ == "__main__":
    os.chdir(Path(__file__).parent)
    write_with_h5py()
    write_with_netcdf4()
    write_series()
    write_pictures()
    write_oddities()
