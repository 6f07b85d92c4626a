// Sources of your own, and sources made of others. All can be sharded, shuffled and resumed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <lockstep/core/api.hpp>
#include <lockstep/core/tensor.hpp>
#include <lockstep/data/datasets.hpp>
#include <lockstep/data/peers.hpp>
#include <lockstep/data/source.hpp>

namespace lockstep::data {

/// Borrows the memory of one example.
class LOCKSTEP_API Example {
 public:
  Example(std::span<const Field> fields, std::span<void* const> memory)
      : fields_(fields), memory_(memory) {}

  /// The elements of one field. Throws unless they are of type T.
  template <class T>
  std::span<T> field(std::size_t index) const {
    T* const first = static_cast<T*>(address(index, dtype_of<T>()));
    return {first, static_cast<std::size_t>(fields_[index].shape.elements())};
  }

 private:
  void* address(std::size_t index, DType dtype) const;

  std::span<const Field> fields_;
  std::span<void* const> memory_;
};

// Several threads call these at once. They may throw BadExample, and should take any random numbers
// from the key, as `Random(key.seed, Purpose::named("noise"), key.epoch, key.id)` does.

/// Writes or changes one example.
using ExampleFunction = std::function<void(const ExampleKey& key, Example example)>;
/// Writes the example `to`, given the example `from`.
using Conversion = std::function<void(const ExampleKey& key, Example from, Example to)>;

/// The name and the fingerprint of a source of your own. See the functions of Source.
struct SourceOptions {
  std::string name = "the data set";
  std::uint64_t fingerprint = 0;
};

/// A source from a length, which may be Source::endless, and a function that fills every field.
LOCKSTEP_API Dataset from_function(std::int64_t size, std::vector<Field> fields,
                                   ExampleFunction look_up, SourceOptions options = {});

/// A field for each named array, whose first dimension counts the examples. Floating-point numbers
/// become f32 and integers i32, and nothing is scaled or reordered.
LOCKSTEP_API Dataset from_fields(std::vector<std::pair<std::string, Tensor>> arrays);

/// Like `from_tensors`, where each rank holds arrays of its own, of any length or none, and trains
/// on those. All ranks call it together, and throw the same InputError.
LOCKSTEP_API Dataset from_rank_tensors(const Peers& peers, Tensor inputs, Tensor labels,
                                       const LabelOptions& options = {});

/// Changes each example in place, whenever it is read.
LOCKSTEP_API Dataset map(Dataset dataset, ExampleFunction change);
/// Makes examples with other fields.
LOCKSTEP_API Dataset map(Dataset dataset, std::vector<Field> fields, Conversion convert);

/// The examples in one fixed random order, which is useful before `take`. Training shuffles each
/// epoch without it. Examples move between files, but stay with the ranks that can read them.
LOCKSTEP_API Dataset shuffle(Dataset dataset, std::uint64_t seed = 0);

/// The first `count` examples, or all if there are fewer.
LOCKSTEP_API Dataset take(Dataset dataset, std::int64_t count);

/// Joins data sets end to end. Their fields must have the same types and shapes, and their classes
/// the same names.
LOCKSTEP_API Dataset concatenate(std::vector<Dataset> datasets);

/// Keeps what this rank reads in memory, up to `most_bytes`. Every example is read as for epoch 0
/// and seed 0, whether it is kept or not, so random transforms belong after the cache.
LOCKSTEP_API Dataset cache(Dataset dataset, std::size_t most_bytes = std::size_t{4} << 30U);

/// Makes the data set's loaders read up to `batches` ahead on `threads` threads. No result changes.
LOCKSTEP_API Dataset prefetch(Dataset dataset, int batches, int threads = 1);

}  // namespace lockstep::data
