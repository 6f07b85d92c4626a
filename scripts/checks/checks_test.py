"""The checks must catch what they are there for."""

import tempfile
import unittest
from pathlib import Path

from count_cases import Counts, count
from exports import declarations_in, objections
from include_rules import violations

HEADERS = (
    "include/lockstep/core/shape.hpp",
    "include/lockstep/graph/model.hpp",
    "include/lockstep/lockstep.hpp",
    "src/checkpoint/run.hpp",
    "src/core/fail.hpp",
    "src/cpu/cpu_device.hpp",
    "src/cuda/cuda_device.hpp",
    "src/graph/plan.hpp",
    "src/step/replica.hpp",
    "src/train/fit.hpp",
    "test/support/catch.hpp",
)


def check_include(source: str, header: str) -> str:
    """The complaints about a small tree in which `source` includes `header`."""
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        for name in (*HEADERS, source):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).touch()
        (root / source).write_text(f"#pragma once\n#include {header}\n")
        return "\n".join(violations(root, source))


class IncludeRules(unittest.TestCase):
    def test_allowed(self) -> None:
        for source, header in (
            ("src/nn/a.cpp", '"graph/plan.hpp"'),
            ("src/cpu/a.cpp", "<Eigen/Core>"),
            ("src/cpu/b.cpp", '"cpu/cpu_device.hpp"'),
            ("src/checkpoint/a.cpp", '"step/replica.hpp"'),
            ("src/app/a.cpp", "<lockstep/lockstep.hpp>"),
            ("include/lockstep/nn/a.hpp", "<string_view>"),
            ("include/lockstep/collectives/mpi_adapter.hpp", "<mpi.h>"),
            ("src/cuda/a.cu", "<cublasLt.h>"),
            ("collectives/nccl/a.cpp", "<nccl.h>"),
            ("collectives/nccl/b.cpp", "<cuda_runtime_api.h>"),
            ("test/nn/a.cpp", '"cpu/cpu_device.hpp"'),
        ):
            with self.subTest(source=source):
                self.assertEqual(check_include(source, header), "")

    def test_forbidden(self) -> None:
        for source, header, complaint in (
            ("data/a.cpp", '"graph/plan.hpp"', "a.cpp:2: graph/plan.hpp: data may include only"),
            ("src/io/a.cpp", '"../graph/plan.hpp"', "io may include only"),
            ("src/nn/a.cpp", "<lockstep/lockstep.hpp>", "nn may include only"),
            ("src/nn/b.cpp", '"test/support/catch.hpp"', "nn may include only"),
            ("include/lockstep/core/a.hpp", "<lockstep/graph/model.hpp>", "core may include only"),
            ("include/lockstep/core/b.hpp", '"core/fail.hpp"', "an internal one"),
            ("include/lockstep/core/c.hpp", "<mpi.h>", "only the standard library's"),
            ("include/lockstep/core/d.hpp", "<Eigen/Core>", "only the standard library's"),
            ("src/train/a.cpp", '"cpu/cpu_device.hpp"', "a back end is a module"),
            ("src/app/a.cpp", '"graph/plan.hpp"', "only public headers"),
            ("src/runtime/a.cpp", '"step/replica.hpp"', "runtime may include only"),
            ("src/step/a.cpp", '"checkpoint/run.hpp"', "step may include only"),
            ("src/infer/a.cpp", '"checkpoint/run.hpp"', "infer may include only"),
            ("src/step/b.cpp", '"train/fit.hpp"', "only public headers of train"),
            ("src/profile/a.cpp", '"train/fit.hpp"', "only public headers of train"),
            ("src/checkpoint/a.cpp", '"train/fit.hpp"', "only public headers of train"),
            ("models/a.cpp", '"graph/plan.hpp"', "only public headers"),
            ("src/device/a.hpp", "<cuda_bf16.h>", "belongs in src/cuda/ or collectives/nccl/"),
            ("collectives/a.cpp", "<nccl.h>", "belongs in collectives/nccl/"),
            ("collectives/nccl/a.cpp", '"cuda/cuda_device.hpp"', "a back end is a module"),
            ("src/new/a.cpp", "<vector>", "belongs to no module"),
        ):
            with self.subTest(source=source):
                self.assertIn(complaint, check_include(source, header))


def tally(passed: int, failed: int, skipped: int) -> str:
    return f"other output\ntest cases: passed={passed} failed={failed} skipped={skipped}\n"


class CountCases(unittest.TestCase):
    def test_counts_cases_not_programs(self) -> None:
        self.assertEqual(count("OK", tally(7, 0, 1)), Counts(7, 0, 1))
        self.assertEqual(count("FAIL", tally(5, 2, 0)), Counts(5, 2, 0))
        self.assertEqual(count("SKIP", tally(0, 0, 3)), Counts(0, 0, 3))

    def test_a_program_that_ends_badly_fails(self) -> None:
        self.assertEqual(count("TIMEOUT", ""), Counts(failed=1))
        self.assertEqual(count("FAIL", tally(7, 0, 0)), Counts(7, 1, 0))

    def test_a_program_without_cases_fails(self) -> None:
        self.assertEqual(count("OK", tally(0, 0, 0)), Counts(failed=1))


HEADER = """
namespace lockstep {
/// Not code: void comment();
class LOCKSTEP_API Box : public Base {
 public:
  using Sink = std::function<void(int)>;
  explicit Box(const Options& options = {});
  Box(const Box&) = delete;
  virtual int area() const = 0;
  int twice() const { return helper(2); }
  [[nodiscard]] int operator[](int axis) const;

 private:
  std::function<void(int)> call_;
  int side_ = helper(1);
};
LOCKSTEP_API std::string name(int a);
LOCKSTEP_API std::string name(Box a);
}
"""
SYMBOLS = {
    "lockstep::Box::Box(lockstep::Options const&)",
    "lockstep::Box::operator[](int) const",
    "lockstep::name[abi:cxx11](int)",
    "lockstep::name[abi:cxx11](lockstep::Box)",
    "typeinfo for lockstep::Box",
}


class Exports(unittest.TestCase):
    def complaints(self, symbols: set[str], header: str = HEADER) -> str:
        return "\n".join(objections(declarations_in(header), symbols))

    def test_agreement(self) -> None:
        self.assertEqual(self.complaints(SYMBOLS), "")

    def test_missing_function(self) -> None:
        for symbol in SYMBOLS - {"typeinfo for lockstep::Box"}:
            self.assertIn("not exported", self.complaints(SYMBOLS - {symbol}))

    def test_leak(self) -> None:
        for symbol in ("lockstep::Box::Impl::run()", "std::swap(int&, int&)", "vtable for fmt::a"):
            self.assertIn("not public", self.complaints(SYMBOLS | {symbol}))

    def test_hidden_type(self) -> None:
        header = HEADER.replace("class LOCKSTEP_API", "class")
        self.assertIn("Mark it", self.complaints(SYMBOLS, header))
