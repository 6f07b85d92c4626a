"""Real sweeps of a tiny job. A script around train_app brings the faults."""

import csv
import json
import os
import shlex
import signal
import subprocess
import tempfile
import time
import unittest
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
TRAIN_APP = os.environ.get("TRAIN_APP", str(ROOT / "build/train_app"))
ALLREDUCE = os.environ.get("BENCH_ALLREDUCE", str(ROOT / "build/bench_allreduce"))
TINY = "--model mlp --data synthetic --steps 6 --batch-size=4"
QUICK = "--repeats 1 --no-forecast"
PATIENCE_SECONDS = 600


class Sweeps(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(suffix=" $(a) 'b")))
        # Two sizes are enough, and the last option wins.
        self.script("bench_allreduce", ALLREDUCE, after="--bytes 1K,64K --turn-ms 1")
        self.script("app", TRAIN_APP)

    def script(self, name: str, program: str, before: str = "", after: str = "") -> None:
        path = self.folder / name
        path.write_text(f'#!/bin/sh\n{before}\nexec {shlex.quote(program)} "$@" {after}\n')
        path.chmod(0o755)

    def start(self, line: str, around: str = "") -> subprocess.Popen[str]:
        command = [*shlex.split(around), str(ROOT / "bench/scaling"), "--program", "./app"]
        return subprocess.Popen(
            # Whatever else runs beside the tests must not decide which points count.
            [*command, "--out", "out", "--most-load", "100", *shlex.split(line)],
            cwd=self.folder,
            env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def finish(self, process: subprocess.Popen[str], status: int) -> str:
        self.addCleanup(process.terminate)
        output, _ = process.communicate(timeout=PATIENCE_SECONDS)
        self.assertEqual(process.returncode, status, output)
        return output

    def result(self, out: str = "out") -> Any:
        return json.loads((self.folder / out / "scaling.json").read_bytes())

    def sweep(self, line: str, status: int = 0, around: str = "") -> Any:
        self.finish(self.start(line, around), status)
        return self.result()

    def need(self, what: str, probe: str) -> None:
        namespaces = "unshare --net --uts --pid --mount-proc --kill-child sh -c"
        if subprocess.run([*namespaces.split(), probe], capture_output=True).returncode != 0:
            self.skipTest(f"cannot have {what} here")

    def need_slurm(self) -> str:
        self.need("SLURM", "mount -t tmpfs probe /run && PATH=$PATH:/usr/sbin slurmd -V")
        return shlex.quote(str(ROOT / "scripts/slurm-sandbox"))

    def need_links(self) -> None:
        shape = "tc qdisc add dev br0 root tbf rate 1gbit burst 72kb limit 16mb"
        self.need(
            "slow links", f"ip link add eth0 type veth && ip link add br0 type bridge && {shape}"
        )

    def test_a_sweep_goes_on_past_a_failed_and_an_oversubscribed_point(self) -> None:
        self.script("app", TRAIN_APP, '[ "$OMPI_COMM_WORLD_SIZE" != 2 ] || set -- "$@" --lr fast')
        # Whatever this machine has, the sweep gets one core of it.
        (self.folder / "hosts").write_text("localhost slots=1\n")
        one_core = "--hostfile hosts --launcher-args '--oversubscribe --bind-to none'"
        pinned = f"taskset --cpu-list {min(os.sched_getaffinity(0))}"
        result = self.sweep(f"--ranks 1,2,3 --repeats 2 {one_core} -- {TINY}", 1, pinned)

        order = [run["ranks"] for run in result["runs"] if run["purpose"] == "repeat"]
        self.assertEqual(order, [1, 2, 3, 3, 1])
        with (self.folder / "out/scaling.csv").open(newline="") as file:
            one, two, three = csv.DictReader(file)
        columns = ("status", "batch_size", "repeats", "efficiency", "baseline_ranks")
        self.assertEqual([one[name] for name in columns], ["measured", "4", "2", "1", "1"])
        self.assertEqual([two[name] for name in columns], ["failed", "", "0", "", ""])
        self.assertEqual([three[name] for name in columns], ["oversubscribed", "12", "2", "", ""])
        self.assertIn("--lr: expected", two["remarks"])
        self.assertGreater(float(one["compute_ms"]), 0)
        self.assertFalse([*self.folder.rglob("checkpoints"), *self.folder.rglob("*.safetensors")])

        self.assertEqual(sum(run["purpose"] == "trace" for run in result["runs"]), 2)
        [profile] = result["profiles"]
        self.assertAlmostEqual(sum(b["bytes"] for b in profile["buckets"]), 4 * 247_766, delta=512)
        predictions = result["forecast"]["predictions"]
        self.assertEqual([p["ranks"] for p in predictions], [4, 8, 16, 32, 64, 128, 256])

        self.assertIn("is not empty", self.finish(self.start(f"-- {TINY}"), 2))
        self.finish(self.start("--from out --out slow --bandwidth 10mbit"), 0)
        self.assertEqual(self.result(), result)
        self.assertEqual(self.result("slow")["points"], result["points"])
        slow = self.result("slow")["forecast"]["predictions"][0]
        self.assertGreater(slow["step_ms"], 1.5 * 8 * 4 * 247_766 / 1e4)

    def test_mpirun_binds_what_fits_and_still_runs_what_does_not(self) -> None:
        (self.folder / "hosts").write_text("localhost slots=1\n")
        (self.folder / "job.toml").write_text('model = "mlp"\ndata = "synthetic"\nbatch_size = 6\n')
        line = f"--mode strong {QUICK} --hostfile hosts --run-time 1us -- --config job.toml"
        # Where it binds, Open MPI 5 counts cores and not slots.
        result = self.sweep(line, around="env PRTE_MCA_hwloc_default_cpu_list=0")
        one, two = (run for run in result["runs"] if run["purpose"] == "repeat")
        self.assertEqual([len(seat["cores"]) for seat in one["seats"]], [1])
        self.assertIn("OVERSUBSCRIBE", two["command"])
        self.assertEqual([run["summary"]["examples_seen"] for run in (one, two)], [60, 60])
        self.assertIn("--threads 1 --checkpoint-every 0", two["command"])
        self.assertIn("Open MPI", result["setup"]["versions"]["MPI"])

    def test_a_point_whose_core_another_program_uses_does_not_count(self) -> None:
        pinned = f"taskset --cpu-list {min(os.sched_getaffinity(0))}"
        with subprocess.Popen([*pinned.split(), "sh", "-c", "while :; do :; done"]) as rival:
            try:
                self.script("app", TRAIN_APP, "sleep 1")
                line = f"--ranks 1 {QUICK} --most-load 10 --launcher-args '--bind-to none'"
                result = self.sweep(f"{line} -- {TINY}", 0, pinned)
            finally:
                rival.kill()
        [point] = result["points"]
        self.assertEqual((point["status"], point["efficiency"]), ("disturbed", None))
        self.assertIn("other programs took", point["remarks"][0])

    def test_a_job_that_is_refused_leaves_the_folder_free(self) -> None:
        self.assertIn("Did you mean mlp?", self.finish(self.start("--ranks 1 -- --model mlpp"), 2))
        self.assertEqual(list((self.folder / "out").iterdir()), [])

    def test_a_run_that_hangs_fails_after_the_timeout(self) -> None:
        self.script("app", TRAIN_APP, '[ "$1" = --version ] || exec sleep 600')
        [point] = self.sweep(f"--ranks 1 --timeout 0.5s -- {TINY}", 1)["points"]
        self.assertIn("no end after 500 ms", point["remarks"][0])

    def test_an_interrupt_ends_the_ranks_and_keeps_what_was_measured(self) -> None:
        hang = '[ "$OMPI_COMM_WORLD_SIZE" != 2 ] || { touch pid-$$; exec sleep 600; }'
        self.script("app", TRAIN_APP, hang)
        process = self.start(f"-- {TINY}")
        deadline = time.monotonic() + PATIENCE_SECONDS
        while len(ranks := list(self.folder.glob("pid-*"))) < 2 and process.poll() is None:
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
        self.finish(process, 130)
        self.assertEqual([p["status"] for p in self.result()["points"]], ["measured", "not run"])
        self.assertIn("was interrupted", (self.folder / "out/report.html").read_text())
        for rank in ranks:
            status = Path("/proc", rank.name.removeprefix("pid-"), "status")
            self.assertTrue(not status.exists() or "zombie" in status.read_text())

    def test_slurm_from_outside_does_not_wait_for_what_it_cannot_have(self) -> None:
        result = self.sweep(
            f"--launcher slurm --ranks 1,65 {QUICK} -- {TINY}", 1, self.need_slurm()
        )
        self.assertEqual([p["status"] for p in result["points"]], ["measured", "failed"])
        self.assertIn("SLURM cannot start it", result["points"][1]["remarks"][0])

    def test_slurm_counts_only_the_cores_of_its_allocation(self) -> None:
        around = f"{self.need_slurm()} salloc --ntasks 1"
        result = self.sweep(f"--launcher slurm {QUICK} -- {TINY}", 0, around)
        self.assertEqual([p["status"] for p in result["points"]], ["measured", "oversubscribed"])

    def test_namespace_hosts_have_a_core_each_and_a_link_of_the_rate(self) -> None:
        self.need_links()
        result = self.sweep(f"--launcher netns --rate 1gbit {QUICK} -- {TINY}")
        one, two = (run for run in result["runs"] if run["purpose"] == "repeat")
        seats = [(seat["host"], len(seat["cores"])) for seat in one["seats"] + two["seats"]]
        self.assertEqual(seats, [("host0", 1), ("host0", 1), ("host1", 1)])
        self.assertIn("--rate 1000000kbit", two["command"])
        if result["points"][1]["status"] == "measured":
            rows = {(row["algorithm"], row["bytes"]) for row in result["bandwidths"]}
            self.assertEqual(rows, {(a, size) for a in ("auto", "mpi") for size in (1024, 65536)})

    def test_the_check_of_the_forecast_gives_a_verdict(self) -> None:
        self.need_links()
        command = [str(ROOT / "bench/check-forecast"), "--program", TRAIN_APP, "--allreduce"]
        command += [ALLREDUCE, *f"--rates 1gbit --repeats 1 --steps 4 -- {TINY}".split()]
        check = subprocess.run(
            command, cwd=self.folder, capture_output=True, text=True, timeout=PATIENCE_SECONDS
        )
        # The link's time follows from the bytes. Whether the error is small depends on the load.
        self.assertRegex(
            check.stdout, r"2 +1 Gbit/s +[\d.,]+ +8\.35 .*\nThe largest error", check.stderr
        )
        [saved] = self.folder.glob("runs/*/pairs.csv")
        [pair] = csv.DictReader(saved.read_text().splitlines())
        self.assertGreater(float(pair["forecast_ms"]), float(pair["on_link_ms"]))
