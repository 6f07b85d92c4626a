"""Groups C++ sources that can be read as one, so that their headers are parsed once."""

import re
from collections.abc import Mapping
from pathlib import Path

LARGEST = 12
UNNAMED_NAMESPACE = re.compile(r"^namespace \{$(.*?)^\}  // namespace$", re.MULTILINE | re.DOTALL)
# clang-format starts each declaration in the first column.
DECLARED = re.compile(
    r"^(?!TEST_CASE)\w(?:[^\n(={;]*?\W)??(\w+)(?: final)? ?(?:[(={;[]|: )", re.MULTILINE
)


def private_names(text: str) -> set[str]:
    """The names that a source declares for itself, and that another may therefore declare too."""
    names = {name for part in UNNAMED_NAMESPACE.findall(text) for name in DECLARED.findall(part)}
    return names | set(re.findall(r"^int (main)\(", text, re.MULTILINE))


def batches_of(names: Mapping[Path, set[str]]) -> list[list[Path]]:
    """Puts each source into the first batch that has room, and none of its names."""
    batches: list[list[Path]] = []
    for source, own in names.items():
        for batch in batches:
            if len(batch) < LARGEST and all(own.isdisjoint(names[other]) for other in batch):
                batch.append(source)
                break
        else:
            batches.append([source])
    return batches
