#pragma once

#include <cstddef>
#include <span>

#include <lockstep/data/encoding.hpp>

namespace lockstep::data {

/// Copies one example's outputs to `to`, in the order in which the training set stored its targets.
/// The two differ where the targets were flattened fields with their channels last.
template <class From, class To>
void restore_layout(const Encoding& encoding, std::span<From> outputs, std::span<To> to) {
  const std::size_t channels = encoding.storage ? encoding.storage->target_channels : 1;
  const From* next = outputs.data();
  for (std::size_t channel = 0; channel < channels; ++channel) {
    for (std::size_t i = channel; i < outputs.size(); i += channels) to[i] = *next++;
  }
}

}  // namespace lockstep::data
