"""Runs clang-tidy on all cores: tidy.py BUILD_FOLDER [SOURCE...].

It reads the units that the build compiles, so a source is checked with the rest of its target, and
a header with the sources that include it.
"""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from compile_units import units_of

ROOT = Path(__file__).resolve().parents[2]


def tidy_command(build: Path) -> list[str]:
    gcc_headers = subprocess.check_output(["g++", "-print-file-name=include"], text=True).strip()
    flags = [
        "-w",  # The build reports the compiler's warnings.
        f"-idirafter{gcc_headers}",  # For omp.h,
        "-D__malloc__(deallocator)=__malloc__",  # which uses this attribute in a form Clang lacks.
    ]
    # From version 22 on, the checks skip system headers, which took two thirds of their time.
    program = ["clang-tidy-22", "--quiet", f"--config-file={ROOT / '.clang-tidy'}", f"-p={build}"]
    return [*program, *(f"--extra-arg={flag}" for flag in flags)]


def sources_by_file(build: Path) -> dict[Path, list[Path]]:
    """Each file that clang-tidy reads, with the project's sources that this covers."""
    units = units_of(build)
    compiled = {source for unit in units for source in unit.sources}
    # Clang cannot parse CUDA 13's device headers, so it reads the emulator's copy of each .cu file.
    cuda = {source.stem: source for source in compiled if source.suffix == ".cu"}
    originals = {path: cuda.get(path.stem) for path in compiled if build in path.parents}
    for source in sorted(set(cuda.values()) - set(originals.values())):
        print(f"Skipped, since the emulator does not compile it: {os.path.relpath(source)}")

    files = {}
    for unit in units:
        sources = [own for source in unit.sources if (own := originals.get(source, source))]
        if unit.file.suffix == ".cpp" and sources:
            files[unit.file] = sources
    # Other configurations compile these stubs. clang-tidy gives them the flags of a similar file.
    for folder in ("src", "collectives"):
        files |= {stub: [stub] for stub in set((ROOT / folder).rglob("*absent.cpp")) - compiled}
    return files


def is_clean(command: list[str], file: Path) -> bool:
    start = time.monotonic()
    result = subprocess.run([*command, file], capture_output=True, text=True, check=False)
    findings = result.stdout + result.stderr if result.returncode != 0 else ""
    seconds = time.monotonic() - start
    print(f"{seconds:5.1f} s  {os.path.relpath(file)}\n{findings}", end="", flush=True)
    return result.returncode == 0


def main() -> int:
    build, *chosen = (Path(word).resolve() for word in sys.argv[1:])
    sources = sources_by_file(build)
    if unknown := set(chosen).difference(*sources.values()):
        sys.exit(f"The build does not compile {min(unknown)}. Name a source file that it does.")
    files = [file for file in sources if not chosen or set(chosen) & set(sources[file])]
    files.sort(key=lambda file: -sum(source.stat().st_size for source in sources[file]))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(partial(is_clean, tidy_command(build)), files))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
