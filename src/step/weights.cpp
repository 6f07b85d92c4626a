#include "step/weights.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>
#include <utility>

#include <malloc.h>

#include <lockstep/io/safetensors.hpp>
#include <lockstep/train/predictor.hpp>
#include <lockstep/train/trainer.hpp>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "runtime/agreement.hpp"
#include "step/state.hpp"
#include "step/weight_names.hpp"

namespace lockstep {
namespace {

Tensor first_value(const ParameterSlot& slot, std::uint64_t seed) {
  if (slot.variable->first_value) return *slot.variable->first_value;
  Tensor value(slot.type.dtype, slot.type.shape);
  if (const Initializer& init = slot.variable->options.init) {
    init(value.values<float>(), Random(seed, Purpose::named("init " + slot.variable->name)));
  }
  return value;
}

/// A new head can learn with a frozen bias, but not with frozen weights.
void require_trainable(const Variable& variable, const Shape& shape, std::string_view cause) {
  if (!variable.options.class_axis || !variable.frozen || shape.rank() < 2) return;
  reject(
      "{} is frozen, and starts from random numbers {}, so the head could "
      "never learn.\n"
      "Freeze only the layers before it, and name it in any `TrainerOptions::train_only`.",
      variable.name, cause);
}

/// Copies one index of an axis. The tensors differ only in the length of that axis.
void copy_class(const Tensor& from, std::int64_t source, Tensor& to, std::int64_t target,
                int axis) {
  std::int64_t inner = 1;
  for (int later = axis + 1; later < to.shape().rank(); ++later) inner *= to.shape()[later];
  const std::int64_t outer = to.shape().elements() / (inner * to.shape()[axis]);
  for (std::int64_t row = 0; row < outer; ++row) {
    std::copy_n(from.values<float>().begin() + (row * from.shape()[axis] + source) * inner, inner,
                to.values<float>().begin() + (row * to.shape()[axis] + target) * inner);
  }
}

/// What the same models in PyTorch keep in their state and Lockstep has no need to store: GPT-2's
/// causal mask, lists of positions and of rotary frequencies, and batch norm's count of batches.
bool is_known_buffer(std::string_view name, const Tensor& value) {
  return (name.ends_with("attn.bias") && value.shape().rank() == 4) ||
         name.ends_with("attn.masked_bias") || name.ends_with("position_ids") ||
         name.ends_with("rotary_emb.inv_freq") || name.ends_with("num_batches_tracked");
}

using Slots = std::span<const ParameterSlot>;

Names names_of(Slots slots) {
  Names names;
  for (const ParameterSlot& slot : slots) names.insert(slot.variable->name);
  return names;
}

/// Checks one file's tensors against a model, and converts them. It does not use the device.
class WeightsFile {
 public:
  WeightsFile(std::string source, TensorMap tensors, Slots slots)
      : name_(std::move(source)),
        slots_(slots),
        names_(names_of(slots)),
        tensors_(match_names(name_, std::move(tensors), names_)) {
    for (const ParameterSlot& slot : slots) {
      for (const std::string& alias : slot.variable->aliases) join_tied(alias, slot.variable->name);
    }
    // Of two tied tensors, safetensors' save_model keeps the one whose name comes first.
    for (const char* table : {"wte.weight", "model.embed_tokens.weight"}) {
      if (!names_.contains(table) || tensors_.contains(table) || names_.contains(lm_head)) continue;
      if (auto head = tensors_.extract(std::string(lm_head))) {
        tensors_.emplace(table, std::move(head.mapped()));
      }
    }
  }

  /// Moves the tensors to `loaded`, by the model's names. Returns a notice for the user, or
  /// nothing.
  std::string load(const std::optional<FineTuning>& tuning, TensorMap& loaded) {
    if (tuning) start_anew(*tuning);
    const std::optional<std::int64_t> classes =
        tuning && !head_is_new_ ? classes_in_file() : std::nullopt;
    const bool fits_head = classes && (!tuning->classes.empty() || *classes != classes_in_model());
    const std::int64_t stored_classes = classes.value_or(0);
    if (fits_head && stored_classes == 0) drop_other_head();
    require_all_variables(fits_head);
    require_all_used();

    std::vector<std::string> head;
    for (const ParameterSlot& slot : slots_) {
      const auto stored = tensors_.find(slot.variable->name);
      if (fits_head && slot.variable->options.class_axis) {
        loaded[slot.variable->name] = fitted_head(slot, stored_classes, *tuning);
        head.push_back(slot.variable->name);
      } else if (stored != tensors_.end()) {
        loaded[slot.variable->name] =
            checked(stored->second, slot.type, slot.variable->first_value != nullptr);
        stored->second.value = {};
      }
    }
    return fits_head ? describe_head(head, stored_classes, *tuning) : "";
  }

