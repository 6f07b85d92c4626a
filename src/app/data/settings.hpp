#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace lockstep::app {

/// The options that say which examples to read, and how.
struct DataSettings {
  std::filesystem::path data;
  std::filesystem::path data_dir;
  std::filesystem::path labels;
  std::filesystem::path val_data;
  std::filesystem::path val_labels;
  double val_split = 0;
  std::string format;
  bool shuffle = false;

  std::string shard_by;
  std::int64_t skip_bad = 0;
};

}  // namespace lockstep::app
