// The arithmetic of rounds with an outer optimizer, on the device. It is DiLoCo's, with fragments
// that are sent in turn. Each rank r steps its own weights x_r, and all hold the outer weights w
// and their velocity v. For one fragment, with n_r the examples of rank r since it last departed:
//
//   at departure   s_r = x_r, and the ranks begin to sum n_r (w - x_r) and n_r
//   at landing     d = the first sum over the second
//                  v = momentum v + d
//                  w = w - lr (d + momentum v)
//                  x_r = w + (x_r - s_r)
//
// The last line keeps what the rank has learnt while the sum was under way. That is sent with the
// next round, so no step is lost.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "device/bound_kernel.hpp"
#include "step/gradient_sync.hpp"

namespace lockstep {

class OuterWeights {
 public:
  /// `own` has this rank's trained weights. They are cut into one fragment for each step of a
  /// round, as far as they go. Each fragment under way needs one of the `slots`.
  OuterWeights(Device& device, std::span<float> own, OuterOptimizer optimizer,
               std::int64_t steps_per_round, std::size_t slots);

  std::size_t fragments() const { return fragments_.size(); }
  Range elements(std::size_t fragment) const { return fragments_[fragment].elements; }
  std::int64_t largest_fragment() const { return largest_; }
  /// The fragment that departs after a step, if any does. Steps count from 0.
  std::optional<std::size_t> fragment_after(std::int64_t step) const;

  /// Sets the outer weights to the rank's own.
  void start_from_own(Stream& stream) const;
  /// Enqueues the copy of this rank's term of the sum to `to`, in host memory.
  void depart(std::size_t fragment, std::size_t slot, double examples, float* to, Stream& stream);
  /// Enqueues the outer step. `examples` are those of all ranks.
  void land(std::size_t fragment, std::size_t slot, double examples, const float* sum,
            Stream& stream);

  // These are in device memory. The first two are laid out like `own`.
  float* weights() const { return weights_.as<float>(); }
  float* velocity() const { return velocity_.as<float>(); }
  /// The rank's own weights at the departure of the slot's fragment.
  float* departed(std::size_t slot) const { return departed_.as<float>() + slot * largest_; }
  std::size_t bytes() const;

 private:
  struct Fragment {
    Range elements;
    BoundKernel change;
    BoundKernel outer_step;
  };
  /// What a slot's two kernels multiply by. It lies in staging memory.
  struct Factors {
    float at_departure = 0;
    float at_landing = 0;
  };

  Fragment bind(Device& device, Range elements, OuterOptimizer optimizer) const;

  std::span<float> own_;
  std::int64_t steps_per_round_;
  std::int64_t largest_ = 0;
  Buffer weights_;
  Buffer velocity_;
  Buffer departed_;
  Buffer factors_;
  /// Kernels have fixed addresses, so a slot's values pass through these three.
  Buffer factor_;
  Buffer change_;
  Buffer at_departure_;
  std::vector<Fragment> fragments_;
};

}  // namespace lockstep
