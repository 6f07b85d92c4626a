#include "app/workspace.hpp"

#include <random>

#include <fmt/ranges.h>

#include "core/text.hpp"

namespace lockstep::test {
namespace {

constexpr int side = 8;
constexpr int classes = 4;

std::string labels(int count) {
  std::string bytes;
  for (int i = 0; i < count; ++i) bytes += static_cast<char>(i % classes);
  return bytes;
}

/// Noise, with one bright row that gives the class away.
std::string images(int count) {
  std::mt19937 random(count);
  std::string bytes;
  for (const char label : labels(count)) {
    for (int pixel = 0; pixel < side * side; ++pixel) {
      bytes += static_cast<char>(random() % 128 + (pixel / side == 2 * label ? 128 : 0));
    }
  }
  return bytes;
}

std::string npy(const std::vector<int>& shape, const std::string& bytes) {
  const std::string header = fmt::format(
      "{{'descr': '|u1', 'fortran_order': False, 'shape': ({},), }}", fmt::join(shape, ", "));
  return fmt::format("\x93NUMPY\1{0}{1}{0}{2:117}\n{3}", '\0', char{118}, header, bytes);
}

std::string idx(const std::vector<int>& shape, const std::string& bytes) {
  std::string file{0, 0, 8, static_cast<char>(shape.size())};
  for (const int size : shape) file += {0, 0, 0, static_cast<char>(size)};
  return file + bytes;
}

}  // namespace

Workspace::Workspace() {
  write("x.npy", npy({47, side, side}, images(47)));
  write("y.npy", npy({47}, labels(47)));
  write("x-idx3-ubyte", idx({47, side, side}, images(47)));
  write("y-idx1-ubyte", idx({47}, labels(47)));
  std::filesystem::create_directory(path() / "val");
  write("val/x.npy", npy({13, side, side}, images(13)));
  write("val/y.npy", npy({13}, labels(13)));
}

ProcessResult Workspace::shell(const std::string& line) const {
  return run_process({"env", "-C", path(), "TERM=xterm", "SHELL=/bin/sh",
                      "LOCKSTEP_CACHE=" + (*this / ".cache").string(), "sh", "-c", "exec " + line});
}

ProcessResult Workspace::train(int ranks, const std::string& options) const {
  return shell(launcher(ranks) + train_app() + " " + options);
}

std::string train_app() {
  return shell_quote(TRAIN_APP);
}

std::string launcher(int ranks) {
  return fmt::format("{} ", fmt::join(mpirun(ranks, {}), " "));
}

}  // namespace lockstep::test
