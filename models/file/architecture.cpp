#include "models/file/architecture.hpp"

#include <lockstep/core/error.hpp>

#include "models/file/families.hpp"
#include "models/file/layer_list.hpp"

namespace lockstep::models {

Architecture::Architecture(Forward forward, const Standard& standard) {
  if (!forward) throw InputError("a model has no function that records it");
  if (standard.language_model && standard.input && standard.input->rank() != 1) {
    throw InputError("a language model's standard input is [tokens], and not " +
                     to_string(*standard.input));
  }
  const auto make = [forward = std::move(forward)](const Task& task) {
    if (!task.input || !task.classes) {
      throw InputError(
          "the model's input or class count is not known.\nState both in its task or its "
          "standard.");
    }
    return Model([forward, options = options_of(task)](Graph& graph) { forward(graph, options); });
  };
  impl_ = std::make_shared<const Impl>(
      Impl{.signature = {standard.language_model, standard.input, standard.classes}, .make = make});
}

Architecture Architecture::read(const std::filesystem::path& path) {
  Document document = read_document(path);
  Table top(document.root, path.string());
  Impl impl = top.has("family") ? read_family(top) : read_layer_list(top);
  impl.text = std::move(document.text);
  return Architecture(std::make_shared<const Impl>(std::move(impl)));
}

std::optional<Architecture> Architecture::built_in(std::string_view name) {
  std::optional<Impl> family = find_family(name);
  if (!family) return std::nullopt;
  return Architecture(std::make_shared<const Impl>(*std::move(family)));
}

const std::string& Architecture::family() const {
  return impl_->family;
}

bool Architecture::is_language_model() const {
  return impl_->signature.language_model;
}

std::optional<Shape> Architecture::standard_input() const {
  return impl_->signature.input;
}

std::optional<std::int64_t> Architecture::standard_classes() const {
  return impl_->signature.classes;
}

const Traits& Architecture::traits() const {
  return impl_->traits;
}

const std::string& Architecture::text() const {
  return impl_->text;
}

Model Architecture::model(const Task& task) const {
  return impl_->make(impl_->signature.settle(task));
}

}  // namespace lockstep::models