 private:
  static constexpr std::string_view lm_head = "lm_head.weight";

  /// A file may have a tied tensor under either name, or under both.
  void join_tied(const std::string& alias, const std::string& name) {
    auto stored = tensors_.extract(alias);
    if (!stored) return;
    const auto [kept, is_new] = tensors_.try_emplace(name, std::move(stored.mapped()));
    if (is_new || kept->second.value == stored.mapped().value) return;
    reject_other_model(
        fmt::format(": {} and {} differ there, and are tied in the model", name, alias));
  }

  /// Puts first values in place of what the file has, or lacks, for the variables that start anew.
  void start_anew(const FineTuning& tuning) {
    require_matches(tuning.anew, {names_.begin(), names_.end()}, "to start anew");
    // A layer that is replaced may have had other tensors, such as a bias.
    std::erase_if(tensors_, [&](const auto& one) { return any_covers(tuning.anew, one.first); });
    for (const ParameterSlot& slot : slots_) {
      const std::string& name = slot.variable->name;
      if (!any_covers(tuning.anew, name)) continue;
      require_trainable(*slot.variable, slot.type.shape, "by `TrainerOptions::init_anew`");
      tensors_[name] = {name, first_value(slot, tuning.seed)};
      head_is_new_ |= slot.variable->options.class_axis.has_value();
    }
  }

  /// Refuses the file. A difference in depth, if there is one, explains `cause`.
  [[noreturn]] void reject_other_model(const std::string& cause) const {
    Names stored;
    for (const auto& [name, tensor] : tensors_) stored.insert(name);
    const std::string depths = compare_depths(stored, names_);
    if (depths.empty()) {
      reject("{}{}.\nUse the model that these weights were trained for, with its layers' names.",
             name_, cause);
    }
    reject("{}{}.\nIt has {}. Use a model file with the weights' depth.", name_, cause, depths);
  }

  void require_all_variables(bool but_head) const {
    std::vector<std::string> missing;
    for (const ParameterSlot& slot : slots_) {
      const Variable& variable = *slot.variable;
      // Old files have no counters.
      if (tensors_.contains(variable.name) || variable.kind == Variable::Kind::counter) continue;
      if (!but_head || !variable.options.class_axis) missing.push_back(variable.name);
    }
    if (missing.empty()) return;
    std::ranges::sort(missing);
    const std::vector<std::string> others = unused();
    reject_other_model(
        fmt::format(" lacks {}{}", format_list(missing),
                    others.empty() ? "" : ", and has instead " + format_list(others)));
  }

  void require_all_used() const {
    const std::vector<std::string> others = unused();
    if (others.empty()) return;
    if (others.size() == 1 && others.front().ends_with(lm_head) && names_.contains("wte.weight")) {
      reject(
          "{} has a head of its own, {}, and the model's is tied to wte.weight.\nUse a model "
          "file that lists the layers, and ends with a linear one named lm_head, without tied_to.",
          name_, others.front());
    }
    reject_other_model(fmt::format(": the model has no use for {}", format_list(others)));
  }

  /// The file's names for the tensors that would be lost.
  std::vector<std::string> unused() const {
    std::vector<std::string> names;
    for (const auto& [name, tensor] : tensors_) {
      if (names_.contains(name) || is_known_buffer(name, tensor.value)) continue;
      if (!is_tied_copy(tensor.value)) names.push_back(tensor.name.substr(0, 200));
    }
    return names;
  }

  /// PyTorch's state has a tied matrix under both of its names.
  bool is_tied_copy(const Tensor& value) const {
    return value.shape().rank() == 2 && std::ranges::any_of(names_, [&](const std::string& name) {
             const auto used = tensors_.find(name);
             return used != tensors_.end() && used->second.value == value;
           });
  }

  /// With 0, the model has no head.
  std::int64_t classes_in_model() const {
    for (const ParameterSlot& slot : slots_) {
      if (const auto axis = slot.variable->options.class_axis) return slot.type.shape[*axis];
    }
    return 0;
  }

