"""Runs `train_app doctor --full`, and counts its cases."""

import re
import subprocess
from typing import cast

from .harness import Harness, Verdict

ROW = re.compile(r"(passed|failed|skipped) +(\S+) +[\d.]+ s  (.*)")
# The longest of the doctor's own limits for a case.
CASE_SECONDS = 240
# It exits with this if it has no device, or if it is given a word that it does not know.
CANNOT_RUN = 2


def run_doctor(harness: Harness) -> bool:
    """Returns whether the other parts can run. The doctor keeps its own deadlines."""
    options = harness.options
    command = [str(options.build / "train_app"), "doctor", "--full", "--device", options.device]
    command += ["--to", str(options.out / "report.txt")]
    if options.doctor_words:
        command += ["--only", ",".join(options.doctor_words)]
    if options.patience != 1:
        command += ["--timeout", f"{CASE_SECONDS * options.patience:.1f}s"]

    remarks = []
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
    if doctor.returncode != 0 and not harness.count("failed"):
        detail = f"exit code {doctor.returncode}: {' '.join(remarks)}"
        harness.record("the doctor", "failed", detail)
    return doctor.returncode != CANNOT_RUN and harness.count("passed") > 0
