"""Checks that a library exports what its headers declare, and no more: exports.py LIBRARY FOLDER.

It compares qualified names and counts overloads. It reads C++ only as far as our headers need.
"""

import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

NOT_CODE = re.compile(
    r"""//.*|/\*[\s\S]*?\*/|^#.*|"(?:\\.|[^"\\])*"|'\\?.'|\[\[.*?\]\]|\b(public|protected|private):""",
    re.MULTILINE,
)
# A constructor from a private class is of no use outside the library.
TAKES_IMPL = re.compile(r"^.*\(.*\bImpl\b.*\);$", re.MULTILINE)
PARENTHESES = re.compile(r"\([^()]*\)")
SCOPE = re.compile(r"(?:namespace|class|struct) (LOCKSTEP_API )?([\w:]+)( final)?( : .*)?")
FUNCTION = re.compile(r"(?P<before>[^=@]*?)(?P<name>operator ?[^@]*|~?\w+)@(?P<after>.*)")
DEFINED_HERE = re.compile(r"\b(using|template|static_assert|friend)\b")
CONSTANT = re.compile(r"\bconstexpr [^=@]* (\w+) =")
OF_A_CLASS = re.compile(r"^(vtable|typeinfo|typeinfo name) for ")


class Declarations(NamedTuple):
    """Functions without a body, classes and constants, and classes that lack a needed mark."""

    functions: Counter[str]
    others: set[str]
    unmarked: set[str]


def statements(text: str) -> Iterator[tuple[str, str]]:
    """Each run of code with the brace or semicolon that ends it. Parentheses become one @."""
    text = TAKES_IMPL.sub("", NOT_CODE.sub("", text)).replace("operator()", "operator call")
    while PARENTHESES.search(text):
        text = PARENTHESES.sub("@", text)
    for code, end in re.findall(r"([^{};]*)([{};])", text):
        yield " ".join(code.split()), end


def without_template_arguments(code: str) -> str:
    while (shorter := re.sub(r"(?<!operator)<[^<>]*>", "", code)) != code:
        code = shorter
    return code


def declarations_in(text: str) -> Declarations:
    found = Declarations(Counter(), set(), set())
    # The enclosing namespaces and classes. None stands for any other braces.
    scopes: list[re.Match[str] | None] = []
    for code, end in statements(text):
        if end == "{":
            scopes.append(SCOPE.fullmatch(code))
        named = [scope for scope in scopes if scope]
        owner = "::".join(scope[2] for scope in named)
        if end == "}":
            scopes.pop()
        elif len(named) < len(scopes):
            continue
        elif end == "{":
            found.others.add(owner)
        elif constant := CONSTANT.search(code):
            found.others.add(f"{owner}::{constant[1]}")
        elif not DEFINED_HERE.search(code):
            function = FUNCTION.fullmatch(without_template_arguments(code))
            if function and "=" not in function["after"]:
                name = function["name"].replace("operator call", "operator()")
                found.functions[f"{owner}::{name}"] += 1
        has_vtable = named and (code.startswith("virtual") or named[-1][4])
        if has_vtable and not any(scope[1] for scope in named):
            found.unmarked.add(owner)
    return found


def objections(declared: Declarations, symbols: set[str]) -> Iterator[str]:
    """`symbols` are demangled, which makes one of a constructor's variants."""
    exported: Counter[str] = Counter()
    for symbol in sorted(symbols):
        name = re.split(r"\[abi:|(?<!operator)\(", symbol)[0]
        if name in declared.functions:
            exported[name] += 1
        elif OF_A_CLASS.sub("", symbol) not in declared.others:
            yield f"{symbol} is exported, but is not public. See packaging/exports.map."
    for name in declared.functions - exported:
        yield f"{name} is declared, but not exported. Define it, and mark it LOCKSTEP_API."
    for name in exported - declared.functions:
        yield f"{name} is exported with more overloads than are declared."
    for name in sorted(declared.unmarked):
        yield f"{name} has a base or virtual functions. Mark it LOCKSTEP_API."


def main() -> int:
    library, folder = sys.argv[1:]
    headers = sorted(Path(folder).rglob("*.hpp"))
    declared = declarations_in("\n".join(path.read_text(encoding="utf-8") for path in headers))
    command = ["nm", "--dynamic", "--defined-only", "--demangle", "--format=just-symbols", library]
    symbols = set(subprocess.check_output(command, text=True).splitlines())
    found = list(objections(declared, symbols))
    print(*found, f"{declared.functions.total()} functions are declared.", sep="\n")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
