#include "models/file/document.hpp"

#include <fmt/core.h>

#include <lockstep/core/error.hpp>

#include "io/text.hpp"

namespace lockstep::models {

void Place::refuse(std::string_view message) const {
  if (file.empty()) throw InputError(std::string(message));
  throw InputError(fmt::format("{}, line {}: {}", file, line, message));
}

Document read_document(const std::filesystem::path& path) {
  constexpr std::size_t most_kib = 64;
  const std::optional<std::string> text = io::read_text_file(path, most_kib * 1024);
  if (!text) {
    throw InputError(fmt::format(
        "{} is larger than {} KiB, the limit for a model file.\nA model file is TOML that "
        "describes the layers, and holds no weights.",
        path.string(), most_kib));
  }
  return {*text, io::parse_toml(*text, path.string(),
                                "A model file is TOML, with lines such as [[layer]], "
                                "type = \"linear\", units = 128 and bias = false.")};
}

}  // namespace lockstep::models
