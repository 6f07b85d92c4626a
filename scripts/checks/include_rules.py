"""Checks who includes whom: include_rules.py FILE..., run from the root of the repository."""

import posixpath
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class Module(NamedTuple):
    """A folder, with its public headers in include/lockstep/NAME, and what else it may include."""

    folder: str
    may_include: str = ""
    # Of these modules, it may include only the public headers.
    public_only: str = ""


INTERFACES = "core io device graph nn optim collectives data"
MODULES = {
    "core": Module("src/core"),
    "io": Module("src/io", "core"),
    "device": Module("src/device", "core"),
    "cpu": Module("src/cpu", "core device"),
    "cuda": Module("src/cuda", "core device"),
    "graph": Module("src/graph", "core device"),
    "nn": Module("src/nn", "core device graph"),
    "optim": Module("src/optim", "core device graph nn"),
    "collectives": Module("collectives", "core device"),
    "data": Module("data", "core io"),
    "models": Module("models", "core io graph nn", public_only="graph nn"),
    # These five share the public headers of train, which declare their options and results.
    "runtime": Module("src/runtime", f"{INTERFACES} train", public_only="train"),
    "step": Module("src/step", f"{INTERFACES} train runtime", public_only="train"),
    "checkpoint": Module("src/checkpoint", f"{INTERFACES} train runtime step", public_only="train"),
    "profile": Module("src/profile", f"{INTERFACES} train runtime", public_only="train"),
    "infer": Module("src/infer", f"{INTERFACES} train runtime step", public_only="train"),
    "train": Module("src/train", f"{INTERFACES} runtime step checkpoint profile"),
    # It shares the library's parsers and reads runs' folders, but trains as any program would.
    "app": Module(
        "src/app",
        f"{INTERFACES} models checkpoint train lockstep",
        public_only="device graph nn optim collectives models train",
    ),
    "python": Module(
        "src/python",
        "core collectives data models train app",
        public_only="core collectives data models train app",
    ),
    # The headers right in include/lockstep gather those of the modules.
    "lockstep": Module("include/lockstep", f"{INTERFACES} models train"),
}
UNRESTRICTED = ("bench/", "test/", "docs/")
EXCEPTIONS = {
    # The update kernels take the optimizers' plain settings, to save a second copy of the structs.
    ("device", "include/lockstep/optim/built_in.hpp"),
    # The doctor's report names the build, and the device's memory and libraries.
    ("app", "src/runtime/build_id.hpp"),
    ("app", "src/runtime/context.hpp"),
}

BACK_ENDS = ("cpu", "cuda")
# The folders that may include the toolkit's headers. A build without CUDA compiles all the others.
TOOLKIT = {
    re.compile(r"nccl\.h"): ("collectives/nccl/",),
    re.compile(r"(cublas|cudnn)\w*\.h"): ("src/cuda/",),
    re.compile(r"cuda\w*\.h|(cub|cuda|thrust)/.*"): ("src/cuda/", "collectives/nccl/"),
}

PUBLIC = "include/lockstep/"
# Public headers that bring in a vendor's, for users who ask for them by name.
ADAPTERS = re.compile(r".*_adapter\.hpp")
STANDARD_HEADER = re.compile(r"[a-z_]+")
INCLUDE = re.compile(r'\s*#\s*include\s*[<"]([^>"]+)[>"]')


def module_of(path: str) -> str | None:
    if path.startswith(PUBLIC):
        folder, slash, _ = path.removeprefix(PUBLIC).partition("/")
        name = folder if slash else "lockstep"
        return name if name in MODULES else None
    return next((name for name, m in MODULES.items() if path.startswith(f"{m.folder}/")), None)


def resolve(root: Path, source: str, header: str) -> str | None:
    """The project's file that `header` names, on the build's search path."""
    folders = (posixpath.dirname(source), "include", "src", ".")
    paths = (posixpath.normpath(posixpath.join(folder, header)) for folder in folders)
    return next((path for path in paths if (root / path).is_file()), None)


def objection(source: str, module: str, header: str, target: str | None) -> str | None:
    """Why `source` may not include `header`. `target` is its file, if it is one of ours."""
    is_public = source.startswith(PUBLIC)
    if target is None:
        if is_public and not STANDARD_HEADER.fullmatch(header) and not ADAPTERS.fullmatch(source):
            return "a public header includes only the standard library's and Lockstep's"
        for pattern, folders in TOOLKIT.items():
            if pattern.fullmatch(header) and not is_public and not source.startswith(folders):
                return f"the CUDA toolkit's header belongs in {' or '.join(folders)}"
        return None
    if is_public and not target.startswith(PUBLIC):
        return "a public header cannot include an internal one"
    owner, rules = module_of(target), MODULES[module]
    if owner == module or (module, target) in EXCEPTIONS:
        return None
    if owner in BACK_ENDS:
        return "a back end is a module, which is reached through device/module.hpp"
    if owner not in rules.may_include.split():
        return f"{module} may include only: {rules.may_include or 'itself'}"
    if owner in rules.public_only.split() and not target.startswith(PUBLIC):
        return f"{module} uses only public headers of {owner}"
    return None


def violations(root: Path, source: str) -> Iterator[str]:
    if source.startswith(UNRESTRICTED):
        return
    module = module_of(source)
    if module is None:
        yield f"{source}: belongs to no module; add its folder to MODULES in include_rules.py"
        return
    for number, line in enumerate((root / source).read_text(encoding="utf-8").split("\n"), 1):
        if match := INCLUDE.match(line):
            header = match[1]
            if reason := objection(source, module, header, resolve(root, source, header)):
                yield f"{source}:{number}: {header}: {reason}"


def main() -> int:
    found = [line for source in sys.argv[1:] for line in violations(Path(), source)]
    for line in found:
        print(line)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
