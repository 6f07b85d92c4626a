"""bench/compare and bench/peers/install, with stand-ins for every program that they start."""

import io
import json
import os
import subprocess
import sys
import unittest
from argparse import Namespace
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from unittest import mock

from runner import run_cases

from comparison.contestant import Sample
from comparison.launch import Command, Failed, Line, run_together
from comparison.main import main
from comparison.options import parse_options
from comparison.ours import IndependentJobs
from comparison.results import Comparison, Pair
from comparison.tables import summarize
from comparison.workloads import Job, Length
from step_timer import Step, Training, time_steps

HERE = Path(__file__).resolve().parent


class Call(NamedTuple):
    name: str
    words: list[str]
    variables: dict[str, str]

    def has(self, options: str) -> bool:
        return f" {options} " in f" {' '.join(self.words)} "


class Finished(NamedTuple):
    status: int | str | None
    out: str
    log: str


class WithStandIns(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(TemporaryDirectory(suffix=" it's $HOME")))
        self.out = self.folder / "results.json"
        for program in ("mpirun", "train_app", "conda"):
            self.add_program(program)
        self.install("torch")
        variables = {"PATH": str(self.folder), "CALLS": str(self.folder / "calls")}
        self.path = os.environ["PATH"]
        self.enterContext(mock.patch.dict(os.environ, variables))
        os.environ.pop("TORCHINDUCTOR_CACHE_DIR", None)

    def add_program(self, name: str) -> None:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!{sys.executable} -S\n{(HERE / 'stand_in.py').read_text()}")
        path.chmod(0o755)

    def install(self, peer: str) -> None:
        self.add_program(f"envs/{peer}/bin/python")
        self.add_program(f"envs/{peer}/bin/mpiexec")

    def prepare(self, script: dict[str, Any]) -> None:
        os.environ["SCRIPT"] = json.dumps(script)
        (self.folder / "calls").write_text("")

    def compare(self, arguments: str, script: dict[str, Any] | None = None) -> Finished:
        self.prepare(script or {})
        words = ["--train-app", str(self.folder / "train_app"), "--out", str(self.out)]
        words += ["--envs", str(self.folder / "envs"), "--seconds", "0.01", *arguments.split()]
        status: int | str | None
        with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as log:
            try:
                status = main(words)
            except SystemExit as refusal:
                status = refusal.code
        return Finished(status, out.getvalue(), log.getvalue())

    def calls(self) -> list[Call]:
        lines = (self.folder / "calls").read_text().splitlines()
        return [Call(*json.loads(line)) for line in lines]

    def order(self) -> list[str]:
        return [call.name for call in self.calls()]


