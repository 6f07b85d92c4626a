"""Runs `train_app doctor --full`, and counts its cases."""

import re
import subprocess
from collections.abc import Sequence
from typing import cast

from .harness import Harness, Verdict

ROW = re.compile(r"(passed|failed|skipped) +(\S+) +[\d.]+ s  (.*)")
# The longest of the doctor's own limits for a case.
CASE_SECONDS = 240
# It exits with this if it has no device, or if it is given a word that it does not know.
CANNOT_RUN = 2
NO_SUCH_CASE = "together in its name"
# The doctor always opens the device and loads the libraries. This word adds nothing to that.
DEVICE_ONLY = ("device",)


def run_doctor(harness: Harness, words: Sequence[str]) -> bool:
    """Returns whether the other parts can run. The doctor keeps its own deadlines."""
    harness.begin_part("doctor")
    options = harness.options
    command = [str(options.build / "train_app"), "doctor", "--full", "--device", options.device]
    command += ["--to", str(options.out / "report.txt"), "--only", ",".join(words)]
    if options.patience != 1:
        command += ["--timeout", f"{CASE_SECONDS * options.patience:.1f}s"]

    remarks = []
    earlier_failures = harness.count("failed")
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as doctor:
        assert doctor.stdout
        try:
            for line in doctor.stdout:
                if row := ROW.match(line):
                    harness.record(row[2], cast(Verdict, row[1]), row[3])
                else:
                    remarks.append(line.strip())
        except KeyboardInterrupt:
            doctor.terminate()
            raise
    # A part need not have every model that --models names.
    if options.models and any(NO_SUCH_CASE in remark for remark in remarks):
        harness.record(",".join(words), "skipped", "these parts have no such case")
        return harness.count("passed") > 0 or run_doctor(harness, DEVICE_ONLY)
    if doctor.returncode != 0 and harness.count("failed") == earlier_failures:
        detail = f"exit code {doctor.returncode}: {' '.join(remarks)}"
        harness.record("the doctor", "failed", detail)
    return doctor.returncode != CANNOT_RUN and harness.count("passed") > 0
