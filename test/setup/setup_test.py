"""The set-up scripts, against a mirror on loopback and on a cluster made of stand-in programs."""

import gzip
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import unittest
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FETCH = str(ROOT / "scripts/fetch-fashion-mnist")
DEBIAN_DATA = Path("/usr/share/datasets/fashion-mnist")
CACHE = Path(os.getenv("LOCKSTEP_CACHE") or Path.home() / ".cache/lockstep")
LABELS = "t10k-labels-idx1-ubyte.gz"
Result = subprocess.CompletedProcess[str]


class Mirror(BaseHTTPRequestHandler):
    files: dict[str, bytes]
    requests: list[str]
    cut_short = ""

    def do_GET(self) -> None:
        name = self.path[1:]
        self.requests.append(name)
        if name not in self.files:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", str(len(self.files[name])))
        self.end_headers()
        self.wfile.write(self.files[name][: 100 if name == self.cut_short else None])

    def log_message(self, format: str, *args: object) -> None:
        pass


class Scene(unittest.TestCase):
    """A home of its own, and a mirror that as yet has no files."""

    def setUp(self) -> None:
        self.home = Path(self.enterContext(tempfile.TemporaryDirectory())).resolve()
        Mirror.files, Mirror.requests, Mirror.cut_short = {}, [], ""
        server = self.enterContext(ThreadingHTTPServer(("127.0.0.1", 0), Mirror))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        self.addCleanup(server.shutdown)
        self.env = {
            "HOME": str(self.home),
            "PATH": os.environ["PATH"],
            "LOCKSTEP_FASHION_MNIST_URL": f"http://127.0.0.1:{server.server_port}",
        }

    def call(self, *command: str, code: int = 0, **env: str) -> Result:
        result = subprocess.run(
            command,
            env=self.env | env,
            cwd=self.home,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        self.assertEqual(result.returncode, code, result.stdout + result.stderr)
        return result


class FashionMnist(Scene):
    def setUp(self) -> None:
        super().setUp()
        copies = [f for f in (DEBIAN_DATA, CACHE / "fashion-mnist") if (f / LABELS).exists()]
        if not copies:
            self.skipTest("Fashion-MNIST is absent. Run scripts/fetch-fashion-mnist.")
        Mirror.files = {file.name: file.read_bytes() for file in copies[0].glob("*.gz")}
        self.folder = self.home / ".cache/lockstep/fashion-mnist"

    def kept(self) -> dict[str, bytes]:
        files = (file for file in self.folder.iterdir() if file.name != ".lock")
        return {file.name: file.read_bytes() for file in files}

    def test_two_at_once_and_a_later_call_download_each_file_once(self) -> None:
        # The published files differ from Debian's in their gzip headers.
        Mirror.files[LABELS] = gzip.compress(gzip.decompress(Mirror.files[LABELS]), 1)
        self.call("bash", "-c", '"$0" & "$0" && wait $!', FETCH)
        self.assertEqual(self.call(FETCH, SLURM_JOB_ID="7").stdout, f"{self.folder}\n")
        self.assertCountEqual(Mirror.requests, Mirror.files)
        self.assertTrue(self.kept() == Mirror.files)

    def test_a_bad_download_is_never_kept_and_a_damaged_file_is_replaced(self) -> None:
        self.folder = self.home / "a $(cache)/fashion-mnist"
        self.env["LOCKSTEP_CACHE"] = str(self.folder.parent)
        self.folder.mkdir(parents=True)
        sound = Mirror.files.pop(LABELS)
        for name, contents in Mirror.files.items():
            (self.folder / name).write_bytes(contents)
        self.assertIn("404", self.call(FETCH, code=1).stderr)
        Mirror.files[LABELS] = gzip.compress(gzip.decompress(sound)[:-1] + b"\x09")
        self.assertIn("wrong checksum", self.call(FETCH, code=1).stderr)
        Mirror.files[LABELS], Mirror.cut_short = sound, LABELS
        self.assertIn("download has failed", self.call(FETCH, code=1).stderr)
        self.assertNotIn(LABELS, list(self.kept()))

        Mirror.cut_short = ""
        (self.folder / LABELS).write_bytes(sound[:-1])
        self.call(FETCH)
        self.assertEqual(Mirror.requests, [LABELS] * 4)
        self.assertTrue(self.kept() == Mirror.files)

    def test_a_job_downloads_nothing(self) -> None:
        for variable in ("SLURM_JOB_ID", "OMPI_COMM_WORLD_RANK", "PMIX_RANK"):
            self.assertIn("login node", self.call("env", f"{variable}=0", FETCH, code=1).stderr)
        self.assertEqual(Mirror.requests, [])

    def test_train_app_reads_a_fetched_folder(self) -> None:
        self.env = dict(os.environ) | self.env
        train = [
            sys.argv[1],
            "--model",
            "mlp",
            "--steps",
            "1",
            "--device",
            "cpu",
            "--data-dir=here",
        ]
        self.assertIn("scripts/fetch-fashion-mnist", self.call(*train, code=2).stderr)
        self.call("env", "-u", "SLURM_JOB_ID", FETCH, "here")
        self.assertIn("val_accuracy", self.call(*train).stdout)


# The package manager brings Meson and Ninja. All three write down how they were called.
MICROMAMBA = r"""
echo "$*" >>~/fetched
mkdir -p "$5/bin"
ln -s ~/tools/* "$5/bin"
"""
MESON = r"""
echo "$*" >>~/configured
for folder; do [[ $folder != */build ]] || break; done
mkdir -p "$folder/meson-info"
touch "$folder"/{build.ninja,compile_commands.json,meson-info/intro-buildoptions.json}
"""
MPICC = r"""
case $1 in
  --showme:version) echo "mpicc: Open MPI 4.1.6 (Language: C)" ;;
  --showme:incdirs) echo ~/hwloc/include ~/mpi/include ;;
  --showme:libdirs) echo ~/hwloc/lib ~/mpi/lib ;;
esac
"""
SYSTEM = """bash cat curl dirname env flock grep gzip head ln mkdir mktemp nproc readlink realpath
    rm sed sha256sum touch"""


class Cluster(Scene):
    """A node with no apt, no compiler and no MPI."""

    def setUp(self) -> None:
        super().setUp()
        shutil.copytree(ROOT / "scripts", self.home / "lockstep/scripts")
        shutil.copy(ROOT / "environment.yml", self.home / "lockstep")
        self.write("bin/micromamba", MICROMAMBA)
        self.write("tools/meson", MESON)
        self.write("tools/ninja")
        self.write("tools/python3", "echo auto")
        for name in SYSTEM.split():
            (self.home / "bin" / name).symlink_to(str(shutil.which(name)))
        self.env["PATH"] = str(self.home / "bin")

    def write(self, name: str, body: str = "") -> None:
        file = self.home / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"#!/bin/bash\n{body}\n")
        file.chmod(0o755)

    def load_mpi(self, mpicc: str = MPICC) -> None:
        self.write("mpi/bin/mpicc", mpicc)
        self.write("mpi/bin/mpirun", 'echo "module\'s mpirun $*"')
        self.write("mpi/include/mpi.h")
        self.write("mpi/lib/libmpi.so")
        self.env["PATH"] += f":{self.home}/mpi/bin"

    def setup(self, *options: str, code: int = 0, **env: str) -> Result:
        return self.call("lockstep/scripts/setup", *options, code=code, **env)

    def calls(self, log: str) -> list[list[str]]:
        lines = (self.home / log).read_text().splitlines() if (self.home / log).exists() else []
        return [line.split() for line in lines]

    def test_all_comes_from_conda_forge_once(self) -> None:
        out = self.setup("-Dcpu_arch=x86-64-v3").stdout
        self.assertIn("Open MPI from conda-forge", out)
        self.assertIn(f"source {self.home}/lockstep/deps/activate", out)
        self.setup(SLURM_JOB_ID="7")
        [fetched], [configured] = self.calls("fetched"), self.calls("configured")
        self.assertLess({"gxx=15", "openmpi=5", "catch2=3", "--override-channels"}, set(fetched))
        self.assertNotIn("cudnn", fetched)
        self.assertIn("-Dcpu_arch=x86-64-v3", configured)
        found = self.call("bash", "-c", "source lockstep/deps/activate && type -P meson").stdout
        self.assertEqual(found, f"{self.home}/lockstep/deps/conda/bin/meson\n")

    def test_a_loaded_open_mpi_is_preferred_and_remembered(self) -> None:
        self.setup()
        self.load_mpi()
        self.assertIn(f"4.1.6, found at {self.home}/mpi/bin/mpicc", self.setup().stdout)
        self.assertNotIn("openmpi=5", self.calls("fetched")[1])
        self.assertIn("--wipe", self.calls("configured")[1])
        description = (self.home / "lockstep/deps/pkgconfig/ompi-c.pc").read_text()
        self.assertIn(f"Libs: -L{self.home}/mpi/lib ", description)
        unloaded = self.call("lockstep/scripts/run", PATH=str(self.home / "bin"))
        self.assertIn("module's mpirun", unloaded.stdout)
        self.assertEqual(len(self.calls("fetched")), 2)

    def test_a_loaded_cuda_gets_what_it_lacks_and_a_compiler_that_it_takes(self) -> None:
        self.write("cuda/bin/nvcc", "echo Cuda compilation tools, release 12.4, V12.4.131")
        self.write("cuda/include/crt/host_config.h", "#if __GNUC__ > 13")
        self.write("nccl/include/nccl.h")
        self.write("nccl/lib/libnccl.so")
        self.setup(CUDA_HOME=f"{self.home}/cuda", LD_LIBRARY_PATH=f"{self.home}/nccl/lib")
        fetched = set(self.calls("fetched")[0])
        self.assertLess({"gxx=13", "cuda-version=12.4", "cudnn"}, fetched)
        self.assertFalse({"nccl", "cuda-nvcc"} & fetched)
        activation = (self.home / "lockstep/deps/activate").read_text()
        self.assertIn(f"CPATH={self.home}/nccl/include", activation)
        self.assertIn(f" PATH={self.home}/cuda/bin", activation)

    def test_a_node_with_a_gpu_gets_cuda_or_a_warning(self) -> None:
        self.write("bin/nvidia-smi")
        self.assertIn("has a GPU, but", self.setup("-Dcuda=disabled").stderr)
        self.setup("-Dcuda=auto")
        self.assertEqual(["cuda-nvcc" in call for call in self.calls("fetched")], [False, True])

    def test_the_download_has_curl_from_conda_forge_or_asks_for_it(self) -> None:
        curl = self.home / "bin/curl"
        curl.rename(self.home / "tools/curl")
        self.assertIn("needs curl", self.call(FETCH, code=1).stderr)
        self.setup()
        self.assertIn("curl", self.calls("fetched")[0])
        activated = self.call("bash", "-c", 'source lockstep/deps/activate && "$0"', FETCH, code=1)
        self.assertIn("404", activated.stderr)

    def test_refusals_give_the_remedy_and_fetch_nothing(self) -> None:
        self.assertIn("on the login node", self.setup(code=1, SLURM_JOB_ID="7").stderr)
        self.assertIn("Usage", self.setup("--cuda", code=2).stderr)
        (self.home / "bin/micromamba").unlink()
        self.assertIn("neither micromamba, mamba nor conda", self.setup(code=1).stderr)
        self.write("bin/conda", MICROMAMBA)
        self.load_mpi("echo gcc: error: unrecognized option; exit 1")
        self.assertIn("is not Open MPI", self.setup(code=1).stderr)
        self.assertEqual(self.calls("fetched"), [])


if __name__ == "__main__":
    outcome = unittest.main(argv=sys.argv[:1] + sys.argv[2:], exit=False).result
    failed, skipped = len(outcome.failures + outcome.errors), len(outcome.skipped)
    # scripts/checks/count_cases.py reads this line.
    passed = outcome.testsRun - failed - skipped
    print(f"test cases: passed={passed} failed={failed} skipped={skipped}")
    sys.exit(failed > 0)
