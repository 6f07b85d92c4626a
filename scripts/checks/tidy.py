"""Runs clang-tidy on all cores: tidy.py BUILD_FOLDER [SOURCE...]. Headers go with their users."""

import json
import os
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from batches import batches_of, private_names

ROOT = Path(__file__).resolve().parents[2]


def tidy_command(build: Path) -> list[str]:
    gcc_headers = subprocess.check_output(["g++", "-print-file-name=include"], text=True).strip()
    flags = [
        "-w",  # Warnings are the build's business.
        f"-idirafter{gcc_headers}",  # For omp.h,
        "-D__malloc__(deallocator)=__malloc__",  # which uses this attribute in a form Clang lacks.
    ]
    return ["clang-tidy-16", "--quiet", f"-p={build}", *(f"--extra-arg={flag}" for flag in flags)]


def sources_of(build: Path) -> dict[Path, Path]:
    """Each of the project's sources, with the file that clang-tidy reads for it."""
    entries = json.loads((build / "compile_commands.json").read_text(encoding="utf-8"))
    paths = {Path(entry["directory"], entry["file"]).resolve() for entry in entries}
    generated = {path.name: path for path in paths if build in path.parents}
    # Only a build without CUDA compiles these, so clang-tidy may borrow a neighbour's flags.
    for folder in ("src", "collectives"):
        paths.update((ROOT / folder).rglob("*absent.cpp"))

    sources = {}
    for path in paths - set(generated.values()):
        if path.suffix == ".cpp":
            sources[path] = path
        elif copy := generated.get(f"{path.stem}.cpp"):
            # Clang 16 cannot parse CUDA 13's device headers, but can the emulator's copy of a .cu.
            sources[path] = copy
        else:
            print(f"Skipped, since the emulator does not compile it: {os.path.relpath(path)}")
    return sources


def batches(build: Path, files: list[Path]) -> list[list[Path]]:
    """Only the sources of one target share a batch, and so its flags. The longest come first."""
    entries = json.loads((build / "compile_commands.json").read_text(encoding="utf-8"))
    outputs: dict[Path, set[Path]] = defaultdict(set)
    for entry in entries:
        outputs[Path(entry["directory"], entry["file"]).resolve()].add(Path(entry["output"]).parent)
    targets: dict[frozenset[Path], dict[Path, set[str]]] = defaultdict(dict)
    for file in files:
        names = private_names(file.read_text(encoding="utf-8"))
        targets[frozenset(outputs[file] or {file})][file] = names
    found = [batch for names in targets.values() for batch in batches_of(names)]
    return sorted(found, key=len, reverse=True)


def is_clean(command: list[str], batch: list[Path]) -> bool:
    """Reads the batch as one file. If that fails, perhaps over a clash of names, its halves."""
    start = time.monotonic()
    *others, last = batch
    included = [f"--extra-arg={word}" for other in others for word in ("-include", other)]
    result = subprocess.run(
        [*command, *included, last], capture_output=True, text=True, check=False
    )
    failed = result.returncode != 0
    seconds = time.monotonic() - start
    names = " ".join(os.path.relpath(source) for source in batch)
    if failed and others:
        print(f"{seconds:5.1f} s  again in halves: {names}\n", end="", flush=True)
        middle = len(batch) // 2
        results = [is_clean(command, half) for half in (batch[:middle], batch[middle:])]
        return all(results)
    findings = result.stdout + result.stderr if failed else ""
    print(f"{seconds:5.1f} s  {names}\n{findings}", end="", flush=True)
    return not failed


def main() -> int:
    build, *chosen = (Path(word).resolve() for word in sys.argv[1:])
    sources = sources_of(build)
    if unknown := set(chosen) - set(sources):
        sys.exit(f"The build does not compile {min(unknown)}. Name a source file that it does.")
    files = [sources[path] for path in chosen or sorted(sources)]
    if copies := [file.relative_to(build) for file in files if build in file.parents]:
        subprocess.run(["ninja", "-C", build, *copies], check=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(partial(is_clean, tidy_command(build)), batches(build, files)))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