  /// With 0, the file has no head. Empty if its head differs in more than the class count.
  std::optional<std::int64_t> classes_in_file() const {
    std::set<std::int64_t> counts;
    for (const ParameterSlot& slot : slots_) {
      const std::optional<int> axis = slot.variable->options.class_axis;
      if (!axis) continue;
      const auto stored = tensors_.find(slot.variable->name);
      if (stored == tensors_.end()) {
        counts.insert(0);
        continue;
      }
      const Shape& theirs = stored->second.value.shape();
      const Shape& ours = slot.type.shape;
      if (theirs.rank() != ours.rank() || theirs.with(*axis, ours[*axis]) != ours) return {};
      counts.insert(theirs[*axis]);
    }
    if (counts.size() != 1) return {};
    return *counts.begin();
  }

  /// The file may have its head under another name: one linear layer of the same input.
  void drop_other_head() {
    const auto head = std::ranges::find_if(slots_, [](const ParameterSlot& slot) {
      return slot.variable->options.class_axis && slot.type.shape.rank() == 2;
    });
    if (head == slots_.end()) return;
    const std::int64_t inputs =
        head->type.shape[1 - head->variable->options.class_axis.value_or(0)];
    const auto other = std::ranges::find_if(tensors_, [&](const auto& entry) {
      const Shape& shape = entry.second.value.shape();
      return !names_.contains(entry.first) && entry.first.ends_with(".weight") &&
             shape.rank() == 2 && shape[1] == inputs;
    });
    if (other == tensors_.end()) return;
    const std::string bias = other->first.substr(0, other->first.rfind('.')) + ".bias";
    tensors_.erase(other);
    tensors_.erase(bias);
  }

  std::int64_t kept_classes(std::int64_t stored, const FineTuning& tuning) const {
    return stored == 0 ? 0
                       : std::ranges::count_if(tuning.classes, [](auto old) { return old >= 0; });
  }

  /// A variable of the head, with the file's rows for the classes that it has, and else new ones.
  Tensor fitted_head(const ParameterSlot& slot, std::int64_t stored,
                     const FineTuning& tuning) const {
    const int axis = slot.variable->options.class_axis.value_or(0);
    const std::int64_t classes = slot.type.shape[axis];
    const std::int64_t kept = kept_classes(stored, tuning);
    if (kept < classes) {
      require_trainable(*slot.variable, slot.type.shape,
                        fmt::format("for the classes that {} lacks", name_));
    }
    Tensor value = first_value(slot, tuning.seed);
    if (kept == 0) return value;
    if (std::ssize(tuning.classes) > classes || std::ranges::max(tuning.classes) >= stored) {
      reject("init_classes does not fit the {} classes of the model and the {} of {}", classes,
             stored, name_);
    }
    const Tensor old = checked(tensors_.at(slot.variable->name),
                               {slot.type.dtype, slot.type.shape.with(axis, stored)});
    for (std::int64_t index = 0; index < std::ssize(tuning.classes); ++index) {
      if (tuning.classes[index] >= 0) copy_class(old, tuning.classes[index], value, index, axis);
    }
    return value;
  }

  std::string describe_head(const std::vector<std::string>& head, std::int64_t stored,
                            const FineTuning& tuning) const {
    const std::int64_t kept = kept_classes(stored, tuning);
    const std::int64_t classes = classes_in_model();
    if (kept == classes) return "";
    if (kept > 0) {
      return fmt::format("{} has {} of the {} classes, and the head starts anew for the others",
                         name_, kept, classes);
    }
    std::string old = stored == 0 ? "no head of that name" : fmt::format("{} classes", stored);
    if (stored > 0 && !tuning.classes.empty()) old = "other classes";
    return fmt::format("{} has {}, so a new head starts: {}", name_, old, format_list(head));
  }

  Tensor checked(const StoredTensor& tensor, const TensorType& type,
                 bool may_be_mask = false) const {
    const auto& [name, stored] = tensor;
    if (stored.shape() != type.shape) {
      reject_other_model(fmt::format(": {} is {} there, and {} in the model", name,
                                     to_string(stored.shape()), to_string(type.shape)));
    }
    if (!is_floating(type.dtype)) return stored.to(type.dtype);
    if (!is_floating(stored.dtype())) {
      reject("{}: {} is {}. Save the weights as F32, F16 or BF16.", name_, name,
             to_string(stored.dtype()));
    }
    Tensor value = stored.to(DType::f32);
    const auto is_valid = [&](float one) {
      return may_be_mask ? !std::isnan(one) : std::isfinite(one);
    };
    if (!std::ranges::all_of(value.values<float>(), is_valid)) {
      reject("{}: {} holds a NaN or an infinity. Use weights from before that run diverged.", name_,
             name);
    }
    return value;
  }