class Rounds(WithStandIns):
    def test_the_result_is_the_median_of_paired_ratios(self) -> None:
        # The ratio of the medians would be 50 / 30.
        script = {"ours": [10, 20, 30, 40, 50], "ddp": [40, 60, 45, 120, 50]}
        os.environ.update(OMPI_MCA_pml="ob1")
        status, out, _ = self.compare("mlp --peers ddp-eager", script)
        self.assertEqual(status, 0)
        self.assertIn("OMPI_MCA_pml=ob1", out)
        self.assertIn("| `mlp` | ddp-eager | 30.0 | 50.0 | 3.00 | 1.00 to 4.00 | 40 | 300 |", out)
        self.assertIn("Peer 2.0", out)
        self.assertEqual(self.order(), ["ours", "ddp", "ddp", "ours"] * 2 + ["ours", "ddp"])

        self.assertEqual(self.compare("--report").out, out)
        [summary] = json.loads(self.compare("--report --json").out)
        self.assertEqual((summary["ours"], summary["theirs"], summary["ratio"]), (30, 50, 3))
        self.assertEqual(self.calls(), [])
        [saved] = json.loads(self.out.read_text())["comparisons"]
        self.assertEqual(saved["versions"]["train_app"], "stand-in 1.0")

    def test_both_get_the_same_batch_optimizer_and_cores(self) -> None:
        for measure, ranks, threads in (("step", 2, 1), ("threads", 1, 2)):
            self.compare(f"cnn --measure {measure} --peers ddp-compiled")
            ours, peer = self.calls()[:2]
            for call in (ours, peer):
                self.assertTrue(call.has(f"-np {ranks} --map-by slot:PE={threads} --bind-to core"))
                self.assertTrue(call.has(f"--threads {threads}") and call.has("--optimizer sgd"))
            self.assertTrue(ours.has(f"--batch-size {64 * ranks}") and ours.has("--dropout 0.4"))
            self.assertTrue(peer.has("--batch-per-rank 64") and peer.has("--channels-last"))
            cache = peer.variables["TORCHINDUCTOR_CACHE_DIR"]
            self.assertEqual(Path(cache), self.folder / "envs/compile-cache")

    def test_a_run_that_is_too_short_only_sets_the_number_of_steps(self) -> None:
        out = self.compare("mlp --peers ddp-eager --seconds 2 --json", {"ours": [8, 2]}).out
        steps = [c.words[c.words.index("--steps") + 1] for c in self.calls() if c.name == "ours"]
        self.assertEqual(steps, ["5", "251", *["1001"] * 5])
        self.assertEqual(json.loads(out)[0]["lowest_ratio"], 500)

    def test_the_start_is_timed_on_one_step_of_each(self) -> None:
        self.assertEqual(self.compare("mlp --measure start").status, 0)
        ours, peer = self.calls()[:2]
        self.assertEqual(set(self.order()), {"ours", "ddp"})
        self.assertTrue(ours.has("--steps 1") and peer.has("--warm-up 1 --steps 0 --seconds 0"))

        pair = Pair(Sample(1, 0.5, 30, {}), Sample(9, 2, 300, {}))
        [summary] = summarize(Comparison("start", Job("mlp"), {}, 1, pairs={"ddp-eager": [pair]}))
        self.assertEqual((summary.ours, summary.theirs, summary.ratio), (0.5, 2, 4))


class Screening(WithStandIns):
    def test_the_fastest_runs_the_rounds_and_a_later_call_screens_only_new_peers(self) -> None:
        status, out, log = self.compare("cnn --screen", {"ddp": [70], "ddp-channels-last": [60]})
        self.assertEqual(self.order(), ["ddp", "ddp-channels-last", "ddp-compile"])
        self.assertIn("| ddp-eager | 70.0 |\n| ddp-channels-last | 60.0 |", out)
        self.assertIn("horovod-eager: not installed", log)
        self.assertEqual(status, 1)

        self.install("horovod")
        status, out, _ = self.compare("cnn", {"horovod": [75]})
        self.assertEqual(self.order()[:2], ["horovod", "horovod-channels-last"])
        self.assertEqual(set(self.order()[2:]), {"ours", "ddp-channels-last"})
        self.assertEqual(Path(self.calls()[0].words[0]), self.folder / "envs/horovod/bin/mpiexec")
        self.assertIn("tensorflow-xla: not installed: run bench/peers/install tensorflow", out)
        self.assertEqual(status, 0)

    def test_a_screening_holds_only_for_its_own_job(self) -> None:
        self.compare("mlp --screen")
        self.compare("mlp --measure threads", {"ddp": [10]})
        self.assertEqual(self.order()[:3], ["ddp", "ddp-compile", "ours"])

    def test_a_peer_that_failed_gets_another_chance_and_a_close_one_runs_the_rounds(self) -> None:
        self.compare("mlp --screen", {"ddp": [20], "ddp-compile": ["crash"]})
        script = {"ours": [10], "ddp": [30], "ddp-compile": [22, 25]}
        rows = json.loads(self.compare("mlp --json", script).out)
        ratios = [(row["rival"], row["ratio"]) for row in rows]
        self.assertEqual(ratios, [("ddp-compiled", 2.5), ("ddp-eager", 3)])

    def test_of_several_rivals_the_strongest_in_the_rounds_comes_first(self) -> None:
        script = {"ours": [10], "ddp": [20, 50], "ddp-compile": [30]}
        rows = json.loads(self.compare("mlp --rivals all --json", script).out)
        ratios = [(row["rival"], row["ratio"]) for row in rows]
        self.assertEqual(ratios, [("ddp-compiled", 3), ("ddp-eager", 5)])

    def test_within_0_leaves_the_rounds_to_the_fastest_alone(self) -> None:
        self.compare("mlp --within 0", {"ddp": [21], "ddp-compile": [20]})
        self.assertEqual(set(self.order()[2:]), {"ours", "ddp-compile"})


