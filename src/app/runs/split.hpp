// Proves that the examples which `eval` holds out are those that the run was not trained on.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include <lockstep/collectives/communicator.hpp>
#include <lockstep/data/source.hpp>

#include "app/settings.hpp"

namespace lockstep::app {

struct SplitDigest {
  std::string text;
  /// Otherwise it is one of the times of the files' last changes.
  bool is_of_contents = false;
};

/// Changes with any edit of the files that --val-split divides, where their fingerprint may only
/// sample them. Empty where it is not needed. It involves no other rank.
SplitDigest digest_of_split(Communicator& communicator, const Settings& settings);

/// What a run has recorded of its validation set.
struct RecordedSplit {
  std::filesystem::path run;
  std::uint64_t fingerprint = 0;
  /// What `digest_of_split` gave.
  std::string digest;

  /// Throws InputError unless `validation`, which was opened by these settings, is that set.
  void require_same(Communicator& communicator, const Settings& settings,
                    const data::Source& validation) const;
};

/// That of the run's validation set, or nothing if it had none. Throws InputError.
std::optional<std::uint64_t> read_validation_fingerprint(const std::filesystem::path& folder);

}  // namespace lockstep::app
