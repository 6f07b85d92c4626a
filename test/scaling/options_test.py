"""Options as users type them, and the commands that they become."""

import contextlib
import io
import os
import shlex
import tempfile
import unittest
from pathlib import Path
from unittest import mock

from sweep import units
from sweep.job import Job
from sweep.launchers import Launcher, Mpirun, Netns, Slurm
from sweep.main import main
from sweep.options import make_launcher, make_parser, parse
from sweep.runner import find_cause


def commands(launcher: Launcher, ranks: int) -> list[str]:
    return [" ".join(prefix) for prefix in launcher.prefixes(ranks, timeout_ms=90e3)]


class Options(unittest.TestCase):
    def setUp(self) -> None:
        self.enterContext(contextlib.chdir(self.enterContext(tempfile.TemporaryDirectory())))

    def test_quantities(self) -> None:
        self.assertEqual(units.counts("4, 1,2,2"), [1, 2, 4])
        times = ["25us", "1.5 ms", "90s", "15m", "01:00:01"]
        self.assertEqual(list(map(units.duration, times)), [0.025, 1.5, 90e3, 900e3, 3601e3])
        rates = ["250mbit", "10Gbit/s", "10 Gb/s", "12.5GB/s"]
        self.assertEqual(list(map(units.rate, rates)), [250e6, 1e10, 1e10, 1e11])

    def test_the_sweeps_settings_replace_the_jobs_in_any_spelling(self) -> None:
        words = "train --batch-size=8 --data a b --epochs 2 --lr -1 --batch-size 9 --no-shuffle"
        job = Job.parse(Path("app"), words.split())
        self.assertEqual(
            " ".join(job.command({"batch-size": 18, "steps": 3})),
            "app --data a b --lr -1 --no-shuffle --batch-size 18 --steps 3",
        )
        self.assertIn("--epochs", job.command({"batch-size": 18}))

    def test_a_config_file_counts_unless_the_command_line_differs(self) -> None:
        text = (
            "\ufeff'threads' = 4 # each\r\n  epochs=2\r\nout = 'a'\r\ncheckpoint_every = '5m'\r\n"
        )
        Path("job.toml").write_bytes(text.encode())
        job = Job.parse(Path("app"), ["--config=job.toml"])
        self.assertEqual((job.threads, job.has_length), (4, True))
        self.assertEqual(Job.parse(Path("app"), ["--threads=2", "--config", "job.toml"]).threads, 2)
        self.assertFalse(Job.parse(Path("app"), ["--checkpoint-every", "0"]).has_length)

    def test_bad_options_are_refused_before_anything_is_written(self) -> None:
        Path("short.toml").write_text("max-time = '1h'\n")
        for line, cause in [
            ("-- --out a", "Give --out before the --"),
            ("-- --checkpoint-every=5m", "saves no checkpoints"),
            ("-- --replicas 2", "Give --ranks"),
            ("-- --config short.toml", "--max-time (in short.toml)"),
            ("-- --config absent.toml", "cannot read --config absent.toml"),
            ("-- eval runs/a", 'found "eval"'),
            ("-- --threads many", "--threads: expected a number"),
            ("--cores-per-rank 1 -- --threads 2", "2 threads a rank"),
            ("--model mlp", "go after a --"),
            ("--ranks 1,,2", "--ranks: expected a number"),
            ("--ranks 0", "--ranks: expected a number"),
            ("--timeout 90", "--timeout: expected a time"),
            ("--bandwidth 10gbps", "--bandwidth: expected a rate"),
            ("--rate 1gbit", "needs --launcher netns"),
            ("--hostfile absent", "there is no file absent"),
            ("--launcher-args '-np 4'", "cannot set the number of ranks"),
            ('--launcher-args "-x \'A"', "No closing quotation"),
            ("--program ./absent", "there is no program absent"),
            ("--allreduce ./absent", "name it with --allreduce"),
            ("--out .", "is not empty"),
            ("--out short.toml", "cannot make short.toml"),
            ("--from .", "cannot read scaling.json"),
        ]:
            errors = io.TextIOWrapper(io.BytesIO())
            with self.subTest(line), contextlib.redirect_stderr(errors):
                try:
                    status: object = main(["--program", "true", *shlex.split(line)])
                except SystemExit as stop:
                    status = stop.code
                errors.seek(0)
                self.assertIn(cause, errors.read())
                self.assertEqual(status, 2)
                self.assertEqual(list(Path().iterdir()), [Path("short.toml")])


class Launchers(unittest.TestCase):
    def test_mpirun_binds_unless_the_user_does(self) -> None:
        bound, crowded = commands(Mpirun(4, 2), 8)
        self.assertRegex(bound, "-np 8 --map-by ppr:2:node:PE=4 --bind-to core$")
        self.assertRegex(crowded, "OVERSUBSCRIBE --bind-to none$")
        options, _ = parse(make_parser(), ["--launcher-args", "--map-by=numa"])
        [own] = commands(make_launcher(options, 1), 2)
        self.assertRegex(own, "-np 2 --map-by=numa$")

    def test_slurm_asks_for_whole_nodes_and_only_a_job_for_a_time(self) -> None:
        with mock.patch.dict(os.environ, clear=True):
            [job] = commands(Slurm(8, 4, ["-p", "cpu"]), 6)
        self.assertRegex(job, "ntasks=6 --cpus-per-task=8 .*nodes=2 .*per-node=4 .*time=7 -p cpu$")
        with mock.patch.dict(os.environ, SLURM_JOB_ID="1"):
            self.assertNotIn("--time", commands(Slurm(), 6)[0])

    def test_netns_fills_its_hosts_in_turn(self) -> None:
        [command] = commands(Netns(1, 2, rate=2.5e9), 5)
        self.assertRegex(command, "netns-cluster --ranks 2,2,1 --cores 1 --rate 2500000kbit$")

    def test_a_cause_is_the_programs_message_or_else_the_launchers(self) -> None:
        noise = "warning: slow\n-----\nsrun: error: task 0: Killed\n\0"
        self.assertEqual(find_cause(noise, "app"), "srun: error: task 0: Killed")
        message = "app: no room.\n     Make some.\n"
        self.assertEqual(find_cause(noise + message + noise, "app"), "app: no room. Make some.")
        wrapped = "Unable to find reachable pairing\nno room.\nterminated by signals sent by it\n"
        self.assertEqual(find_cause(wrapped, "app"), "no room.")