class Precisions(WithStandIns):
    def test_each_precision_has_its_own_rounds_with_both_sides_in_it(self) -> None:
        arguments = "mlp --precision fp32,bf16 --peers ddp-eager --json"
        rows = json.loads(self.compare(arguments, {"ours": [*[100] * 5, 50]}).out)
        ratios = [(row["precision"], row["ratio"]) for row in rows]
        self.assertEqual(ratios, [("fp32", 10), ("bf16", 20)])
        in_bf16 = [call.has("--precision bf16") for call in self.calls()]
        self.assertEqual(in_bf16, [False] * 10 + [True] * 10)

    def test_only_peers_that_have_bf16_take_part_in_it(self) -> None:
        self.install("horovod")
        self.install("tensorflow")
        self.assertEqual(self.compare("mlp --precision bf16 --screen").status, 0)
        self.assertEqual(self.order(), ["ddp", "ddp-compile", "horovod"])
        self.assertTrue(all(call.has("--precision bf16") for call in self.calls()))

    def test_a_processor_without_bf16_stops_the_comparison_but_not_one_in_fp32(self) -> None:
        arguments = "mlp cnn --precision fp32,bf16 --peers ddp-eager"
        status, out, log = self.compare(arguments, {"ours": ["no bf16"]})
        self.assertIn("stopped: this processor has no bf16", log)
        self.assertEqual((status, self.order()[20:]), (1, ["ours"]))
        self.assertEqual((out.count("| `mlp` |"), out.count("| `cnn` |")), (1, 1))


class Imported(WithStandIns):
    def test_groups_stand_for_their_models_and_the_default_is_the_standard_one(self) -> None:
        def models(*names: str) -> list[str]:
            options, _ = parse_options([*names, "--screen", "--out", str(self.out)])
            return list(options.models)

        self.assertEqual(models(), ["mlp", "cnn", "resnet20", "gpt-nano", "resnet50"])
        self.assertEqual(len(models("imported")), 5)
        self.assertEqual(models("standard", "imported", "cnn"), models() + models("imported"))

    def test_lockstep_trains_a_file_that_is_exported_once(self) -> None:
        self.install("imported")
        status, out, _ = self.compare("unet3d-32 --precision fp32,bf16 --peers ddp-channels-last")
        self.assertEqual((status, self.order().count("export")), (0, 1))
        self.assertEqual(out.count("| 1.00 to 1.00 | 40 | 300 |"), 2)
        export, ours, peer = self.calls()[:3]
        file = self.folder / "results.exports/unet3d-32.pt2"
        self.assertEqual(ours.words[ours.words.index("--model") + 1], str(file))
        self.assertTrue(ours.has("--batch-size 4") and ours.has("--batch-norm local --loss mse"))
        self.assertTrue(peer.has("unet3d-32 --batch-per-rank 2 --optimizer adamw"))
        for call in (export, peer):
            self.assertIn(str(self.folder / "envs/imported/bin/python"), call.words)

        self.compare("unet3d-32 --peers ddp-eager")
        self.assertNotIn("export", self.order())

    def test_the_peers_are_those_of_ddp_in_an_environment_with_the_libraries(self) -> None:
        self.install("horovod")
        self.install("tensorflow")
        status, out, _ = self.compare("llama-small")
        self.assertIn("not installed: run bench/peers/install imported", out)
        self.assertEqual((status, self.calls()), (1, []))

        self.add_program("python")
        self.assertEqual(self.compare("llama-small --python python").status, 0)
        self.assertEqual(self.order()[:4], ["ddp", "ddp-compile", "export", "ours"])

    def test_an_export_that_failed_is_named_and_not_used(self) -> None:
        self.install("imported")
        status, out, _ = self.compare("llama-small --peers ddp-eager", {"export": ["crash"]})
        self.assertIn("Lockstep: cannot export it: exit code 1: RuntimeError: out of order", out)
        self.assertEqual(status, 1)
        self.assertEqual(self.compare("llama-small --peers ddp-eager").status, 0)
        self.assertEqual(self.order()[:2], ["export", "ours"])


