#pragma once

#include <string>
#include <vector>

namespace lockstep::data {

/// How to read CSV and TSV files. A column is given by its name or its index.
struct TableOptions {
  std::vector<std::string> label_columns;
  std::vector<std::string> drop_columns;
};

}  // namespace lockstep::data
