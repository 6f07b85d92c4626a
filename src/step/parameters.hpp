// A replica's parameters and buffers, in one flat arena:
//
//   | trained, in the order in which backward finishes them | running statistics | the rest |
//
// The rest ends with the base weights, if the model has adapters.
// The gradient arena has the same offsets, and ends after the running statistics. So a bucket is
// a slice of it, and nothing is copied or negotiated before an all-reduce. The moving average of
// the weights, if there is one, is laid out like the gradient.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include <lockstep/core/tensor.hpp>

#include "device/device.hpp"
#include "graph/program.hpp"

namespace lockstep {

/// One variable's place in the arena.
struct ParameterSlot {
  const Variable* variable = nullptr;
  TensorType type;
  /// The offsets count floats, whatever its type.
  Range elements;
};

class ParameterArena {
 public:
  /// It starts as zeros, in memory from `allocate` or else the device's. The program and the stream
  /// must outlive it.
  ParameterArena(const Program& program, Device& device, Stream& stream, const Allocator& allocate,
                 bool keeps_average);

  const std::vector<ParameterSlot>& slots() const { return slots_; }
  /// The slots that have a gradient.
  std::span<const ParameterSlot> trained() const { return std::span(slots_).first(trained_); }
  /// The trained slots and the running statistics, which the ranks reduce.
  std::span<const ParameterSlot> reduced() const { return std::span(slots_).first(reduced_); }
  /// The slots that a run saves, which are all but the base weights under adapters.
  std::span<const ParameterSlot> saved() const { return std::span(slots_).first(saved_); }
  std::span<const ParameterSlot> base() const { return std::span(slots_).subspan(saved_); }
  /// Whether training changes the slot: it is reduced, or it counts batches.
  bool is_trained_or_tracked(const ParameterSlot& slot) const {
    return &slot < slots_.data() + reduced_ ||
           (slot.variable->kind == Variable::Kind::counter && !slot.variable->frozen);
  }
  /// Null if there is no such variable.
  const ParameterSlot* find(std::string_view name) const;

  /// These two are in device memory.
  float* data() const { return arena_.as<float>(); }
  float* address(const ParameterSlot& slot) const { return data() + slot.elements.begin; }

  /// The moving average of the reduced slots, in device memory. It is empty if none is kept.
  std::span<float> average() const {
    return {average_.as<float>(), average_.bytes() / sizeof(float)};
  }
  bool is_averaged(const ParameterSlot& slot) const {
    return slot.elements.begin < std::ssize(average());
  }
  /// Where the value lies that is evaluated and saved: the slot's average, if it has one.
  float* model_address(const ParameterSlot& slot) const {
    return is_averaged(slot) ? &average()[slot.elements.begin] : address(slot);
  }

  // These wait for the device.
  /// The value that training updates.
  Tensor read(const ParameterSlot& slot) const { return read(slot, stream_); }
  Tensor read(const ParameterSlot& slot, Stream& stream) const;
  /// Every saved slot's value at its `model_address`.
  TensorMap read_model() const { return read_model(stream_); }
  TensorMap read_model(Stream& stream) const;
  /// Sets a slot, and starts its average anew from there.
  void write(const ParameterSlot& slot, const Tensor& value);

 private:
  void add(const Program& program, const Variable& variable);
  static Tensor read_at(const float* from, const TensorType& type, Stream& stream);

  Stream& stream_;
  std::vector<ParameterSlot> slots_;
  std::size_t trained_;
  std::size_t reduced_;
  std::size_t saved_;
  Buffer arena_;
  Buffer average_;
};

/// Where the slot after these begins. Each starts on a cache line, as kernels expect.
std::int64_t padded_end(std::span<const ParameterSlot> slots);

/// A slice of the gradient arena that is reduced as one.
struct Bucket {
  Range elements;
  /// It is ready once this many gradients are.
  std::size_t gradients = 0;
  /// Whether it holds the sums for running statistics, and no gradient.
  bool statistics = false;
};

/// Cuts the gradients into buckets of a size that suits the model. The statistics get a last one.
std::vector<Bucket> cut_buckets(const ParameterArena& arena);

}  // namespace lockstep
