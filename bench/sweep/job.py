"""The user's training job: a program and its options, of which a sweep replaces a few."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

REFUSED = {
    "out": "each run gets a fresh folder. Give --out before the --",
    "checkpoint-every": "a sweep saves no checkpoints. Leave it out",
    "replicas": "a sweep's ranks are processes. Give --ranks before the --",
    "stop-at-step": "a run that stops early leaves no figures. Use --steps",
    "max-time": "a run that stops early leaves no figures. Use --steps",
    "help": "it trains nothing. Ask the program itself",
    "version": "it trains nothing. Ask the program itself",
}
#: A sweep's own options win over these keys, so a job's config file may keep them.
OVERRIDDEN = ("out", "checkpoint-every")
HARMLESS = (("checkpoint-every", "0"), ("replicas", "1"))
LARGEST_CONFIG = 4 << 20


class Refusal(Exception):
    """Bad options or input, with the cause and the remedy."""


def read_config(path: Path) -> dict[str, str]:
    """A flat TOML file's scalars, by option. The program itself judges the file."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(LARGEST_CONFIG)
    entry = r"""^[ \t]*["']?([\w-]+)["']?[ \t]*=[ \t]*["']?([^"'#\n]*)"""
    return {key.replace("_", "-"): value.strip() for key, value in re.findall(entry, text, re.M)}


def split_options(words: list[str]) -> list[list[str]]:
    """Each option with its values. The program takes no value that looks like an option."""
    groups: list[list[str]] = []
    for word in words:
        if not groups or re.match("--[a-z]", word):
            groups.append([])
        groups[-1].append(word)
    return groups


def name_and_value(group: list[str]) -> tuple[str, str]:
    name, equals, value = group[0].lstrip("-").partition("=")
    return name, value if equals else "".join(group[1:2])


@dataclass(frozen=True)
class Job:
    program: Path
    groups: list[list[str]]
    #: What the user chose, on the command line or else in --config.
    chosen: dict[str, str]

    @staticmethod
    def parse(program: Path, words: list[str]) -> Job:
        words = words[1:] if words[:1] == ["train"] else words
        if words and not words[0].startswith("--"):
            raise Refusal(
                f'expected options of a training after the --, found "{words[0]}".\n'
                "The sweep starts the launcher itself. Name a program of your own with --program."
            )
        groups = split_options(words)
        typed = dict(map(name_and_value, groups))
        try:
            filed = read_config(Path(typed["config"])) if "config" in typed else {}
        except OSError as error:
            raise Refusal(f"cannot read --config {typed['config']}: {error.strerror}.") from error
        chosen = {**{key: filed[key] for key in filed if key not in OVERRIDDEN}, **typed}
        for name, reason in REFUSED.items():
            if name in chosen and (name, chosen[name]) not in HARMLESS:
                where = "" if name in typed else f" (in {typed['config']})"
                raise Refusal(f"the job cannot have --{name}{where}: {reason}.")
        return Job(program, groups, chosen)

    @property
    def has_length(self) -> bool:
        return "steps" in self.chosen or "epochs" in self.chosen

    @property
    def threads(self) -> int:
        """0 if the user left it open."""
        text = self.chosen.get("threads", "0")
        if not re.fullmatch(r"\+?[0-9]{1,4}", text):
            raise Refusal(f'--threads: expected a number, found "{text}".')
        return int(text)

    def command(self, settings: dict[str, object]) -> list[str]:
        """The job with these options in place of its own. None leaves an option out."""
        replaced = {*settings, *(["epochs"] if "steps" in settings else [])}
        kept = [group for group in self.groups if name_and_value(group)[0] not in replaced]
        added = [[f"--{name}", str(value)] for name, value in settings.items() if value is not None]
        return [str(self.program), *(word for group in kept + added for word in group)]
