"""scripts/gpu-check seldom meets a GPU, so its verdicts are tested without one."""

import contextlib
import io
import os
import subprocess
import sys
import tempfile
import unittest
from collections.abc import Callable
from pathlib import Path
from unittest import mock

from gpu_checks.doctor import run_doctor
from gpu_checks.harness import ROOT, Failed, Finished, Harness, Options, Skipped
from gpu_checks.kernels import check_conformance, check_suite_memory, sanitizer_verdict


class Sanitizer(unittest.TestCase):
    def test_only_a_clean_summary_passes(self) -> None:
        clean = "========= ERROR SUMMARY: 0 errors\n"
        self.assertIn("0 errors", sanitizer_verdict(Finished(0, clean)))
        for finished in (
            Finished(0, "========= RACECHECK SUMMARY: 2 hazards displayed (0 errors, 2 warnings)"),
            Finished(0, ""),
            Finished(1, clean),
        ):
            self.assertRaises(Failed, sanitizer_verdict, finished)
        self.assertRaises(Skipped, sanitizer_verdict, Finished(9, "Error: Device not supported."))


class Score(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.printed = self.enterContext(contextlib.redirect_stdout(io.StringIO()))
        options = Options([], [], "cuda", [], self.folder, self.folder, sys.executable, 100)
        self.harness = Harness(options, self.folder)
        self.harness.begin_part("part")

    def verdicts(self) -> dict[str, str]:
        return {result.check: result.verdict for result in self.harness.results}

    def install(self, path: str, script: str) -> None:
        program = self.folder / path
        program.parent.mkdir(parents=True, exist_ok=True)
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)

    def run_suite(self, script: str) -> dict[str, str]:
        self.install("test/cuda/test_cuda", script)
        check_conformance(self.harness)
        return self.verdicts()

    def test_goes_on_after_a_hang_and_a_missing_program(self) -> None:
        def body(command: list[str], seconds: float) -> Callable[[], str]:
            return lambda: self.harness.run(command, seconds).require_success()

        bodies = {
            "hangs": body(["sleep", "3600"], 0.001),
            "is missing": body([str(self.folder / "missing")], 10),
            "works": body(["true"], 10),
        }
        self.assertEqual(self.harness.check_all(bodies), ["failed", "failed", "passed"])
        self.assertEqual(self.harness.summarize(), 1)
        self.assertTrue(self.printed.getvalue().endswith("\n1 passed, 2 failed, 0 skipped\n"))

    def test_a_suite_that_skips_its_cases_fails(self) -> None:
        script = "[ $1 = Only ] && exit 77; echo Only"
        self.assertEqual(self.run_suite(script), {"Only": "skipped", "the suite": "failed"})

    def test_each_case_runs_alone(self) -> None:
        script = r"""case $1 in
            --list-test-names-only) printf 'Bad\nGood, too\nUnmatched\n' ;;
            'Good\, too') echo 'test cases: passed=1 failed=0 skipped=0' ;;
            Unmatched) echo 'test cases: passed=0 failed=0 skipped=0' ;;
            *) kill -SEGV $$ ;;
        esac"""
        expected = {"Bad": "failed", "Good, too": "passed", "Unmatched": "failed"}
        self.assertEqual(self.run_suite(script), expected)

    def test_the_doctors_cases_count(self) -> None:
        rows = "passed   host/device   0.1 s  cuda\nfailed   parity/mlp/fp32  12.0 s  it differs"
        self.install("train_app", f"echo '{rows}'; exit 1")
        self.assertTrue(run_doctor(self.harness, ["parity"]))
        self.assertEqual(self.verdicts(), {"host/device": "passed", "parity/mlp/fp32": "failed"})

    def test_a_doctor_that_cannot_run_fails_and_ends_the_check(self) -> None:
        self.install("train_app", "echo 'no case has that name' >&2; exit 2")
        self.assertFalse(run_doctor(self.harness, ["parity"]))
        self.assertEqual(self.verdicts(), {"the doctor": "failed"})

    def test_cases_without_time_are_not_run_and_do_not_pass(self) -> None:
        with mock.patch("gpu_checks.harness.PART_SECONDS", 0.001):
            self.harness.begin_part("short")
        for name in ("cut short", "never begun"):
            self.harness.check(name, lambda: self.harness.run(["sleep", "3600"], 10).output)
        self.assertEqual(self.harness.summarize(), 1)
        self.assertIn("\n0 passed, 0 failed, 0 skipped, 2 not run\n", self.printed.getvalue())

    def test_memcheck_needs_its_probe_and_leaves_out_the_layers(self) -> None:
        self.enterContext(mock.patch.dict(os.environ, PATH=f"{self.folder}:{os.environ['PATH']}"))
        self.install("test/cuda/test_cuda", "echo Kernel; case $1 in ~*) ;; *) echo Layer ;; esac")
        self.install("compute-sanitizer", "exit 1")
        check_suite_memory(self.harness)
        self.assertEqual(self.verdicts(), {"host/libraries": "failed"})
        clean = "ERROR SUMMARY: 0 errors\ntest cases: passed=1 failed=0 skipped=0"
        self.install("compute-sanitizer", f"echo '{clean}'")
        check_suite_memory(self.harness)
        self.assertEqual(self.verdicts(), {"host/libraries": "passed", "Kernel": "passed"})

    def gpu_check(self, words: str) -> list[str]:
        """Returns the checks that passed. The doctor's have its --only for a name."""
        self.install(
            "train_app",
            """for only; do :; done
            case $only in ranks,mlp) echo 'no case has them together in its name'; exit 2 ;; esac
            echo "passed   $only   0.1 s  fine" """,
        )
        self.install(
            "test/cpu/test_cpu",
            "[ $1 = Kernel ] && echo 'test cases: passed=1 failed=0 skipped=0' || echo Kernel",
        )
        command = [sys.executable, str(ROOT / "scripts/gpu-check"), *words.split()]
        command += [
            "--device",
            "cpu",
            "--build",
            str(self.folder),
            "--out",
            str(self.folder / "out"),
        ]
        lines = subprocess.check_output(command, text=True, timeout=600).splitlines()
        return [line.split(": ")[1] for line in lines if line.startswith("passed: ")]

    def test_parts_run_in_their_order_and_add_to_one_folder(self) -> None:
        runs = {
            "large conformance parity host": ["host,parity", "Kernel", "large"],
            "conformance": ["device", "Kernel"],
            "conformance bf16": ["bf16", "Kernel"],
            "host parity --models cnn": ["host,parity,cnn"],
            "ranks --models mlp": ["device"],
        }
        for words, passed in runs.items():
            self.assertEqual(self.gpu_check(words), passed)
        out = self.folder / "out"
        self.assertEqual(sorted(file.name for file in out.iterdir()), ["log.txt", "summary.txt"])
        for file in out.iterdir():
            for words in runs:
                self.assertIn(f"gpu-check {words} --device", file.read_text())
