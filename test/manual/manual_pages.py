"""The manual agrees with itself, with the examples, with --help and with the source."""

import re
import unittest
from functools import cache

from manual import BUILD, ROOT, Page, main, shell

PAGES = [Page(path) for path in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))]
EXAMPLES = ROOT / "docs/examples"
OPTION = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*")
SOURCES = ("collectives", "data", "include", "models", "scripts", "src")


def prose(name: str) -> str:
    return Page(ROOT / f"docs/{name}.md").prose()


def links(markdown: str) -> list[str]:
    """The targets within the repository."""
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", markdown))
    return [target for target in targets if "://" not in target]


def anchors(page: Page) -> set[str]:
    """As GitHub makes them of the headings."""
    headings = re.findall(r"^#+ (.*)$", page.prose(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def rows(markdown: str) -> list[list[str]]:
    """The cells of the tables' rows that begin with code."""
    lines = (line for line in markdown.splitlines() if line.startswith("| `"))
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines]


def is_excerpt(code: str, source: str) -> bool:
    """Whether these are lines of the source, indentation aside. `// ...` stands for any lines."""
    rest = "\n" + "".join(line.strip() + "\n" for line in source.splitlines())
    for part in "".join(line.strip() + "\n" for line in code.splitlines()).split("// ...\n"):
        _, found, after = rest.partition("\n" + part)
        if not found:
            return False
        rest = "\n" + after
    return True


@cache
def help_of(command: str) -> str:
    result = shell(f"./train_app {command} --help", BUILD)
    assert result.returncode == 0, result.stderr
    return result.stdout


def commands() -> list[str]:
    listed = help_of("train").partition("Commands:\n")[2].partition("\n\n")[0]
    return re.findall(r"^  ([a-z]+) ", listed, re.MULTILINE)


def options_of(command: str) -> set[str]:
    text = help_of(command).partition("\nRecipes")[0]
    terms = re.findall(r"^  ((?:-h, )?--\S+(?: --\S+)?)", text, re.MULTILINE)
    return set(OPTION.findall(" ".join(terms)))


def fixed_parts(message: str) -> list[str]:
    """The parts of a quoted message that the source has word for word.

    An ellipsis stands for text that varies. A flag is left out too, with the next word, which may
    be its value: the library names the C++ option there, and train_app prints it as the flag.
    """
    return [part.strip() for part in re.split(rf"…|{OPTION.pattern}(?: [^\s…]+)?", message)]


def reference() -> list[list[str]]:
    return rows(prose("train_app").partition("\n## Options\n")[2].partition("\n## ")[0])


class Pages(unittest.TestCase):
    def test_links_lead_to_files_and_headings(self) -> None:
        for page in PAGES:
            for link in links(page.prose()):
                with self.subTest(page=str(page), link=link):
                    name, _, anchor = link.partition("#")
                    target = page.path.parent / name if name else page.path
                    self.assertTrue(target.exists())
                    if anchor:
                        self.assertIn(anchor, anchors(Page(target)))

    def test_the_readme_leads_to_every_page(self) -> None:
        linked = {ROOT / link.partition("#")[0] for link in links(PAGES[0].prose())}
        self.assertEqual([str(page) for page in PAGES[1:] if page.path not in linked], [])

    def test_every_example_is_listed(self) -> None:
        listed = links(Page(EXAMPLES / "README.md").prose())
        self.assertEqual([p.name for p in EXAMPLES.glob("*.cpp") if p.name not in listed], [])

    def test_the_map_of_the_api_has_every_header(self) -> None:
        listed = set(re.findall(r"`([\w/]+\.hpp)`", prose("api")))
        public = ROOT / "include/lockstep"
        self.assertEqual(listed, {str(path.relative_to(public)) for path in public.rglob("*.hpp")})

    def test_quoted_code_is_that_of_the_example(self) -> None:
        """C++ is a quotation if the paragraph before it links to an example."""
        quoting = set()
        for page in PAGES:
            for block in page.blocks():
                files = [page.path.parent / to for to in links(block.lead) if to.endswith(".cpp")]
                if block.language != "cpp" or not files:
                    continue
                quoting.add(str(page))
                with self.subTest(page=str(page), example=files[-1].name):
                    source = files[-1].read_text(encoding="utf-8")
                    self.assertTrue(is_excerpt(block.code, source), block.code)
        self.assertLessEqual({"README.md", "docs/api.md"}, quoting)

    def test_a_changed_quotation_is_noticed(self) -> None:
        source = "void f() {\n  a();\n  b();\n  c();\n}\n"
        self.assertTrue(is_excerpt("a();\n// ...\nc();\n", source))
        for wrong in ("a();\nc();\n", "c();\n// ...\na();\n", "();\n", "a(1);\n"):
            self.assertFalse(is_excerpt(wrong, source), wrong)


class Options(unittest.TestCase):
    def test_the_reference_and_help_name_the_same_options(self) -> None:
        documented = [name for row in reference() for name in OPTION.findall(row[0])]
        self.assertCountEqual(documented, set().union(*map(options_of, commands())))

    def test_the_reference_has_the_defaults_of_help(self) -> None:
        """Those that are one word, as it would be typed."""
        defaults = {name: row[1] for row in reference() for name in OPTION.findall(row[0])}
        entry = re.compile(r"^  (--[a-z0-9-]+)(?:.|\n {4})* \[([\w.-]+)\]$", re.MULTILINE)
        stated = dict(entry.findall(help_of("generate")) + entry.findall(help_of("train")))
        self.assertIn("--batch-size", stated)
        for name, value in stated.items():
            with self.subTest(option=name):
                shown = {"true": "on", "false": "off"}.get(value, value)
                self.assertIn(shown, re.findall(r"[\w.-]+", defaults[name].lower()))

    def test_every_command_is_described(self) -> None:
        described = {row[0].strip("`").split()[0] for row in rows(prose("train_app"))}
        self.assertIn("eval", commands())
        self.assertLessEqual(set(commands()), described)

    def test_the_commands_on_every_page_have_only_options_that_exist(self) -> None:
        call = re.compile(r"\btrain_app\b(?: +([a-z]+))?(.*?)(?: : |[|;&)]|$)", re.MULTILINE)
        for page in PAGES:
            for command, words in call.findall("\n".join(page.commands())):
                with self.subTest(page=str(page), words=words):
                    known = options_of(command or "train") | {"--help"}
                    self.assertLessEqual(set(OPTION.findall(words)), known)


class Messages(unittest.TestCase):
    def test_those_in_troubleshooting_are_in_the_source(self) -> None:
        """The last sections quote Open MPI and SLURM, and are not checked."""
        files = (path for folder in SOURCES for path in (ROOT / folder).rglob("*"))
        source = "".join(p.read_text("utf-8", "replace") for p in files if p.is_file())
        source = re.sub(r'"\s*\n\s*"', "", source).replace('\\"', '"')
        ours, heading, _ = prose("troubleshooting").partition("\n## From Open MPI\n")
        messages = [text for row in rows(ours) for text in re.findall(r"`([^`]+)`", row[0])]
        self.assertTrue(heading and messages)
        for message in messages:
            with self.subTest(message=message):
                self.assertEqual([part for part in fixed_parts(message) if part not in source], [])

    def test_the_text_around_a_flag_is_compared(self) -> None:
        self.assertEqual(fixed_parts("Use --device cpu on … here"), ["Use", "on", "here"])


if __name__ == "__main__":
    main()
