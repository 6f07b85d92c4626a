"""Writes `embedded_file` for the library: embed_files.py OUTPUT FILE..."""

import sys
from pathlib import Path


def statement(file: Path) -> str:
    content = file.read_bytes()
    text = "".join(f"\\{byte:o}" for byte in content)
    return f'  if (name == "{file.name}") return {{"{text}", {len(content)}}};'


def main() -> None:
    output, *files = sys.argv[1:]
    lines = [
        "#include <string_view>",
        "// NOLINTBEGIN",
        "namespace lockstep::app::checks {",
        "std::string_view embedded_file(std::string_view name) {",
        *(statement(Path(file)) for file in files),
        "  return {};",
        "}",
        "}",
        "// NOLINTEND\n",
    ]
    Path(output).write_text("\n".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
