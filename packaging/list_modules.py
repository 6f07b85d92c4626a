"""Writes `built_modules` for the library: list_modules.py OUTPUT NAME=FEATURES... FILE...

Each module has a NAME, a comma-separated list of the FEATURES that it needs, and a FILE.
"""

import struct
import sys
from pathlib import Path

ID_BYTES = 20
# The header of the ELF note that --build-id=sha1 writes.
NOTE_HEADER = struct.pack("=III4s", 4, ID_BYTES, 3, b"GNU")


def build_id(file: Path) -> str:
    _, found, rest = file.read_bytes().partition(NOTE_HEADER)
    if not found:
        sys.exit(f"The linker gave {file} no build id.")
    return rest[:ID_BYTES].hex()


def statements(module: str, file: Path) -> list[str]:
    name, _, features = module.partition("=")
    return [f'modules.push_back({{"{name}", "{build_id(file)}", {{}}}});'] + [
        f'if (!__builtin_cpu_supports("{feature}")) modules.back().missing.push_back("{feature}");'
        for feature in features.split(",")
        if feature
    ]


def main() -> None:
    output, *words = sys.argv[1:]
    count = len(words) // 2
    body = ["std::vector<BuiltModule> modules;"]
    for module, file in zip(words[:count], words[count:], strict=True):
        body += statements(module, Path(file))
    lines = [
        '#include "runtime/modules.hpp"',
        "std::vector<lockstep::BuiltModule> lockstep::built_modules() {",
        *(f"  {line}" for line in [*body, "return modules;"]),
        "}\n",
    ]
    Path(output).write_text("\n".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
