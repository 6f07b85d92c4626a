"""`doctor --full` on the emulated GPU, with the faults that emulated_app.cpp plants."""

import os
import re
import signal
import subprocess
import tempfile
import time
import unittest
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from runner import run_cases

APP = os.environ["EMULATED_APP"]
ROW = re.compile(r"^(passed|failed|skipped) +(\S+) +[\d.]+ s  (.*)$", re.MULTILINE)
DOCTOR = (APP, "doctor", "--device", "cuda", "--threads", "1")
SECRET = "a-key-that-no-report-may-show"


class Outcome(NamedTuple):
    code: int
    errors: str
    report: str
    verdicts: dict[str, str]
    details: dict[str, str]


def doctor(words: str, faults: str = "", prefix: Sequence[str] = ()) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder, "scratch")
        scratch.mkdir()
        done = subprocess.run(
            [*prefix, *DOCTOR, *words.split()],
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
    assert "--to" in words or rows == ROW.findall(done.stdout), done.stdout + report
    verdicts = {name: verdict for verdict, name, _ in rows}
    details = {name: detail for _, name, detail in rows}
    return Outcome(done.returncode, done.stderr, report, verdicts, details)


def wait_until(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.01)
    return condition()


def has_ended(pid: int) -> bool:
    try:
        return ") Z " in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return True


class Doctor(unittest.TestCase):
    def test_a_sound_gpu_passes(self) -> None:
        found = doctor("--full --only primitives,masked-attention,nan,language --timeout 5m")
        self.assertEqual(found.code, 0, found.report)
        self.assertIn("\n11 passed, 0 failed, 0 skipped\n", found.report)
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

    def test_zeros_for_one_layers_gradient_fail_though_the_whole_is_close(self) -> None:
        found = doctor("--case operations/nan/bf16", "operations/nan/bf16=one-layer")
        self.assertEqual(found.code, 1, found.errors)
        self.assertRegex(
            found.errors, r"in one layer's gradient: .* layer2.0.conv2.weight 1.0e\+00"
        )

    def test_a_hang_costs_only_its_route_and_a_crash_its_case(self) -> None:
        found = doctor(
            "--full --only ranks,operations,imported,cnn,resnet20,primitives,language,mpi,fp32 "
            "--timeout 10s",
            "host/device=hang ranks/cnn/mpi=hang operations/primitives/fp32=crash",
        )
        self.assertEqual(found.code, 1, found.report)
        expected = {
            "host/device": "failed: stopped after 10 s",
            "host/libraries": "passed",
            "ranks/cnn/mpi": "failed: stopped after 10 s",
            "ranks/resnet20/mpi": "skipped: ranks/cnn/mpi has timed out",
            "operations/primitives/fp32": "failed: ended by signal 11",
            "imported/language/fp32": "passed",
        }
        for case, start in expected.items():
            self.assertRegex(f"{found.verdicts[case]}: {found.details[case]}", f"^{start}")

    def signal_during_hang(self, case: str, ranks: int, number: int) -> str:
        """Checks that the doctor and the hung processes end, and returns the report."""
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        with subprocess.Popen(
            [*DOCTOR, "--full", "--only", case.replace("/", ","), "--timeout", "5m", "--to", "log"],
            cwd=folder,
            env=os.environ | {"FAULTS": f"{case}=hang", "TMPDIR": str(folder)},
            stdout=subprocess.DEVNULL,
        ) as process:
            wait_until(lambda: len(list(folder.glob("hung-*"))) == ranks)
            process.send_signal(number)
        hung = [int(file.name.removeprefix("hung-")) for file in folder.glob("hung-*")]
        wait_until(lambda: all(map(has_ended, hung)))
        left = [pid for pid in hung if not has_ended(pid)]
        for pid in left:
            os.kill(pid, signal.SIGKILL)
        self.assertEqual((process.returncode, len(hung), left), (-number, ranks, []))
        return (folder / "log").read_text()

    def test_ctrl_c_ends_the_case_and_leaves_a_report(self) -> None:
        report = self.signal_during_hang("host/device", 1, signal.SIGINT)
        self.assertEqual(ROW.findall(report), [("failed", "host/device", "interrupted")])

    def test_no_hung_process_outlives_a_killed_doctor(self) -> None:
        self.signal_during_hang("host/device", 1, signal.SIGKILL)
        self.signal_during_hang("ranks/cnn/mpi", 2, signal.SIGKILL)

    def test_two_ranks_train_over_mpi_and_a_named_host_ignores_models(self) -> None:
        found = doctor("--full --only host,ranks,cnn,mpi --timeout 5m", "ranks/cnn/mpi=delayed")
        self.assertEqual(found.code, 0, found.report)
        self.assertRegex(found.details["ranks/cnn/mpi"], "0 replays, collective .*MPI")
        self.assertEqual(found.verdicts["host/mpirun"], "passed")

    def test_ranks_over_nccl_run_from_graphs(self) -> None:
        for case in ("ranks/cnn/nccl", "ranks/resnet20/ring", "ranks/gpt-nano/sharded-nccl"):
            with self.subTest(case):
                environment = os.environ | {
                    "FAULTS": f"{case}=threads",
                    "LOCKSTEP_CACHE": self.enterContext(tempfile.TemporaryDirectory()),
                }
                output = subprocess.check_output(
                    [APP, case], env=environment, text=True, timeout=900
                )
                self.assertRegex(output, "passed: .* 5 replays, collective .*NCCL")

    def test_ranks_fail_if_loopback_is_down(self) -> None:
        offline = ["unshare", "--net"]
        if subprocess.run([*offline, "true"], capture_output=True, check=False).returncode != 0:
            self.skipTest("only root can have a network of its own")
        found = doctor("--full --only ranks", prefix=offline)
        self.assertEqual(found.code, 1, found.report)
        self.assertIn("\n2 passed, 10 failed, 0 skipped\n", found.report)
        self.assertIn("ip link set lo up", found.details["ranks/cnn/nccl"])

    def test_a_report_follows_earlier_ones_and_replaces_nothing(self) -> None:
        file = Path(self.enterContext(tempfile.TemporaryDirectory()), "file")
        file.write_text("a model")
        found = doctor(f"--full --to {file}")
        self.assertEqual((found.code, file.read_text()), (2, "a model"))
        self.assertIn("is not a report", found.errors)
        file.write_text("")
        for count in (1, 2):
            doctor(f"--full --to {file}", "host/device=no-driver")
            self.assertEqual(len(ROW.findall(file.read_text())), count)

    def test_without_a_gpu_it_stops_at_once_and_says_why(self) -> None:
        found = doctor("--full", "host/device=no-driver")
        self.assertEqual((found.code, found.verdicts), (2, {"host/device": "failed"}))
        self.assertRegex(found.details["host/device"], "no NVIDIA driver. Use --device cpu")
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
