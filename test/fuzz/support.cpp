#include <algorithm>
#include <stdexcept>
#include <string>
#include <vector>

#include <lockstep/core/tensor.hpp>

#include "fuzz/targets.hpp"
#include "support/temp_dir.hpp"

namespace lockstep::fuzz {

int takes(const std::function<void()>& parse) {
  try {
    parse();
    return 1;
  } catch (const InputError&) {
    return 0;
  }
}

void require(bool holds, std::string_view property) {
  if (!holds) throw std::logic_error("this does not hold: " + std::string(property));
}

std::filesystem::path as_file(std::string_view name, std::string_view bytes) {
  static const test::TempDir folder;
  return folder.write(name, bytes);
}

void read_some(const data::Source& source, std::int32_t least_label) {
  constexpr std::int64_t most_examples = 16;
  constexpr std::size_t most_bytes = 1U << 20U;
  std::vector<Tensor> fields;
  std::vector<void*> to;
  for (const data::Field& field : source.fields()) {
    if (field.bytes() > most_bytes) return;
    fields.emplace_back(field.dtype, field.shape);
  }
  for (Tensor& field : fields) to.push_back(field.bytes().data());
  const std::int64_t classes = source.fields().back().classes;
  for (std::int64_t id = 0; id < std::min(source.size(), most_examples); ++id) {
    takes([&] { source.read_label({.id = id}, to.back()); });
    if (takes([&] { source.read({.id = id}, to); }) == 0 || classes == 0) continue;
    for (const std::int32_t label : fields.back().values<std::int32_t>()) {
      require(label >= least_label && label < classes, "a label is one of the classes");
    }
  }
}

}  // namespace lockstep::fuzz
