"""The real train_app takes bench/compare's options, and prints and saves what that reads."""

import os
import unittest
from pathlib import Path
from tempfile import TemporaryDirectory

from runner import run_cases

from comparison.contestant import first_step_of, mpirun
from comparison.launch import Command, find_line, run_together
from comparison.ours import read_summary, train_options
from comparison.workloads import CPU_WORKLOADS, Job


class TrainApp(unittest.TestCase):
    def test_it_reports_its_first_and_last_step_and_its_figures(self) -> None:
        for model, steps in (("mlp", 3), ("cnn", 1)):
            job = Job(model, ranks=1)
            scratch = Path(self.enterContext(TemporaryDirectory()))
            words = [*mpirun(job, scratch), os.environ["TRAIN_APP"], "--model", model]
            words += train_options(job, steps)
            [output] = run_together([Command([*words, "--out", scratch / "run"], {})], 300)
            self.assertGreater(first_step_of(output), 0)
            self.assertIn(f"{steps} step", find_line(output, "finished ").text)
            total = find_line(output, " +total ").text
            self.assertIn(f"{CPU_WORKLOADS[model].parameters:,}", total)
            self.assertGreater(min(read_summary(scratch / "run")), 0)


if __name__ == "__main__":
    run_cases()
