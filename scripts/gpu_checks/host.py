"""What this host has: cards, libraries, and a train_app that starts on them."""

import ctypes
import os
import re
import shutil
from pathlib import Path

from .harness import Failed, Harness, Skipped
from .training import train

# Each library's function that reports its version through a pointer, after these arguments.
VERSION_CALLS: dict[str, tuple[str, list[tuple[int, ...]]]] = {
    "libcudart": ("cudaRuntimeGetVersion", [()]),
    "libcublasLt": ("cublasLtGetProperty", [(0,), (1,), (2,)]),
    "libcudnn": ("cudnnGetProperty", [(0,), (1,), (2,)]),
    "libnccl": ("ncclGetVersion", [()]),
}


def find_cards(harness: Harness) -> str:
    if not harness.on_gpu:
        raise Skipped("a rehearsal uses none")
    remedy = "Run this on a host with a GPU, or rehearse with --device cpu"
    if not shutil.which("nvidia-smi"):
        raise Failed(f"no GPU: the NVIDIA driver's nvidia-smi is not installed. {remedy}")
    query = "--query-gpu=index,name,memory.total,driver_version"
    status, output = harness.run(["nvidia-smi", query, "--format=csv,noheader"], 20)
    cards = dict(re.findall(r"^(\d+), (.*)$", output, re.MULTILINE))
    visible = os.getenv("CUDA_VISIBLE_DEVICES", ",".join(cards))
    if status != 0 or not cards or not visible:
        raise Failed(f"no GPU: nvidia-smi lists none, or CUDA_VISIBLE_DEVICES is empty. {remedy}")
    harness.gpus = visible.split(",")
    return f"{len(harness.gpus)} x {'; '.join(sorted(set(cards.values())))} (driver)"


def library_version(name: str, path: str) -> str:
    function, calls = VERSION_CALLS[name]
    try:
        library = ctypes.CDLL(path)
    except OSError as error:
        raise Failed(f"{error}: add the folder to LD_LIBRARY_PATH") from error
    numbers = []
    for arguments in calls:
        number = ctypes.c_int()
        status = library[function](*arguments, ctypes.byref(number))
        numbers.append(str(number.value) if status == 0 else "?")
    return ".".join(numbers)


def find_libraries(harness: Harness) -> str:
    build = harness.options.build
    # The CUDA module lies beside the library, which a bundle has in lib/.
    pattern = "liblockstep-*-cuda.so"
    modules = [*build.glob(pattern), *build.parent.glob(f"lib/{pattern}")] if harness.on_gpu else []
    listing = harness.run(["ldd", build / "train_app", *modules], 10).require_success()
    if missing := re.findall(r"(\S+) => not found", listing):
        raise Failed(f"{', '.join(missing)} not found: add the folder to LD_LIBRARY_PATH")
    paths = dict(re.findall(r"(\w+)\.so\S* => (.*) \(0x", listing))
    if modules:
        # Lockstep loads NCCL by name, from the folder of CUDA's runtime or the search path.
        beside = Path(paths["libcudart"]).with_name("libnccl.so.2")
        paths["libnccl"] = str(beside) if beside.exists() else beside.name
    found = [f"{n} {library_version(n, paths[n])}" for n in VERSION_CALLS if n in paths]
    mpi = harness.run(["mpirun", "--version"], 10).require_success().splitlines()[0]
    return ", ".join([*found, mpi])


def first_steps(harness: Harness) -> str:
    return train(harness, "mlp", harness.options.device).job


def check_host(harness: Harness) -> None:
    harness.check("card", find_cards)
    harness.check("libraries", find_libraries)
    if harness.gpus or not harness.on_gpu:
        harness.check("train_app starts", first_steps)
