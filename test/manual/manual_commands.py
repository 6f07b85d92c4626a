"""The commands of the README and the walk-through, and two examples, do what the manual says."""

import json
import random
import re
import shutil
import struct
import tempfile
import unittest
from pathlib import Path
from typing import Any

from manual import BUILD, ROOT, Page, main, shell

# These install, build and test, which is how this test came to run.
SETTING_UP = ("scripts/run", "scripts/setup", "scripts/test", "source ")
OWN_APP = "build/docs/examples/own_app"


def write_images(folder: Path, part: str, count: int) -> None:
    """Files like Fashion-MNIST's: noise, and two bright rows that give the class away."""
    noise = random.Random(count)
    labels = bytes(index % 10 for index in range(count))
    pixels = bytes(
        noise.randrange(64) + 190 * (at // 56 == label) for label in labels for at in range(784)
    )
    (folder / f"{part}-images-idx3-ubyte").write_bytes(
        struct.pack(">4I", 0x803, count, 28, 28) + pixels
    )
    (folder / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, count) + labels)


def write_photos(folder: Path, color: int, count: int) -> None:
    """Noise in several sizes, in which one of the three colors is bright."""
    folder.mkdir(parents=True)
    noise = random.Random(folder.name)
    for index in range(count):
        width = 16 + index
        pixels = bytes(noise.randrange(64) + 190 * (at % 3 == color) for at in range(width * 48))
        (folder / f"{index}.ppm").write_bytes(f"P6 {width} 16 255\n".encode() + pixels)


class InFolder(unittest.TestCase):
    """Runs commands in a folder with the build, and small stand-ins for a user's files."""

    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        (self.folder / "build").symlink_to(BUILD)
        write_images(self.folder, "train", 200)
        write_images(self.folder, "t10k", 50)
        (self.folder / "book.txt").write_text("Once upon a time there was a rank.\n" * 60)
        sales = (f"{i % 7},{('north', 'south')[i % 2]},{3 * (i % 7) + i % 2}\n" for i in range(90))
        (self.folder / "sales.csv").write_text("size,region,price\n" + "".join(sales))

    def output(self, line: str, code: int = 0) -> str:
        """What a command prints: its results, or where it is to fail, its message."""
        result = shell(line, self.folder)
        self.assertEqual(result.returncode, code, f"{line}\n{result.stdout}{result.stderr}")
        return result.stderr if code else result.stdout

    def summary(self, run: str) -> Any:
        return json.loads((self.folder / run / "summary.json").read_text())


class Readme(InFolder):
    def test_its_commands_run_in_order(self) -> None:
        """They are as written, but that a training takes three steps, on the stand-ins."""
        runs = []
        for line in Page(ROOT / "README.md").commands():
            if line.startswith(SETTING_UP):
                continue
            if out := re.search(r"--out (\S+)", line):
                runs.append(out[1])
                line += " --steps 3" + " --data-dir ." * ("fashion-mnist" in line)
            self.output(line)
        self.assertTrue(runs)
        for run in runs:
            self.assertEqual((self.summary(run)["ranks"], self.summary(run)["steps"]), (2, 3), run)


class Photos(InFolder):
    def test_its_commands_run_in_order(self) -> None:
        """They run as written, except that weights made here replace the download."""
        page = Page(ROOT / "docs/photos.md")
        for color, name in enumerate(("circle", "square", "triangle")):
            write_photos(self.folder / "photos" / name, color, 5)
        write_photos(self.folder / "new", 1, 3)
        self.output(
            "build/train_app --model resnet18 --data photos --augment resize:64x64 --classes 1000"
            " --steps 1 --checkpoint-every 0 --out published"
        )
        (self.folder / "resnet18").mkdir()
        shutil.copy(self.folder / "published/model.safetensors", self.folder / "resnet18")

        for line in page.commands():
            if not line.startswith("hf download"):
                self.output(line, 75 if "--stop-at-step" in line else 0)
        for run, steps in (("runs/scratch", 10), ("runs/tuned", 5)):
            self.assertEqual(self.summary(run)["steps"], steps, run)
        header, *answers = (self.folder / "answers.csv").read_text().splitlines()
        self.assertIn(f"\n{header}\n", page.text())
        self.assertEqual(len(answers), 3)


