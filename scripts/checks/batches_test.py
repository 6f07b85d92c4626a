import unittest
from pathlib import Path

from batches import LARGEST, batches_of, private_names

SOURCE = """
namespace lockstep {
namespace {

using Lock = std::unique_lock<std::mutex>;
constexpr std::int64_t block = 64;
constexpr std::array sizes{1, 2};
enum class Side : std::uint8_t { left };
class Forward final : public Pass {
  void member();
};
template <class T>
std::vector<T> cut(int count) {
  return {};
}

}  // namespace

void shared() {}
}  // namespace lockstep

int main() {}
"""


class BatchesTest(unittest.TestCase):
    def test_finds_what_a_source_keeps_to_itself(self) -> None:
        expected = {"Lock", "block", "sizes", "Side", "Forward", "cut", "main"}
        self.assertEqual(private_names(SOURCE), expected)

    def test_keeps_equal_names_apart(self) -> None:
        a, b, c = Path("a"), Path("b"), Path("c")
        self.assertEqual(batches_of({a: {"x"}, b: {"x", "y"}, c: {"y"}}), [[a, c], [b]])

    def test_puts_every_source_into_one_batch(self) -> None:
        sources = [Path(str(number)) for number in range(LARGEST + 1)]
        batches = batches_of({source: set() for source in sources})
        self.assertEqual(batches, [sources[:-1], sources[-1:]])
