#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace lockstep::app {

/// The options that say which examples to read, and how.
struct DataSettings {
  std::vector<std::filesystem::path> data;
  std::filesystem::path data_dir;
  std::filesystem::path labels;
  std::vector<std::filesystem::path> val_data;
  std::filesystem::path val_labels;
  double val_split = 0;
  std::string format;
  std::string input_key;
  std::vector<std::string> label_key;
  std::string encoding;
  std::string layout;
  std::string input_type;
  std::int64_t first_label = -1;
  std::string augment;
  std::string val_transform;
  bool shuffle = false;
  std::string shard_by;
  std::int64_t skip_bad = 0;

  std::vector<std::string> drop_columns;
  std::vector<std::string> category_columns;
  std::vector<std::string> number_columns;
  std::vector<std::string> keep_columns;
  std::vector<std::string> missing;
  std::string scale;
  std::vector<std::int64_t> input_shape;
  std::string separator;
  std::string decimal;
  std::string header;

  /// Of the command `data`.
  std::int64_t list = 0;
  std::int64_t ranks = 0;
  std::filesystem::path sheet;
};

}  // namespace lockstep::app
