"""How jobs choose and load modules. TRAIN_APP is the program, and CPU_ARCH its build's option.

Other processors are qemu's, so an instruction that leaks out of a module would end the job.
"""

import json
import os
import platform
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

APP = Path(os.environ["TRAIN_APP"])
# Each module's file, by name.
MODULES = {file.stem.rpartition("-")[2]: file for file in APP.parent.glob("liblockstep-*.so")}
HAS_ALL = os.environ["CPU_ARCH"] == "all" and platform.machine() == "x86_64"
HAS_QEMU = shutil.which("qemu-x86_64") is not None and platform.machine() == "x86_64"
HAS_AVX2 = " avx2 " in Path("/proc/cpuinfo").read_text(encoding="utf-8")
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe"]
TRAIN = ["--data", "synthetic", "--steps", "2", "--batch-size", "4", "--threads", "1"]
EXACT = ["--model", "cnn", *TRAIN, "--exact", "--micro-batch", "2"]
Command = list[str | Path]


def forcing(module: str) -> Command:
    return ["env", f"LOCKSTEP_CPU_MODULE={module}", APP]


def emulating(processor: str, app: Path = APP) -> Command:
    return ["qemu-x86_64", "-cpu", processor, app]


def on_ranks(ranks: list[Command], options: list[str]) -> Command:
    words = [word for rank in ranks for word in (":", "-np", "1", *rank, *options)]
    return [*MPIRUN, *words[1:]]