class LanguageModels(InFolder):
    def test_its_commands_run_in_order(self) -> None:
        """They run as written, except that a tiny model replaces the download."""
        page = Page(ROOT / "docs/language-models.md")
        for part in ("test/app/fixtures/language/llama", "test/data/text/fixtures/llama3"):
            shutil.copytree(ROOT / part, self.folder / "SmolLM2", dirs_exist_ok=True)
        (line,) = (block.code for block in page.blocks() if block.language == "json")
        lines = [line.replace("It sums", f"{number} sums") for number in range(24)]
        (self.folder / "pairs.jsonl").write_text("".join(lines[:20]))
        (self.folder / "held-out.jsonl").write_text("".join(lines[20:]))
        for command in page.commands():
            if not command.startswith(("pip ", "hf ")):
                self.output(command)
        self.assertTrue((self.folder / "tuned/config.json").exists())
        self.assertTrue((self.folder / "tuned-adapters/adapter_config.json").exists())


class OwnApp(InFolder):
    def test_it_trains_resumes_repeats_evaluates_and_predicts(self) -> None:
        train = f"mpirun -np 2 {OWN_APP} --data-dir . --batch-size 20 --out a --stop-at-step 7"
        self.assertIn(f"{OWN_APP} --data-dir", self.output(train, 75))
        self.output(train)
        summary = self.summary("a")
        self.assertEqual((summary["steps"], summary["val_accuracy"]), (30, 1))
        self.assertIn('model = "gated"', (self.folder / "a/config.toml").read_text())

        self.output(f"mpirun -np 2 {OWN_APP} --config a/config.toml --out b")
        self.assertEqual(self.summary("b")["replica_hashes"], summary["replica_hashes"])

        for model in ("a", "--model gated --init a/model.safetensors --data fashion-mnist"):
            metrics = json.loads(self.output(f"{OWN_APP} eval {model} --data-dir ."))
            self.assertAlmostEqual(metrics["loss"], summary["val_loss"], delta=1e-5)
        self.output(f"{OWN_APP} predict a --data t10k-images-idx3-ubyte --to answers.csv")
        answers = (self.folder / "answers.csv").read_text().splitlines()[1:]
        self.assertEqual([int(row.split(",")[0]) for row in answers], list(range(10)) * 5)

        self.assertIn(
            "gated, which train_app does not have", self.output("build/train_app eval a", 2)
        )

    def test_the_options_reach_the_model(self) -> None:
        table = "--data sales.csv --label-key price --loss mse --val-split 0.2 --batch-size 8"
        for out, dropout in (("a", 0), ("b", 0.9)):
            self.output(f"{OWN_APP} {table} --epochs 10 --dropout {dropout} --out {out}")
        columns = json.loads((self.folder / "a/encoding.json").read_text())["table"]["columns"]
        (deviation,) = (column["scale"] for column in columns if column["name"] == "price")
        self.assertLess(self.summary("a")["val_mae"], 0.2 * deviation)
        self.assertGreater(self.summary("b")["train_loss"], 2 * self.summary("a")["train_loss"])

        self.output(f"{OWN_APP} --data-dir . --classes 12 --steps 1 --out c")
        self.assertIn(b'"shape":[12,128]', (self.folder / "c/model.safetensors").read_bytes())
        self.assertIn("examples: 200", self.output(f"{OWN_APP} data --data-dir ."))

    def test_its_help_has_its_name_and_its_model(self) -> None:
        text = self.output(f"{OWN_APP} --help")
        self.assertIn("own_app [COMMAND]", text)
        self.assertNotIn("train_app", text)
        self.assertRegex(text, r"--model NAME.*\[gated\]")
        self.assertRegex(text, r"--model gated +--epochs 3")


class OwnSource(InFolder):
    def test_it_learns_the_spiral_on_two_ranks(self) -> None:
        text = self.output("mpirun -np 2 build/docs/examples/own_source")
        self.assertIn("2 ranks", text)
        self.assertGreater(float(re.findall(r"val_accuracy ([\d.]+)", text)[-1]), 0.95)


if __name__ == "__main__":
    main()
