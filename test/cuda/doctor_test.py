"""`doctor --full` on the emulated GPU, with the faults that emulated_app.cpp plants."""

import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import NamedTuple

from runner import run_cases

APP = os.environ["EMULATED_APP"]
ROW = re.compile(r"^(passed|failed|skipped) +(\S+) +[\d.]+ s  (.*)$", re.MULTILINE)
SECRET = "a-key-that-no-report-may-show"


class Outcome(NamedTuple):
    code: int
    errors: str
    report: str
    verdicts: dict[str, str]
    details: dict[str, str]


def doctor(words: str, faults: str = "") -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder, "scratch")
        scratch.mkdir()
        done = subprocess.run(
            [APP, "doctor", "--device", "cuda", "--threads", "1", *words.split()],
            cwd=folder,
            env=os.environ | {"FAULTS": faults, "TMPDIR": str(scratch), "NCCL_TOKEN": SECRET},
            capture_output=True,
            text=True,
            timeout=900,
            check=False,
        )
        report = "".join(path.read_text() for path in Path(folder).glob("lockstep-doctor-*.txt"))
        assert not list(scratch.glob("lockstep-*")), "the doctor has left files behind"
    rows = ROW.findall(report)
    assert rows == ROW.findall(done.stdout), done.stdout + report
    verdicts = {name: verdict for verdict, name, _ in rows}
    details = {name: detail for _, name, detail in rows}
    return Outcome(done.returncode, done.stderr, report, verdicts, details)


class Doctor(unittest.TestCase):
    def test_a_sound_gpu_passes(self) -> None:
        found = doctor("--full --only primitives,masked-attention,nan,language --timeout 5m")
        self.assertEqual(found.code, 0, found.report)
        self.assertIn("\n10 passed, 0 failed, 0 skipped\n", found.report)
        self.assertIn("5 replays", found.details["operations/primitives/bf16"])
        head = found.report.partition("\n\n")[0]
        for fact in ("Lockstep", "Emulated GPU", "a driver for CUDA", "cuDNN 9", "libmpi"):
            self.assertIn(fact, head)
        self.assertNotIn(SECRET, found.report)

    def test_each_fault_is_named_in_its_case(self) -> None:
        faults = {
            "operations/primitives/fp32": ("kernel", "the GPU disagrees with the CPU"),
            "operations/masked-attention/fp32": ("replay", "from a graph than kernel by kernel"),
            "operations/nan/fp32": ("full-batch", "step 6 .* on the CPU"),
        }
        found = doctor(
            "--full --only primitives,masked-attention,nan,language,fp32 --timeout 5m",
            " ".join(f"{case}={fault}" for case, (fault, _) in faults.items()),
        )
        self.assertEqual(found.code, 1, found.report)
        for case, (_, message) in faults.items():
            self.assertEqual(found.verdicts[case], "failed")
            self.assertRegex(found.details[case], message)
            self.assertIn(f"doctor --case {case} ", found.report)
        self.assertEqual(found.verdicts["imported/language/fp32"], "passed")

    def test_a_hang_and_a_crash_cost_only_their_cases(self) -> None:
        hangs, crashes = "operations/primitives/fp32", "operations/masked-attention/fp32"
        found = doctor(
            "--full --only primitives,masked-attention,language,fp32 --timeout 10s",
            f"{hangs}=hang {crashes}=crash",
        )
        self.assertEqual(found.code, 1, found.report)
        self.assertEqual(found.details[hangs], "stopped after 10 s")
        self.assertIn("signal 11", found.details[crashes])
        self.assertEqual(list(found.verdicts.values()), ["passed", "failed", "failed", "passed"])

    def test_without_a_gpu_it_stops_at_once_and_says_why(self) -> None:
        found = doctor("--full", "host/device=no-driver")
        self.assertEqual((found.code, found.verdicts), (2, {"host/device": "failed"}))
        self.assertIn("no NVIDIA driver", found.details["host/device"])
        self.assertIn("not run", found.report)

    def test_mistakes_are_refused(self) -> None:
        for words, message in {
            "--full --only parrity": 'no case has "parrity"',
            "--full --only parity,gpt2": "parity and gpt2 together",
            "--full --precision bf16": "chooses --precision itself",
            "--full --to missing/report.txt": "missing/report.txt",
            "--only parity": "no effect without --full",
            "--case parity/mlp/fp33": "Did you mean parity/mlp/fp32?",
        }.items():
            with self.subTest(words):
                found = doctor(words)
                self.assertEqual(found.code, 2, found.errors)
                self.assertIn(message, found.errors)


if __name__ == "__main__":
    run_cases()
