// A replica's variables, in one flat arena:
//
//   | trained, in the order in which backward finishes them | tracked | frozen, counters |
//
// The gradient arena has the same offsets, and ends after the tracked ones.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include <lockstep/core/tensor.hpp>

#include "device/device.hpp"
#include "graph/program.hpp"

namespace lockstep {

/// One variable's place in the arena.
struct Slot {
  const Variable* variable = nullptr;
  TensorType type;
  /// In floats, whatever its type.
  Range elements;
};

class Variables {
 public:
  /// All zeros. The program and the stream must outlive it.
  Variables(const Program& program, Device& device, Stream& stream, const Allocator& allocate);

  const std::vector<Slot>& slots() const { return slots_; }
  /// The slots that have a gradient.
  std::span<const Slot> trained() const { return std::span(slots_).first(trained_); }
  /// Those, and the running statistics.
  std::span<const Slot> reduced() const { return std::span(slots_).first(reduced_); }
  /// Null if there is no such variable.
  const Slot* find(std::string_view name) const;

  /// In device memory.
  float* arena() const { return arena_.as<float>(); }
  float* address(const Slot& slot) const { return arena() + slot.elements.begin; }

  /// These two wait for the device.
  Tensor read(const Slot& slot) const;
  void write(const Slot& slot, const Tensor& value);

 private:
  void add(const Program& program, const Variable& variable);

  Stream& stream_;
  std::vector<Slot> slots_;
  std::size_t trained_;
  std::size_t reduced_;
  Buffer arena_;
};

/// Where the slot after these begins: each starts on a cache line, as kernels expect.
std::int64_t padded_end(std::span<const Slot> slots);

}  // namespace lockstep
