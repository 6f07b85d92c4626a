// WebDataset's convention. Members of a tar file that follow each other, and whose names agree up
// to the first dot after the last slash, are a sample. The rest of each name is its field:
// a/1.seg.png is the field "seg.png" of the sample "a/1".
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/files/archive.hpp"
#include "data/files/keys.hpp"
#include "data/files/record.hpp"

namespace lockstep::data {

/// How a member holds its value, by its extension.
enum class MemberType : std::uint8_t { other, image, npy, json, text };

struct Sample {
  struct Field {
    /// In lower case.
    std::string name;
    Range bytes;

    MemberType type() const;
  };

  std::string key;
  /// Where its first member's headers start.
  std::int64_t start = 0;
  std::vector<Field> fields;

  /// The field that `given` names, or else the one that is plainly meant. Null if there is none.
  const Field* find(Key part, std::string_view given) const;
  /// Refuses members that are several examples whose names have a dot, as in leaf.0.png and
  /// leaf.1.png. With `has_keys`, names without digits may be one example's parts.
  void check_is_one_example(bool has_keys) const;
  /// Says why `find` found none.
  [[noreturn]] void reject_missing(Key part, std::string_view given) const;
};

/// Groups the members of a tar file.
class Samples {
 public:
  Samples(Range extent, Archive::Read read)
      : archive_(Archive::Kind::tar, extent, std::move(read)) {}

  std::optional<Sample> next();

 private:
  Archive archive_;
  /// The first member of the next sample.
  std::optional<Sample> ahead_;
  bool ended_ = false;
};

/// Reads a member as a label. Of a JSON object it takes `key`, or else a usual one.
void parse_member_label(std::string_view bytes, MemberType type, std::string_view key,
                        const std::string& text_encoding, RecordLabel& to);

}  // namespace lockstep::data
