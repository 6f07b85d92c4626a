"""Stands in for a launcher and the program that it starts, for the exporter and for conda.

It adds its call to $CALLS, and then does what $SCRIPT says for its contestant's nth call: a number
is a step time to report, and a word is a way to fail. The last entry repeats.
"""

import json
import os
import sys
from pathlib import Path

PARAMETERS = {"mlp": 247_766, "cnn": 3_274_634, "unet3d-32": 32_850, "llama-small": 18_879_552}
# With a vocabulary of 50,304.
PARAMETERS["gpt2"] = 124_475_904


def value_of(option: str) -> str:
    return sys.argv[sys.argv.index(option) + 1]


def contestant() -> str:
    if "create" in sys.argv:
        return "conda"
    if sys.argv[1].endswith("imported_models.py"):
        return "export"
    if "--out" in sys.argv:
        return "ours"
    peer = next(Path(word).name for word in sys.argv if word.endswith("_step.py")).split("_")[0]
    ways = [way for way in ("compile", "channels-last", "xla") if f"--{way}" in sys.argv]
    return "-".join([peer, *ways[:1]])


def main() -> None:
    if "--version" in sys.argv:
        return print("stand-in 1.0")
    name, calls = contestant(), Path(os.environ["CALLS"])
    earlier = sum(json.loads(line)[0] == name for line in calls.read_text().splitlines())
    with calls.open("a") as file:
        print(json.dumps([name, sys.argv, dict(os.environ)]), file=file)
    script = json.loads(os.environ["SCRIPT"]).get(name, [1000])
    action = script[min(earlier, len(script) - 1)]

    if name == "export":
        Path(sys.argv[-1]).touch()
    if action == "crash":
        sys.exit("Traceback\nRuntimeError: out of order\nmpirun noticed that a rank has failed")
    if name == "conda":
        return Path(value_of("--prefix")).mkdir(parents=True, exist_ok=True)
    if action == "no bf16":
        print("a warning\nThis processor has no bf16, so it computes in fp32.")
        action = 1000
    print("a warning\nstep 1/4\nfinished 4 steps")
    if action == "silent" or name == "export":
        return None
    if name == "ours":
        out = Path(value_of("--out"))
        out.mkdir()
        summary = {"median_step_ms": action, "peak_rss_mib": [30, 40]}
        (out / "summary.json").write_text(json.dumps(summary))
        return None
    parameters = next(PARAMETERS[word] for word in sys.argv if word in PARAMETERS)
    report = {"median_step_ms": action, "peak_rss_mib": 300, "versions": {"Peer": "2.0"}}
    return print(json.dumps(report | {"parameters": parameters + (action == "other network")}))


main()
