#pragma once

#include <memory>
#include <vector>

#include "bench/allreduce/options.hpp"

namespace lockstep::bench {

/// One algorithm, with the memory that it works on.
class Contestant {
 public:
  virtual ~Contestant() = default;
  /// Readies the communicator for this algorithm.
  virtual void take_turn() {}
  /// The host's view of the elements, with room for the largest size.
  virtual std::byte* data() = 0;
  /// Copies the first `bytes` from the host's view to the device, if there is one.
  virtual void upload(std::size_t /*bytes*/) {}
  /// Copies them back.
  virtual void download(std::size_t /*bytes*/) {}
  /// All-reduces the first `count` elements, and waits for the end.
  virtual void sum(std::int64_t count) = 0;
};

/// One for each of the options' algorithms. All ranks call it together.
std::vector<std::unique_ptr<Contestant>> make_contestants(Communicator& world,
                                                          const Options& options,
                                                          std::vector<std::string>& notices);

}  // namespace lockstep::bench
