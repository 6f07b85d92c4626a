// Data sets whose examples tell their own ids, for the tests of samplers and pipelines.
#pragma once

#include <algorithm>
#include <array>
#include <numeric>

#include <lockstep/core/random.hpp>
#include <lockstep/data/pipeline.hpp>

#include "support/catch.hpp"

namespace lockstep::data {

using test::mentions;
using Ids = std::vector<std::int64_t>;
using Parts = std::vector<Part>;

inline Ids count_from(std::int64_t first, std::int64_t size) {
  Ids ids(size);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

inline Ids sorted(Ids ids) {
  std::sort(ids.begin(), ids.end());
  return ids;
}

/// Example `id` has a number that its whole key decides, and the label `first + id`.
inline Dataset numbered(std::int64_t size, std::int64_t first = 0) {
  return from_function(
      size, {{"noise", DType::f32, {1}}, {"label", DType::i32, {}, 2}},
      [first](const ExampleKey& key, Example example) {
        example.field<float>(0)[0] = Random(key.seed, {}, key.epoch, key.id).uniform(0);
        example.field<std::int32_t>(1)[0] = static_cast<std::int32_t>(first + key.id);
      },
      {.name = "numbers", .fingerprint = static_cast<std::uint64_t>(first + 1)});
}

/// Numbered examples as a file format would offer them.
class Files final : public SourceWrapper {
 public:
  explicit Files(Parts parts, std::vector<std::string> classes = {})
      : SourceWrapper(numbered(
            std::accumulate(parts.begin(), parts.end(), std::int64_t{0},
                            [](std::int64_t sum, const Part& part) { return sum + part.size; }))),
        parts_(std::move(parts)),
        classes_(std::move(classes)) {}

  Parts parts() const override { return parts_; }
  Encoding encoding() const override { return {.classes = classes_, .input = {1}}; }
  std::vector<std::string> notes() const override { return {"a note"}; }
  void will_read(Range ids) const override { announced.push_back(ids); }

  mutable std::vector<Range> announced;

 private:
  Parts parts_;
  std::vector<std::string> classes_;
};

inline std::pair<float, std::int32_t> example_of(const Dataset& dataset, const ExampleKey& key) {
  std::pair<float, std::int32_t> example;
  dataset->read(key, std::array<void*, 2>{&example.first, &example.second});
  return example;
}

inline std::size_t part_of(const Parts& parts, std::int64_t id) {
  std::size_t part = 0;
  while (id >= parts[part].size) id -= parts[part++].size;
  return part;
}

}  // namespace lockstep::data