class Failures(WithStandIns):
    def test_only_the_compiled_gpt2_may_pad_its_vocabulary(self) -> None:
        out = self.compare("gpt2 --device cuda").out
        self.assertIn("ddp-eager: it has 124,475,904 parameters, not 124,439,808", out)
        self.assertIn("| `gpt2` | ddp-compiled |", out)

    def test_peers_that_fail_the_screening_are_named_with_the_cause(self) -> None:
        self.install("tensorflow")
        script = {"ddp": ["crash"], "tensorflow": ["other network"], "tensorflow-xla": ["silent"]}
        status, out, log = self.compare("mlp", script)
        self.assertIn("- `mlp`, ddp-eager: exit code 1: RuntimeError: out of order", out)
        self.assertIn("tensorflow-eigen: it has 247,767 parameters, not 247,766", out)
        self.assertIn("tensorflow-xla: no line of its output matches", out)
        self.assertIn("| `mlp` | ddp-compiled |", out)
        self.assertIn("$ mpirun", log)
        self.assertEqual(status, 0)

    def test_unfinished_rounds_are_saved_but_give_no_ratio_and_the_next_model_runs(self) -> None:
        for name, shown in (("ddp", "ddp-eager"), ("ours", "Lockstep")):
            script = {name: [10, 10, "crash", 10]}
            status, out, _ = self.compare("mlp cnn --peers ddp-eager", script)
            self.assertIn(f"- `mlp`, {shown}: exit code 1", out)
            self.assertIn("- `mlp` ran 2 of 5 rounds against ddp-eager", out)
            self.assertNotIn("| `mlp` |", out)
            self.assertIn("| `cnn` |", out)
            self.assertEqual(status, 1)
            self.assertEqual(self.compare("--report").out, out)

    def test_without_a_peer_nothing_runs(self) -> None:
        for peers, remark in (("horovod-*", "not installed"), ("*-last", "none of them suits")):
            status, out, _ = self.compare(f"mlp --peers {peers}")
            self.assertIn(remark, out)
            self.assertEqual(status, 1)

    def test_mistakes_are_refused_before_anything_runs(self) -> None:
        for arguments, complaint in (
            ("mpl", "there is no model 'mpl'"),
            ("gpt2", "needs --device cuda"),
            ("imported --device cuda", "vit-tiny needs --device cpu"),
            ("--precision fp32,fp8", "there is no precision 'fp8'"),
            ("--precision bf16,tf32", "tf32 needs --device cuda"),
            ("--within -1", "--within"),
            ("--measure step,speed", "there is no measure 'speed'"),
            ("--measure efficiency --ranks 1", "--ranks 2 or more"),
            ("--peers jax", "no peer matches 'jax'"),
            ("--rounds 4", "at least 5"),
            ("--seconds nan", "--seconds"),
            ("--rivals 0", "--rivals"),
            ("--report", "the --out of an earlier call"),
        ):
            status, _, log = self.compare(arguments)
            self.assertIn(complaint, log)
            self.assertEqual((status, self.calls()), (2, []))

    def test_a_foreign_file_is_refused_and_left_as_it_is(self) -> None:
        self.compare("mlp --screen")
        other = json.loads(self.out.read_text()) | {"hardware": {"processor": "Z80"}}
        for text, complaint in ((json.dumps(other), "another machine: Z80"), ("[]", "no results")):
            self.out.write_text(text)
            status, _, log = self.compare("mlp")
            self.assertIn(complaint, log)
            self.assertEqual((status, self.out.read_text()), (2, text))


