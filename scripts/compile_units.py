"""Reads what a build folder compiles. Most targets are one unity file that includes the sources."""

import json
import re
import shlex
from pathlib import Path
from typing import NamedTuple

UNITY_FILE = re.compile(r"-unity\d+\.\w+$")
INCLUDE = re.compile(r"^#include ?<(.+)>$", re.MULTILINE)


class Unit(NamedTuple):
    """One run of the compiler. `sources` are what `file` includes, or else `file` itself."""

    file: Path
    sources: list[Path]
    command: list[str]
    output: str


def units_of(build: Path) -> list[Unit]:
    units = []
    for entry in json.loads((build / "compile_commands.json").read_text(encoding="utf-8")):
        file = Path(entry["directory"], entry["file"]).resolve()
        sources = [file]
        if UNITY_FILE.search(file.name):
            sources = [Path(name).resolve() for name in INCLUDE.findall(file.read_text("utf-8"))]
        units.append(Unit(file, sources, shlex.split(entry["command"]), entry["output"]))
    return units