  std::string name_;
  Slots slots_;
  Names names_;
  StoredTensors tensors_;
  bool head_is_new_ = false;
};

/// Frees each tensor once it is written, so that a large model is not held twice.
void write_weights(ParameterArena& arena, TensorMap& loaded) {
  for (auto& [name, value] : loaded) arena.write(*arena.find(name), std::exchange(value, {}));
}

/// `read` runs on rank 0.
void load_on_rank_0(Context& context, ParameterArena& arena, Slots slots, const std::string& name,
                    const std::function<TensorMap()>& read,
                    const std::optional<FineTuning>& tuning) {
  TensorMap loaded;
  std::string notice;
  on_rank_0(context.communicator, Wait::while_active,
            [&] { notice = WeightsFile(name, read(), slots).load(tuning, loaded); });
  if (!notice.empty()) context.print(notice);
  write_weights(arena, loaded);
  broadcast_parameters(context.communicator, arena, slots);
  // The heap would keep the room of the freed tensors, which is much of a model's size.
  malloc_trim(0);
}

}  // namespace

void initialize_weights(Context& context, ParameterArena& arena, std::uint64_t seed) {
  if (context.rank() == 0) {
    for (const ParameterSlot& slot : arena.saved()) {
      arena.write(slot, first_value(slot, seed));
    }
  }
  broadcast_parameters(context.communicator, arena, arena.saved());
}

std::optional<std::int64_t> stored_classes(const Strategy& strategy, const Model& model,
                                           const std::filesystem::path& weights) {
  const Program program = build_program(model, Mode::prediction);
  const auto head = std::ranges::find_if(program.variables, [](const Variable& variable) {
    return variable.options.class_axis.has_value();
  });
  if (head == program.variables.end()) return std::nullopt;
  std::array<std::int64_t, 1> classes{-1};
  on_rank_0(strategy.communicator(), Wait::while_active, [&] {
    Names names;
    for (const Variable& variable : program.variables) names.insert(variable.name);
    const StoredTensors tensors = match_names(weights.string(), io::read_weights(weights), names);
    const auto stored = tensors.find(head->name);
    if (stored == tensors.end()) return;
    const Shape& shape = stored->second.value.shape();
    const int axis = head->options.class_axis.value_or(0);
    if (axis < shape.rank()) classes[0] = shape[axis];
  });
  strategy.communicator().broadcast(classes);
  return classes[0] < 0 ? std::nullopt : std::optional(classes[0]);
}

void require_trainable_head(const Model& model, const std::vector<std::string>& freeze,
                            const std::vector<std::string>& train_only) {
  if (freeze.empty() && train_only.empty()) return;
  const Program program =
      build_program(model, Mode::evaluation, {.freeze = freeze, .train_only = train_only});
  for (const Variable& variable : program.variables) {
    require_trainable(variable, program.types[variable.value].shape,
                      "without `TrainerOptions::init`");
  }
}

void set_weights(ParameterArena& arena, const std::string& name, TensorMap tensors) {
  TensorMap loaded = match_weights(arena.saved(), name, std::move(tensors));
  write_weights(arena, loaded);
}

void load_weights(Context& context, ParameterArena& arena, const std::string& name,
                  TensorMap tensors) {
  load_on_rank_0(
      context, arena, arena.saved(), name, [&] { return std::move(tensors); }, std::nullopt);
}

void load_weights(Context& context, ParameterArena& arena, const std::filesystem::path& path,
                  const std::optional<FineTuning>& tuning) {
  load_on_rank_0(
      context, arena, arena.saved(), path, [&] { return io::read_weights(path); }, tuning);
}

void load_base_weights(Context& context, ParameterArena& arena, const std::filesystem::path& path) {
  if (arena.base().empty()) return;
  load_on_rank_0(
      context, arena, arena.base(), path, [&] { return io::read_weights(path); }, std::nullopt);
}

TensorMap match_weights(std::span<const ParameterSlot> slots, const std::string& name,
                        TensorMap tensors) {
  TensorMap loaded;
  WeightsFile(name, std::move(tensors), slots).load(std::nullopt, loaded);
  return loaded;
}

}  // namespace lockstep