class Independent(WithStandIns):
    def run_jobs(self, *jobs: tuple[float, float, float]) -> Sample:
        """A job is its step time, and when its step 1 and its last step ended."""

        def pretend(commands: list[Command], _: float) -> list[list[Line]]:
            for core, (command, job) in enumerate(zip(commands, jobs, strict=True)):
                call = Call("", [str(word) for word in command.words], {})
                self.assertTrue(call.has(f"-np 1 --cpu-set {core}") and call.has("--batch-size 64"))
                summary = {"median_step_ms": job[0], "peak_rss_mib": [30]}
                Path(call.words[-1]).mkdir()
                Path(call.words[-1], "summary.json").write_text(json.dumps(summary))
            return [[Line(begin, "step 1/9"), Line(end, "finished 9")] for _, begin, end in jobs]

        with mock.patch("comparison.ours.run_together", pretend):
            ideal = IndependentJobs(Path("train_app"), mock.Mock(), 60)
            return ideal.run(Job("mlp"), Length(0, 8, 0))

    def test_their_rates_add_up(self) -> None:
        sample = self.run_jobs((30, 1, 9), (60, 2, 12))
        self.assertAlmostEqual(2 / sample.step_ms, 1 / 30 + 1 / 60)
        self.assertAlmostEqual(sample.overlap, 0.7)

    def test_jobs_that_hardly_ran_together_give_no_figure(self) -> None:
        with self.assertRaisesRegex(Failed, "overlapped by only 25%"):
            self.run_jobs((30, 1, 5), (30, 4, 8))


class Launching(unittest.TestCase):
    def test_commands_run_at_the_same_time(self) -> None:
        pipe = Path(self.enterContext(TemporaryDirectory()), "pipe")
        os.mkfifo(pipe)
        # Neither can end before the other has started.
        commands = [Command(["cat", pipe], {}), Command(["sh", "-c", 'echo met >"$0"', pipe], {})]
        [[line], []] = run_together(commands, 600)
        self.assertEqual(line.text, "met")

    def test_a_command_that_hangs_or_is_missing_fails(self) -> None:
        with self.assertRaisesRegex(Failed, "stopped after 0.1 s"):
            run_together([Command(["sleep", "infinity"], {})], 0.1)
        with self.assertRaisesRegex(Failed, "cannot start /no/launcher"):
            run_together([Command(["/no/launcher"], {})], 600)


class PeersClock(unittest.TestCase):
    def test_warm_up_is_left_out_and_ranks_agree_on_the_steps(self) -> None:
        seconds = iter([60, 0.5, 0.25, 0.125, 0.25, 0.5, 0.375, 1])

        def clock(_: Step, count: int) -> list[float]:
            return [next(seconds) for _ in range(count)]

        training = Training(lambda: None, 0, {8: 5}.__getitem__, 7, {})
        with redirect_stdout(io.StringIO()) as out:
            time_steps(training, Namespace(warm_up=3, steps=2, seconds=2), clock)
        first, report = out.getvalue().splitlines()
        self.assertEqual((first, json.loads(report)["median_step_ms"]), ("step 1", 375))


class Install(WithStandIns):
    def run_install(self, *peers: str, conda: str = "works") -> subprocess.CompletedProcess[str]:
        self.prepare({"conda": [conda]})
        command = [str(HERE / "../../bench/peers/install"), "--envs", f"{self.folder}/new", *peers]
        variables = os.environ | {"PATH": self.path, "MAMBA_EXE": str(self.folder / "conda")}
        return subprocess.run(command, env=variables, capture_output=True, text=True, check=False)

    def test_each_peer_is_installed_once_from_conda_forge_alone(self) -> None:
        self.assertNotEqual(self.run_install("torch", conda="crash").returncode, 0)
        self.assertEqual(self.run_install("horovod").returncode, 0)
        self.assertEqual(self.run_install().returncode, 0)
        for call, peer in zip(self.calls(), ("torch", "imported", "tensorflow"), strict=True):
            self.assertIn(f"{self.folder}/new/{peer}", call.words)
            self.assertTrue(call.has("--override-channels --channel conda-forge"))
            self.assertEqual(call.has("timm transformers"), peer == "imported")

    def test_an_unknown_peer_is_refused(self) -> None:
        result = self.run_install("torch", "jax")
        self.assertIn("there is no peer 'jax'", result.stderr)
        self.assertEqual((result.returncode, self.calls()), (2, []))


if __name__ == "__main__":
    run_cases()
