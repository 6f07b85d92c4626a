"""The kernels: against the float64 reference, and under compute-sanitizer.

Each case has a process of its own, since one bad access fails every later CUDA call of a process.
"""

import os
import re
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from .harness import Command, Failed, Finished, Harness, NotRun, Skipped

# Every test program ends with this line: see test/support/main.cpp.
TALLY = re.compile(r"^test cases: passed=(\d+) failed=(\d+) skipped=(\d+)$", re.MULTILINE)
ALL_SKIPPED = 77
# Cases of the doctor.
SANITIZED = (
    "parity/cnn/fp32",
    "parity/resnet20/bf16",
    "parity/gpt-nano/bf16",
    "operations/primitives/bf16",
)
# The vendors' kernels would take most of the time, and synchronize in ways that racecheck misreads.
OUR_KERNELS = ("--kernel-name", "kernel_substring=lockstep")
# The checks of test/nn reach the same kernels as the others, and some try over a hundred seeds.
WITHOUT_LAYERS = "~[nn]~[fusion]~[math]~[reductions]~[reshape]~[spatial]"


def suite(harness: Harness) -> Path:
    name = "cuda" if harness.on_gpu else "cpu"
    program = harness.options.build / f"test/{name}/test_{name}"
    if not program.is_file():
        ending = Failed if harness.on_gpu else Skipped
        raise ending(f"{program} does not exist: build it with scripts/test")
    return program


def list_cases(harness: Harness, filters: Command) -> list[str]:
    program = [suite(harness), *filters]
    listing = harness.run([*program, "--list-test-names-only"], 20).output
    if "Unrecognised token" in listing:  # That was Catch2 2's option.
        listing = harness.run([*program, "--list-tests", "--verbosity", "quiet"], 20).output
    return [name for name in listing.splitlines() if name]


def run_case(harness: Harness, name: str, prefix: Command, seconds: float) -> Finished:
    pattern = re.sub(r'([\\,\[\]~*"])', r"\\\1", name)
    finished = harness.run([*prefix, suite(harness), pattern], seconds)
    if finished.status == ALL_SKIPPED:
        raise Skipped("the log has the reason")
    if finished.status == 0 and TALLY.findall(finished.output)[-1:] != [("1", "0", "0")]:
        raise Failed("the case did not run")
    return finished


def for_each_case(harness: Harness, body: Callable[[Harness, str], str], *filters: str) -> None:
    try:
        names = list_cases(harness, filters)
    except (Failed, Skipped, NotRun) as reason:
        harness.record("the suite", reason.verdict, str(reason))
        return
    verdicts = harness.check_all({name: partial(body, harness, name) for name in names})
    # A few cases need no device, and pass even if the suite finds none.
    if 2 * verdicts.count("skipped") >= len(verdicts):
        harness.record("the suite", "failed", "most of its cases did not run")


def case_passes(harness: Harness, name: str) -> str:
    run_case(harness, name, [], 120).require_success()
    return ""


def check_conformance(harness: Harness) -> None:
    for_each_case(harness, case_passes)


def sanitizer(harness: Harness, tool: str) -> Command:
    if not harness.on_gpu:
        raise Skipped("needs a GPU")
    toolkit = Path(os.getenv("CUDA_HOME", "/usr/local/cuda"), "bin")
    program = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
    if not program:
        raise Skipped("compute-sanitizer is neither on PATH nor in $CUDA_HOME/bin")
    # The program checks every call's result itself, and the libraries probe with calls that fail.
    return [program, "--tool", tool, "--error-exitcode", "9", "--report-api-errors", "no"]


def sanitizer_verdict(finished: Finished) -> str:
    if "Device not supported" in finished.output:
        raise Skipped("compute-sanitizer does not support this device")
    summary = re.search(r"[A-Z]+ SUMMARY: (\d+) .*", finished.output)
    if summary and summary[1] != "0":
        raise Failed(summary[0])
    finished.require_success()
    if not summary:
        raise Failed("compute-sanitizer printed no summary")
    return summary[0]


def training_is_clean(harness: Harness, tool: str, case: str, only_ours: bool = False) -> str:
    # A lone rank needs no daemon.
    command = ["env", "OMPI_MCA_ess_singleton_isolated=1", f"LOCKSTEP_CACHE={harness.scratch}"]
    program = [str(harness.options.build / "train_app"), "doctor", "--case", case]
    kernels = OUR_KERNELS if only_ours else ()
    return sanitizer_verdict(
        harness.run([*command, *sanitizer(harness, tool), *kernels, *program], 240)
    )


def check_trainings_memory(harness: Harness) -> None:
    harness.check_all(
        {
            f"{tool}, {case}": partial(training_is_clean, harness, tool, case, tool == "racecheck")
            for tool in ("memcheck", "racecheck")
            for case in SANITIZED
            if harness.wants(case.split("/")[1])
        }
    )


def case_is_clean(harness: Harness, name: str) -> str:
    prefix = [*sanitizer(harness, "memcheck"), *OUR_KERNELS]
    return sanitizer_verdict(run_case(harness, name, prefix, 180))


def check_suite_memory(harness: Harness) -> None:
    """Training keeps its tensors in arenas, where memcheck cannot see one overrun the next."""
    # A short training shows whether the tool works on this host.
    probe = partial(training_is_clean, harness, "memcheck", "host/libraries", True)
    if harness.check("host/libraries", probe) == "passed":
        for_each_case(harness, case_is_clean, WITHOUT_LAYERS)
