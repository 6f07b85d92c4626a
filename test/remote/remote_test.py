"""Jobs that read from SeaweedFS. TRAIN_APP is the program, and STORE_SHARDS the files of a format.

Every job has its own HOME, and is told of a server on loopback for both kinds of bucket.
"""

import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import unittest
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import store_data as data
from store_rig import (
    KEY,
    SECRET,
    Answer,
    Fault,
    Proxy,
    Request,
    Store,
    clean_environment,
    find_weed,
    one_in_ten,
    seaweedfs,
)

APP = Path(os.environ["TRAIN_APP"]).resolve()
WEED = find_weed(APP.parent)
SHARDS = int(os.getenv("STORE_SHARDS", "25"))
PICTURES = Path(__file__).resolve().parents[1] / "data/files/hdf5/pictures.h5"
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
COMMON = ["--device", "cpu", "--threads", "1"]
# With --exact, any number of ranks gives the same bytes.
EXACT_MLP = ["--model", "mlp", "--batch-size", "240", "--exact", "--micro-batch", "80"]
MLP = [*EXACT_MLP, "--epochs", "2"]
SKIPPING = ["--model", "mlp", "--epochs", "1", "--skip-bad", "9999"]
KEYS = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
NO_KEYS = dict.fromkeys(KEYS, "")
NO_CACHE = {"LOCKSTEP_CACHE_SIZE": "0"}
SMALL_CACHE = {"LOCKSTEP_CACHE_SIZE": "4M"}
FAILED, BAD_INPUT, STOPPED = 1, 2, 75


