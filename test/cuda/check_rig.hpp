// Jobs on a GPU with a planted fault, for the tests of its check against the CPU.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>

#include <lockstep/lockstep.hpp>

#include "device/device.hpp"
#include "device/kernel_specs.hpp"
#include "support/temp_dir.hpp"

namespace lockstep::test {

/// Twelve examples of that many tokens, from a vocabulary of 11.
data::Dataset tiny_tokens(std::int64_t tokens = 5);

/// A model for them that is written in primitives. Its masks, indices and random numbers are of
/// every type, and its attention fills in -infinity.
Model composed_model();

/// What goes wrong after some kernels have run. They must run on memory that the host can write.
struct Fault {
  std::function<bool(const kernels::Spec&)> strikes;
  std::function<void(const Launch&, const Operands&)> damage;
  /// The kernels that the device no longer offers.
  std::function<bool(const kernels::Spec&)> hides;
};

template <class Spec>
bool is(const kernels::Spec& spec) {
  return std::holds_alternative<Spec>(spec);
}

/// A damage that multiplies an output, or only its last element.
decltype(Fault::damage) scale_output(double factor, std::size_t output = 0);
decltype(Fault::damage) scale_last_element(double factor);

/// `device`, with that fault if there is one, and with `software` if that is not empty.
std::unique_ptr<Device> with_fault(std::unique_ptr<Device> device, Fault fault,
                                   std::string software = {});

/// While it lives, the cache is an empty folder of its own.
class EmptyCache {
 public:
  EmptyCache();
  ~EmptyCache();
  EmptyCache(const EmptyCache&) = delete;
  EmptyCache& operator=(const EmptyCache&) = delete;

  const TempDir& folder() const { return folder_; }
  /// How many passes it holds.
  std::int64_t records() const;

 private:
  TempDir folder_;
  std::optional<std::string> earlier_;
};

/// Runs `body` on a rank with that device, and returns the InputError that it throws, if any.
std::string refusal_on(Communicator& communicator, std::unique_ptr<Device> device,
                       const std::function<void(Strategy&)>& body);
/// The same in a job of one rank.
std::string refusal_on(std::unique_ptr<Device> device, const std::function<void(Strategy&)>& body);

/// A body that takes one step.
std::function<void(Strategy&)> one_step(const Model& model, const data::Dataset& dataset,
                                        std::int64_t batch_size = 8);

}  // namespace lockstep::test