class Jobs(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def output(self, command: Command, status: int = 0) -> str:
        result = subprocess.run(
            command, cwd=self.folder, capture_output=True, text=True, timeout=600, check=False
        )
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        return result.stdout + result.stderr

    def best_module(self) -> str:
        return str(re.findall(r"device cpu \((\w+)", self.output([APP, "doctor"]))[0])

    def copy_of_build(self) -> Command:
        for file in (APP, *MODULES.values(), *APP.parent.glob("liblockstep.so.*[0-9]")):
            shutil.copy(file, self.folder)
        search_path = f"{self.folder}:{os.getenv('LD_LIBRARY_PATH', '')}"
        return ["env", f"LD_LIBRARY_PATH={search_path}", self.folder / APP.name]

    def weights(self, run: str) -> bytes:
        return (self.folder / run / "model.safetensors").read_bytes()

    def test_a_module_exports_only_its_table(self) -> None:
        for name, file in MODULES.items():
            symbols = self.output(["nm", "-D", "--defined-only", "--format=just-symbols", file])
            kind = "cuda" if name == "cuda" else "cpu"
            self.assertEqual(symbols.split(), [f"lockstep_{kind}_module"])

    def test_a_cpu_job_loads_one_module_and_no_cuda(self) -> None:
        job: Command = [APP, "--model", "mlp", *TRAIN, "--device", "cpu"]
        log = self.output(["env", "LD_DEBUG=libs", *job])
        started = "\n".join(re.findall(r"calling init: .*/(.*)", log))
        self.assertEqual(started.count("liblockstep-"), 1)
        self.assertNotRegex(started, "libcudart|libcudnn|libcublas|libnccl")

    def test_an_unknown_module_is_refused(self) -> None:
        self.assertIn("this build has only", self.output([*forcing("sse9"), "doctor"], 2))

    def test_a_damaged_module_is_refused(self) -> None:
        app = self.copy_of_build()
        self.output([*app, "doctor"])
        file = self.folder / MODULES[self.best_module()].name
        sound = file.read_bytes()
        before, note, after = sound.partition(b"\3\0\0\0GNU\0")
        file.write_bytes(before + note + bytes([after[0] ^ 1]) + after[1:])
        self.assertIn("is from another build", self.output([*app, "doctor"], 2))
        file.write_bytes(sound[:8192])
        self.assertIn("is missing or unreadable", self.output([*app, "doctor"], 2))
        file.unlink()
        self.assertIn("is missing or unreadable", self.output([*app, "doctor"], 2))

    @unittest.skipUnless(HAS_QEMU and not HAS_ALL, "needs qemu, and a build with one module")
    def test_an_older_processor_is_told_what_it_lacks(self) -> None:
        if self.best_module() == "generic":
            self.skipTest("every processor runs this build")
        output = self.output([*emulating("Nehalem"), "doctor"], 2)
        self.assertIn("was built for a processor with avx,", output)

    @unittest.skipUnless(HAS_QEMU and HAS_ALL, "needs qemu and all modules")
    def test_each_processor_takes_its_best(self) -> None:
        for processor, module in (("qemu64", "generic"), ("Haswell", "avx2")):
            output = self.output([*emulating(processor), "--model", "mlp", *TRAIN])
            self.assertIn(f"device cpu ({module})", output)
        forced: Command = ["env", "LOCKSTEP_CPU_MODULE=avx512", *emulating("Haswell"), "doctor"]
        self.assertIn("this processor lacks avx512f", self.output(forced, 2))

    @unittest.skipUnless(HAS_ALL and HAS_AVX2, "needs all modules, and AVX2")
    def test_ranks_with_different_modules_stay_identical(self) -> None:
        ranks = [forcing("generic"), forcing("avx2")]
        roster = self.output(on_ranks(ranks, ["doctor"]))
        self.assertRegex(roster, r" 0 .* cpu \(generic\).*\n +1 .* cpu \(avx2\)")
        self.output(on_ranks(ranks, ["--model", "cnn", *TRAIN, "--out", "run"]))
        summary = json.loads((self.folder / "run/summary.json").read_bytes())
        self.assertEqual(summary["replica_hashes"], summary["replica_hashes"][:1] * 2)

    @unittest.skipUnless(HAS_ALL and HAS_AVX2, "needs all modules, and AVX2")
    def test_exact_takes_the_best_common_module(self) -> None:
        output = self.output(on_ranks([[APP], forcing("generic")], [*EXACT, "--out", "mixed"]))
        self.assertIn("device cpu (generic), ", output)
        self.output([*forcing("generic"), *EXACT, "--out", "alone"])
        self.assertEqual(self.weights("mixed"), self.weights("alone"))

        refusal = self.output(on_ranks([forcing("avx2"), forcing("generic")], EXACT), 2)
        self.assertIn("--exact needs a CPU module that all ranks have", refusal)

    def test_exact_forgoes_extensions_that_one_rank_lacks(self) -> None:
        if self.best_module() != "avx512":
            self.skipTest("needs AVX-512")
        without: Command = ["env", "ONEDNN_MAX_CPU_ISA=AVX512_CORE", APP]
        self.assertIn("device cpu (avx512), ", self.output(on_ranks([[APP], without], EXACT)))

    def test_a_job_computes_in_fp32_if_one_rank_lacks_bf16(self) -> None:
        ranks: list[Command] = [[APP], ["env", "ONEDNN_MAX_CPU_ISA=AVX2", APP]]
        job = ["--model", "resnet20", *TRAIN, "--device", "cpu"]
        output = self.output(on_ranks(ranks, [*job, "--precision", "bf16", "--out", "asked"]))
        self.assertIn("has no fast bf16, so the job computes in fp32", output)
        self.output(on_ranks(ranks, [*job, "--out", "plain"]))
        self.assertEqual(self.weights("asked"), self.weights("plain"))

    def test_the_report_suggests_bf16_just_where_it_would_run(self) -> None:
        job: Command = [APP, "--model", "cnn", *TRAIN, "--device", "cpu", "--steps", "30"]
        in_bf16 = self.output([*job, "--precision", "bf16"])
        self.assertNotIn("try --precision bf16", in_bf16)
        self.assertEqual(", bf16)" in in_bf16, "computes in fp32" not in in_bf16)
        in_fp32 = self.output(job)
        gains = ", bf16)" in in_bf16 and "compute is the bottleneck" in in_fp32
        self.assertEqual("try --precision bf16" in in_fp32, gains)


if __name__ == "__main__":
    unittest.main()