class StoreTest(unittest.TestCase):
    disk: ClassVar[Path]
    store: ClassVar[Store]
    # The weights that some options give from the disk.
    expected: ClassVar[dict[tuple[str, ...], bytes]] = {}

    @classmethod
    def setUpClass(cls) -> None:
        assert WEED is not None
        root = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.store = cls.enterClassContext(seaweedfs(WEED, root / "server"))
        cls.disk = root / "disk"
        small = data.examples(2500, 8)
        data.write_shards(cls.disk / "records", "{:04}.tfrecord", data.tfrecord, small, SHARDS)
        data.write_shards(cls.disk / "tars", "part-{:04}.tar", data.webdataset, small, SHARDS)
        data.write_shards(cls.disk / "tables", "{:04}.csv", data.csv, small, SHARDS)
        data.write_shards(cls.disk / "arrays", "x{:04}.npy", data.npy_inputs, small, SHARDS)
        data.write_shards(cls.disk / "arrays", "y{:04}.npy", data.npy_labels, small, SHARDS)
        (cls.disk / "hdf5").mkdir()
        for index in range(SHARDS):
            shutil.copy(PICTURES, cls.disk / f"hdf5/{index:04}.h5")
        data.write_images(cls.disk / "images", small)
        data.write_shards(cls.disk / "few", "{}.tfrecord", data.tfrecord, small[:480], 3)
        data.write_shards(cls.disk / "large", "{}.tar", data.webdataset, data.examples(3000, 40), 4)
        cls.store.upload(cls.disk, "private")
        for name in ("few", "large"):
            cls.store.upload(cls.disk / name, f"public/{name}")

    def setUp(self) -> None:
        self.home = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.proxy = self.enterContext(Proxy(self.store))

    def job(
        self,
        words: Sequence[str | Path],
        ranks: int = 1,
        status: int = 0,
        env: dict[str, str] | None = None,
    ) -> str:
        places = {
            "AWS_ENDPOINT_URL": self.proxy.url,
            "STORAGE_EMULATOR_HOST": self.proxy.url,
            "AWS_SHARED_CREDENTIALS_FILE": str(self.home / "credentials"),
            "AWS_CONFIG_FILE": str(self.home / "config"),
            "LOCKSTEP_CACHE": str(self.home / "cache"),
            "LOCKSTEP_RETRY_SECONDS": "60",
        }
        launcher = [*MPIRUN, "-np", str(ranks)] if ranks > 1 else []
        result = subprocess.run(
            [*launcher, APP, *words, *([] if words[0] == "data" else COMMON)],
            cwd=self.home,
            env=clean_environment(self.home) | places | KEYS | (env or {}),
            capture_output=True,
            text=True,
            timeout=600,
            check=False,
        )
        output = result.stdout + result.stderr
        self.assertEqual(result.returncode, status, output)
        self.assertNotIn(SECRET, output)
        return output

    def weights(self, run: str = "run") -> bytes:
        return (self.home / run / "model.safetensors").read_bytes()

    def from_disk(self, *words: str) -> bytes:
        """The weights that these options give, with each {} replaced by the folder on the disk."""
        if words not in self.expected:
            shutil.rmtree(self.home / "disk", ignore_errors=True)
            self.job([*(word.replace("{}", str(self.disk)) for word in words), "--out", "disk"])
            self.expected[words] = self.weights("disk")
        return self.expected[words]

    def check_few(self, *urls: str, env: dict[str, str] | None = None, ranks: int = 1) -> str:
        """Trains on a copy of the folder `few`, without help from an earlier job."""
        for folder in ("run", "cache"):
            shutil.rmtree(self.home / folder, ignore_errors=True)
        output = self.job([*MLP, "--data", *urls, "--out", "run"], ranks, env=env)
        self.assertTrue(self.weights() == self.from_disk(*MLP, "--data", "{}/few"))
        return output

    def refusal(self, url: str, env: dict[str, str] | None = None) -> str:
        return self.job([*MLP, "--data", url, "--out", "refused"], status=BAD_INPUT, env=env)

    def assert_nowhere(self, secret: str, output: str) -> None:
        self.assertNotIn(secret, output)
        for file in self.home.rglob("*"):
            if file.is_file() and file.name not in ("credentials", "token", "job.toml"):
                self.assertNotIn(secret.encode(), bytes(file) + file.read_bytes(), file)

    # --- The same training as from a disk

    def check_same_bytes(self, *words: str) -> None:
        """Three ranks start, one goes on with an empty cache, and three finish."""
        self.proxy.rule = one_in_ten(seed=1)
        job = [*(word.replace("{}", "s3://private") for word in words), "--out", "run"]
        self.job([*job, "--stop-at-step", "4"], ranks=3, status=STOPPED)
        shutil.rmtree(self.home / "cache")
        self.job([*job, "--stop-at-step", "13"], status=STOPPED)
        self.job(job, ranks=3)
        self.assertTrue(self.weights() == self.from_disk(*words))
        self.assertGreater(len(self.proxy.faults), 0)

    def test_tfrecord_trains_to_the_same_bytes(self) -> None:
        self.check_same_bytes(*MLP, "--data", "{}/records", "--val-split", "0.1")

    def test_webdataset_trains_to_the_same_bytes(self) -> None:
        self.check_same_bytes(*MLP, "--data", f"{{}}/tars/part-{{0000..{SHARDS - 1:04}}}.tar")

    def test_csv_trains_to_the_same_bytes(self) -> None:
        self.check_same_bytes(*MLP, "--data", "{}/tables/*.csv", "--val-split", "0.1")

    def test_images_train_to_the_same_bytes(self) -> None:
        self.check_same_bytes(*MLP, "--data", "{}/images/")

    def test_npy_trains_to_the_same_bytes(self) -> None:
        self.check_same_bytes(*MLP, "--data", "{}/arrays/x*", "--labels", "{}/arrays/y*")

    def test_hdf5_trains_to_the_same_bytes(self) -> None:
        # Each file has 12 examples, so an epoch has ten steps.
        sizes = ["--batch-size", f"{SHARDS * 6 // 5}", "--micro-batch", f"{SHARDS * 2 // 5}"]
        self.check_same_bytes(*MLP, *sizes, "--data", "{}/hdf5")

    def test_text_jsonl_and_gzipped_files_train_to_the_same_bytes(self) -> None:
        folder = self.disk / "other"
        (folder / "lines").mkdir(parents=True)
        lines = [f"line {number} has {number * number} in it" for number in range(2000)]
        (folder / "a.txt").write_text("\n".join(lines))
        for name, some in (("a", lines[:40]), ("b", lines[40:80]), ("c", lines[80:90])):
            rows = "".join(json.dumps({"text": line}) + "\n" for line in some)
            (folder / f"lines/{name}.jsonl").write_text(rows)
        (folder / "a.csv.gz").write_bytes(gzip.compress(data.csv(data.examples(500, 2))))
        self.store.upload(folder, "private/other")
        self.proxy.rule = one_in_ten(seed=2)
        gpt = ["--model", "gpt-nano", "--context", "32", "--batch-size", "2", "--steps", "2"]
        for index, words in enumerate(
            (
                [*gpt, "--data", "{}/other/a.txt"],
                [*gpt, "--data", "{}/other/lines", "--val-data", "{}/other/lines/c.jsonl"],
                [*MLP, "--data", "{}/other/a.csv.gz"],
            )
        ):
            with self.subTest(words=words):
                self.job([*(w.replace("{}", "s3://private") for w in words), "--out", f"{index}"])
                self.assertTrue(self.weights(f"{index}") == self.from_disk(*words))

    def test_a_run_moves_from_a_disk_to_a_store_and_is_evaluated_there(self) -> None:
        job = [*MLP, "--val-split", "0.1", "--out", "run"]
        self.job([*job, "--data", self.disk / "few", "--stop-at-step", "1"], status=STOPPED)
        self.job([*job, "--data", "s3://private/few"])
        expected = self.from_disk(*MLP, "--val-split", "0.1", "--data", "{}/few")
        self.assertTrue(self.weights() == expected)
        self.assertIn(
            "accuracy", self.job(["eval", "run", "--data", "s3://private/few/0.tfrecord"])
        )

    def test_init_takes_a_file_a_folder_and_a_web_servers_url(self) -> None:
        weights = self.from_disk(*MLP, "--data", "{}/few")
        (self.disk / "weights").mkdir()
        (self.disk / "weights/model.safetensors").write_bytes(weights)
        self.store.upload(self.disk / "weights", "public/weights")
        job = [*MLP, "--data", str(self.disk / "few")]
        expected = self.from_disk(*job, "--init", "{}/weights")
        self.assertTrue(expected != weights)
        web = f"{self.proxy.url}/public/weights/model.safetensors?token=hush"
        for index, url in enumerate(("s3://public/weights", "gs://public/weights/", web)):
            with self.subTest(url=url):
                words = [*job, "--init", url, "--out", f"{index}"]
                output = self.job([*words, "--stop-at-step", "1"], status=STOPPED)
                output += self.job(words, ranks=2 if index == 0 else 1)
                self.assertTrue(self.weights(f"{index}") == expected)
                self.assert_nowhere("hush", output)
        output = self.job([*job, "--init", "s3://public/none.safetensors"], status=BAD_INPUT)
        self.assertIn("s3://public/none.safetensors: there is no such object", output)

    # --- Listing and the cache

    def test_patterns_find_what_they_find_on_a_disk(self) -> None:
        self.store.send("PUT", "private/few/sub/")
        for junk in ("few/.hidden.tfrecord", "few/__MACOSX/a.tfrecord", "fewer/README"):
            self.store.send("PUT", f"private/{junk}", b"junk")
        for pattern in ("few", "few/[0-2].tf*", "few/{2,0,1}.tfrecord", "fe?", "{few,none*}/*"):
            with self.subTest(pattern=pattern):
                self.check_few(f"s3://private/{pattern}")

    def test_one_rank_lists_and_follows_every_page(self) -> None:
        self.assertIn(
            "examples: 2500", self.job(["data", "--data", "s3://private/images"], ranks=3)
        )
        pages = [request.path for request in self.proxy.requests if request.is_listing]
        self.assertGreaterEqual(len(pages), 3)
        self.assertEqual(len(pages), len(set(pages)))
        self.assertLessEqual(len(self.proxy.connections), 3 * 33)

    def test_a_host_fetches_each_byte_once_and_then_nothing(self) -> None:
        size = data.bytes_in(self.disk / "large")
        job = [*MLP, "--data", "s3://private/large/", "--out", "run"]
        self.job([*job, "--stop-at-step", "20"], ranks=3, status=STOPPED)
        self.assertEqual(self.proxy.take_bytes(), size)
        self.job(job, ranks=2)
        self.assertEqual(self.proxy.take_bytes(), 0)

    def test_a_full_cache_keeps_its_bound_its_blocks_and_the_index(self) -> None:
        size, bound = data.bytes_in(self.disk / "large"), 4 << 20
        env = SMALL_CACHE
        self.job(["data", "--data", "s3://public/large/"], env=env)
        job = [*MLP, "--data", "s3://private/large/", "--out", "run"]
        self.job([*job, "--stop-at-step", "13"], ranks=3, status=STOPPED, env=env)
        self.proxy.take_bytes()
        self.job(job, ranks=3, env=env)
        # The other data set has made way, and the second epoch and the start get all the rest.
        self.assertLess(self.proxy.take_bytes(), size)
        self.assertLessEqual(data.bytes_in(self.home / "cache"), bound)
        self.assertTrue(self.weights() == self.from_disk(*MLP, "--data", "{}/large"))

    def test_a_restart_does_not_scan_again(self) -> None:
        header = ",".join(f"x{column}" for column in range(49))
        rows = [f"{y},{','.join(str(p / 7) for p in x)}\n" for y, x in data.examples(12000, 7)]
        (self.disk / "wide").mkdir()
        (self.disk / "wide/a.csv").write_text("".join([f"label,{header}\n", *rows]))
        self.store.upload(self.disk / "wide", "private/wide")
        for name in ("large", "wide"):
            with self.subTest(data=name):
                size = data.bytes_in(self.disk / name)
                job = [*EXACT_MLP, "--data", f"s3://private/{name}/", "--steps", "1"]
                self.job([*job, "--out", f"{name}-1"], env=SMALL_CACHE)
                self.assertGreaterEqual(self.proxy.take_bytes(), size)
                self.job([*job, "--out", f"{name}-2"], env=SMALL_CACHE, ranks=2)
                self.assertLess(self.proxy.take_bytes(), size / 4)
                self.assertTrue(self.weights(f"{name}-1") == self.weights(f"{name}-2"))

    def test_a_cache_that_a_crash_has_cut_is_mended(self) -> None:
        self.check_few("s3://private/few")
        for file in (self.home / "cache").glob("*/*/*"):
            os.truncate(file, file.stat().st_size // 2)
        self.job([*MLP, "--data", "s3://private/few", "--out", "again"])
        self.assertTrue(self.weights("again") == self.weights())

    def test_a_replaced_object_is_not_read_from_the_cache(self) -> None:
        for seed in (1, 2):
            (self.home / "a.tfrecord").write_bytes(data.tfrecord(data.examples(300, 8, seed)))
            self.store.send(
                "PUT", "private/new/a.tfrecord", (self.home / "a.tfrecord").read_bytes()
            )
            self.job([*MLP, "--data", "s3://private/new/", "--out", f"{seed}"])
        self.job([*MLP, "--data", "a.tfrecord", "--out", "run"])
        self.assertTrue(self.weights("1") != self.weights("2") == self.weights())

    # --- Credentials and secrets

    def test_keys_come_from_a_profile_and_a_public_bucket_needs_none(self) -> None:
        self.check_few("s3://public/few", env=NO_KEYS)
        self.assertFalse(any("authorization" in r.headers for r in self.proxy.requests))
        (self.home / "credentials").write_text(
            "[default]\naws_access_key_id = other\naws_secret_access_key = wrong\n"
            f"[lab]\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n"
        )
        output = self.check_few("s3://private/few", env=NO_KEYS | {"AWS_PROFILE": "lab"})
        self.assert_nowhere(SECRET, output)
        self.assertIn("the profile default", self.refusal("s3://private/few/", NO_KEYS))

    def test_gs_takes_hmac_keys_or_a_token_that_is_renewed_or_nothing(self) -> None:
        self.check_few("gs://public/few/*")
        self.assertFalse(any("authorization" in r.headers for r in self.proxy.requests))
        hmac_keys = {"GS_ACCESS_KEY_ID": KEY, "GS_SECRET_ACCESS_KEY": SECRET}
        self.check_few("gs://private/few/*", env=NO_KEYS | hmac_keys)

        token = self.home / "token"
        token.write_text("ya29.expired\n")

        def wants_token(request: Request) -> Fault | None:
            if request.headers.pop("authorization") == "Bearer ya29.current":
                return None
            token.write_text("ya29.current\n")
            return Answer(401)

        self.proxy.rule = wants_token
        env = {"CLOUDSDK_AUTH_ACCESS_TOKEN_FILE": str(token)}
        self.assert_nowhere("ya29", self.check_few("gs://public/few/*", env=env))

    def test_a_buckets_region_is_learnt(self) -> None:
        def elsewhere(request: Request) -> Fault | None:
            is_right = "/eu-north-1/" in request.headers["authorization"]
            return None if is_right else Answer(301, {"x-amz-bucket-region": "eu-north-1"})

        self.proxy.rule = elsewhere
        self.check_few("s3://private/few")

    def test_a_signed_query_reaches_only_its_server(self) -> None:
        def wants_signature(request: Request) -> Fault | None:
            request.path, _, query = request.path.partition("?")
            if query == "sig=hush%2B1&se=2":
                return None
            return Answer(403, body=f"<Error><Code>Denied</Code><Sent>{query}</Sent>".encode())

        self.proxy.rule = wants_signature
        url = f"{self.proxy.url}/public/few/{{0..2}}.tfrecord?sig=hush%2B1&se=2"
        output = self.check_few(url, ranks=2)
        (self.home / "job.toml").write_text(f"data = '{url}'\n")
        output += self.job([*MLP, "--config", "job.toml", "--stop-at-step", "1"], status=STOPPED)
        output += self.job([*MLP, f"--data={url}", "--stop-at-step", "1"], status=STOPPED)
        output += self.job([*MLP, url], status=BAD_INPUT)
        output += self.refusal(url.replace("se=2", "se=3"))
        self.assertIn("Its signature may have expired", output)
        output += self.refusal(url.replace("//", "//me:hush@"))
        output += self.refusal(f" {url}") + self.refusal(url.removeprefix("http://"))
        output += self.job(["--config", "run/config.toml", "--out", "again"], status=BAD_INPUT)
        self.assertIn("Give the whole URL again", output)
        self.assert_nowhere("hush", output)

    def test_no_credentials_follow_a_redirect_to_another_server(self) -> None:
        other = self.enterContext(Proxy(self.store))
        self.proxy.rule = lambda request: Answer(
            307, {"Location": other.url + request.path.partition("?sig")[0]}
        )
        self.check_few("s3://public/few", env={"AWS_SESSION_TOKEN": "hush"})
        self.check_few("gs://public/few", env={"GOOGLE_OAUTH_ACCESS_TOKEN": "hush"})
        self.check_few(f"{self.proxy.url}/public/few/{{0..2}}.tfrecord?sig=hush")
        self.assertIn("hush", str(self.proxy.requests))
        for secret in ("hush", "authorization", KEY):
            self.assertNotIn(secret, str(other.requests))

        self.proxy.rule = lambda request: Answer(302, {"Location": request.path})
        self.assertIn("redirects more than", self.refusal("s3://public/few/"))
        self.proxy.rule = lambda _: Answer(302, {"Location": (self.home / "a").as_uri()})
        self.assertIn("is not followed", self.refusal("s3://public/few/"))

    @unittest.skipUnless(shutil.which("openssl"), "openssl makes the certificate")
    def test_certificates_are_verified(self) -> None:
        pem = self.home / "server.pem"
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
        names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", str(pem), "-out", str(pem)]
        subprocess.run(["openssl", *request.split(), *names], check=True, capture_output=True)
        secure = self.enterContext(Proxy(self.store, pem))
        env = {"AWS_ENDPOINT_URL": secure.url}
        self.assertIn("certificate cannot be verified", self.refusal("s3://private/few/", env))
        self.assertEqual(secure.requests, [])
        env["CURL_CA_BUNDLE"] = str(pem)
        self.check_few("s3://private/few", env=env)
        secure.rule = lambda sent: Answer(302, {"Location": self.proxy.url + sent.path})
        self.assertIn("is not followed", self.refusal("s3://public/few/", env))

    # --- Failures

    def test_refusals_name_the_object_and_the_remedy(self) -> None:
        web = f"{self.proxy.url}/public/few"
        wrong = {"AWS_SECRET_ACCESS_KEY": "wrong"}
        for url, env, words in (
            ("s3://private/few/7.tfrecord", {}, "no such object.*Check the name"),
            ("s3://private/few/7*", {}, "matches no file"),
            ("s3://nobody/", {}, "no such bucket.*Check the name"),
            ("s3://private/few/0.tfrecord", NO_KEYS, "denied.*403.*Set AWS_ACCESS_KEY_ID"),
            ("s3://private/few/", wrong, "denied.*SignatureDoesNotMatch.*from AWS_ACCESS_KEY_ID"),
            ("gs://private/few/", {}, "denied.*GOOGLE_OAUTH_ACCESS_TOKEN"),
            (f"{web}/7.tfrecord", {}, "no such object.*404"),
            (f"{web}/", {}, "cannot list.*range"),
        ):
            with self.subTest(url=url):
                self.assertRegex(self.refusal(url, env), f"{re.escape(url)}.*{words}")
        output = self.job([*MLP, "--data", "synthetic", "--out", "s3://public/a"], status=BAD_INPUT)
        self.assertIn("--out takes no URL", output)

    def test_a_server_that_ignores_ranges_is_read_rightly(self) -> None:
        def drop_range(request: Request) -> Fault | None:
            request.headers.pop("range", "")
            return flaky(request)

        flaky = one_in_ten(seed=3)
        self.proxy.rule = drop_range
        expected = self.from_disk(*MLP, "--data", "{}/large")
        web = f"{self.proxy.url}/public/large/{{0..3}}.tar"
        for index, (url, env) in enumerate(((web, {}), (web, NO_CACHE), ("s3://public/large", {}))):
            self.job([*MLP, "--data", url, "--out", f"{index}"], env=env)
            self.assertTrue(self.weights(f"{index}") == expected)

    def test_a_server_that_sends_other_bytes_is_refused(self) -> None:
        def shift(request: Request) -> None:
            request.headers["range"] = "bytes=5-"

        self.proxy.rule = shift
        output = self.job([*MLP, "--data", "s3://public/few/"], status=FAILED)
        self.assertIn("other bytes than were asked for", output)

    def test_an_outage_trips_no_watchdog_and_a_long_one_saves_and_stops(self) -> None:
        # The job writes this file just before its first step.
        trains = self.home / "run/model.json"
        job = [*MLP, "--no-shuffle", "--data", "s3://private/large/", "--out", "run"]
        began: list[float] = []

        def outage(request: Request) -> Fault | None:
            if not trains.exists() or not request.path.endswith("3.tar"):
                return None
            began.append(time.monotonic())
            return "stall" if len(began) == 1 else Answer(503, body=b"<Code>SlowDown</Code>")

        self.proxy.rule = outage
        env = NO_CACHE | {"LOCKSTEP_RETRY_SECONDS": "7"}
        output = self.job([*job, "--timeout", "3s"], ranks=3, status=FAILED, env=env)
        self.assertRegex(output, r"s3://private/large/3.tar: gave up after 7 s.*503 \(SlowDown\)")
        self.assertNotIn("stall", output)
        self.assertTrue(list((self.home / "run/checkpoints").iterdir()), output)
        self.proxy.rule = lambda _: None
        self.job(job)
        self.assertTrue(
            self.weights() == self.from_disk(*MLP, "--no-shuffle", "--data", "{}/large")
        )

    def test_a_request_without_an_answer_is_tried_again(self) -> None:
        self.proxy.rule = lambda _: "stall" if len(self.proxy.requests) == 2 else None
        self.check_few("s3://private/few/", env={"LOCKSTEP_RETRY_SECONDS": "8"})
        self.assertEqual(self.proxy.faults, ["stall"])

    def test_an_object_that_changes_or_is_denied_in_mid_run_stops_the_job(self) -> None:
        self.store.upload(self.disk / "large", "private/moving")
        original = (self.disk / "large/2.tar").read_bytes()
        trains = self.home / "run/model.json"
        replaced: list[bool] = []

        def replace(_: Request) -> None:
            if trains.exists() and not replaced:
                self.store.send("PUT", "private/moving/2.tar", original[:-1] + b"\1")
                replaced.append(True)

        self.proxy.rule = replace
        job = [*SKIPPING, "--data", "s3://private/moving/", "--out", "run"]
        output = self.job(job, ranks=3, status=FAILED, env=NO_CACHE)
        self.assertIn("s3://private/moving/2.tar: the object has changed", output)

        trains = self.home / "images/model.json"
        self.proxy.rule = lambda _: Answer(403) if trains.exists() else None
        job = [*SKIPPING, "--data", "s3://private/images/", "--out", "images"]
        output = self.job(job, ranks=2, status=FAILED, env=NO_CACHE)
        self.assertRegex(output, "s3://private/images/class.*pgm: access is denied")


if __name__ == "__main__":
    if WEED is None:
        print("SeaweedFS is not installed. scripts/test installs it from conda-forge.")
        sys.exit(77)
    unittest.main()
