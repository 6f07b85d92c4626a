#include "data/tables/table_source.hpp"

#include "core/fail.hpp"

namespace lockstep::data {

Dataset open_table(const FileSet& files, const OpenOptions& /*options*/) {
  reject("{} is a table, which this build cannot read yet.", files.name);
}

}  // namespace lockstep::data
