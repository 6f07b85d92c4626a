#include "train/weights.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <set>

#include <lockstep/io/safetensors.hpp>
#include <lockstep/train/predictor.hpp>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "train/agreement.hpp"
#include "train/mirror.hpp"

namespace lockstep {
namespace {

void initialize(Variables& variables, const Slot& slot, std::uint64_t seed) {
  const Initializer& init = slot.variable->options.init;
  if (!init) return;
  Tensor value(DType::f32, slot.type.shape);
  init(value.values<float>(), Random(seed, Purpose::named("init " + slot.variable->name)));
  variables.write(slot, value);
}

/// Takes off what PyTorch's wrappers and Hugging Face's task models put before the names.
TensorMap without_wrappers(TensorMap tensors,
                           const std::function<bool(const std::string&)>& known) {
  TensorMap result;
  while (!tensors.empty()) {
    auto entry = tensors.extract(tensors.begin());
    std::string name = entry.key();
    for (const std::string_view prefix : {"_orig_mod.", "module.", "_orig_mod.", "transformer."}) {
      if (!known(name) && name.starts_with(prefix)) name.erase(0, prefix.size());
    }
    if (!tensors.contains(name) && !result.contains(name)) entry.key() = name;
    result.insert(std::move(entry));
  }
  return result;
}

/// Reads one file into the variables, on rank 0.
class WeightsFile {
 public:
  WeightsFile(std::string source, TensorMap tensors, Variables& variables)
      : name_(std::move(source)),
        variables_(variables),
        tensors_(without_wrappers(std::move(tensors), [&](const std::string& name) {
          return variables.find(name) != nullptr;
        })) {}

  /// Returns notices for the user.
  std::vector<std::string> load(std::optional<std::uint64_t> head_seed) {
    const std::string old_head = head_seed ? other_head() : "";
    std::vector<std::string> missing;
    std::vector<std::string> new_head;
    for (const Slot& slot : variables_.slots()) {
      const Variable& variable = *slot.variable;
      const auto stored = tensors_.extract(variable.name);
      if (head_seed && !old_head.empty() && variable.options.class_axis) {
        initialize(variables_, slot, *head_seed);
        new_head.push_back(variable.name);
      } else if (stored) {
        variables_.write(slot, checked(stored.mapped(), slot));
      } else if (variable.kind != Variable::Kind::counter) {  // Old files have no counters.
        missing.push_back(variable.name);
      }
    }
    std::vector<std::string> extra;
    for (const auto& [name, tensor] : tensors_) extra.push_back(name);
    if (!missing.empty()) {
      std::ranges::sort(missing);
      reject("{} lacks {}{}.\nUse weights that were trained for this model.", name_,
             format_list(missing), extra.empty() ? "" : ", and has instead " + format_list(extra));
    }

    std::vector<std::string> notices;
    if (!new_head.empty()) {
      notices.push_back(fmt::format("{} has {}, so a new head starts: {}", name_, old_head,
                                    format_list(new_head)));
    }
    if (!extra.empty()) {
      notices.push_back(fmt::format("{}: the model has no use for {}", name_, format_list(extra)));
    }
    return notices;
  }

 private:
  /// Describes the file's head if it is absent, or differs in the class count alone.
  std::string other_head() const {
    std::set<std::int64_t> counts;
    for (const Slot& slot : variables_.slots()) {
      const std::optional<int> axis = slot.variable->options.class_axis;
      if (!axis) continue;
      const auto stored = tensors_.find(slot.variable->name);
      if (stored == tensors_.end()) {
        counts.insert(0);
        continue;
      }
      const Shape& theirs = stored->second.shape();
      const Shape& ours = slot.type.shape;
      if (theirs == ours || theirs.rank() != ours.rank() ||
          theirs.with(*axis, ours[*axis]) != ours) {
        return {};
      }
      counts.insert(theirs[*axis]);
    }
    if (counts.size() != 1) return {};
    return counts.contains(0) ? "no head" : fmt::format("{} classes", *counts.begin());
  }

  Tensor checked(const Tensor& stored, const Slot& slot) const {
    const std::string& name = slot.variable->name;
    if (stored.shape() != slot.type.shape) {
      reject(
          "{}: {} is {} there, and {} in the model.\nUse weights that were trained for this model.",
          name_, name, to_string(stored.shape()), to_string(slot.type.shape));
    }
    if (!is_floating(slot.type.dtype)) return stored.to(slot.type.dtype);
    if (!is_floating(stored.dtype())) {
      reject("{}: {} is {}. Save the weights as F32, F16 or BF16.", name_, name,
             to_string(stored.dtype()));
    }
    Tensor value = stored.to(DType::f32);
    if (!std::ranges::all_of(value.values<float>(), [](float one) { return std::isfinite(one); })) {
      reject("{}: {} holds a NaN or an infinity. Use weights from before that run diverged.", name_,
             name);
    }
    return value;
  }

  std::string name_;
  Variables& variables_;
  TensorMap tensors_;
};

}  // namespace

void initialize_weights(const Strategy& strategy, Variables& variables, std::uint64_t seed) {
  if (strategy.rank() == 0) {
    for (const Slot& slot : variables.slots()) initialize(variables, slot, seed);
  }
  broadcast_variables(strategy.communicator(), variables);
}

std::optional<std::int64_t> stored_classes(const Strategy& strategy, const Model& model,
                                           const std::filesystem::path& weights) {
  const Program program = build_program(model, Mode::prediction);
  const auto head = std::ranges::find_if(program.variables, [](const Variable& variable) {
    return variable.options.class_axis.has_value();
  });
  if (head == program.variables.end()) return std::nullopt;
  const std::string classes = on_rank_0(strategy.communicator(), [&] {
    const TensorMap tensors = without_wrappers(
        io::read_safetensors(weights), [&](const std::string& name) { return name == head->name; });
    const auto stored = tensors.find(head->name);
    const int axis = head->options.class_axis.value_or(0);
    if (stored == tensors.end() || axis >= stored->second.shape().rank()) return std::string();
    return std::to_string(stored->second.shape()[axis]);
  });
  return classes.empty() ? std::nullopt : std::optional<std::int64_t>(std::stoll(classes));
}

void set_weights(Variables& variables, const std::string& name, TensorMap tensors) {
  WeightsFile(name, std::move(tensors), variables).load(std::nullopt);
}

void load_weights(const Strategy& strategy, Variables& variables, const std::filesystem::path& path,
                  std::optional<std::uint64_t> head_seed) {
  on_rank_0(strategy.communicator(), [&] {
    WeightsFile file(path.string(), io::read_safetensors(path), variables);
    for (const std::string& notice : file.load(head_seed)) strategy.print(notice);
    return std::string();
  });
  broadcast_variables(strategy.communicator(), variables);
}

}  // namespace lockstep
