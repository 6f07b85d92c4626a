#include "step/inputs.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "device/device.hpp"
#include "runtime/settings.hpp"

namespace lockstep {
namespace {

/// Dimensions of 1 change nothing in memory: [28, 28] fits [1, 28, 28].
bool fits(DType dtype, const Shape& shape, const ValueType& input) {
  return dtype == input.dtype && (shape == input.shape || squeezed(shape) == squeezed(input.shape));
}

void check_count(const Program& program, std::string_view who, std::int64_t fields) {
  const std::int64_t spare = fields - std::ssize(program.inputs);
  if (spare == 0 || (spare > 0 && program.mode == Mode::prediction)) return;
  std::vector<std::string> names;
  for (const Input& input : program.inputs) names.push_back('"' + input.name + '"');
  reject("{} has {} an example, and the model takes {}.", who, plural(fields, "field"),
         format_list(names));
}

/// Fields feed inputs by their order. Where the names say otherwise, the order is a mistake.
void check_order(const Program& program, const data::Source& source, std::size_t index) {
  const std::string& name = source.fields()[index].name;
  const auto namesake = std::ranges::find(program.inputs, name, &Input::name);
  const auto place = static_cast<std::size_t>(namesake - program.inputs.begin());
  if (namesake == program.inputs.end() || source.fields()[place].name == name) return;
  reject(
      "{}: \"{}\" is field {}, and the model's input {}.\n"
      "Declare the inputs in the order of the fields, each in a statement of its own.",
      source.name(), name, index + 1, place + 1);
}

/// Floats have a range only where the model casts them to ids.
template <class Number>
void check_range(const Input& input, const TensorView& field, const data::Batch& batch) {
  if (input.allowed.end == Input{}.allowed.end && input.allowed.begin == Input{}.allowed.begin)
    return;
  const std::span values(static_cast<const Number*>(field.data), field.shape.elements());
  const auto is_whole = [](double value) { return value == std::floor(value); };
  const auto bad = std::ranges::find_if(values, [&](double value) {
    return value < static_cast<double>(input.allowed.begin) ||
           value >= static_cast<double>(input.allowed.end) || !is_whole(value);
  });
  if (bad == values.end()) return;
  const auto slot = (bad - values.begin()) / (std::ssize(values) / field.shape[0]);
  reject("example {} has {} in \"{}\", and the model takes {}0 to {}.", batch.ids[slot], *bad,
         input.name, is_whole(*bad) ? "" : "whole numbers from ", input.allowed.end - 1);
}

/// A thread is worth waking for this much of a batch.
constexpr std::int64_t bytes_per_thread = 256 << 10;

}  // namespace

data::LoaderOptions loader_options(const Context& context, const data::Source& source,
                                   const data::Sampler& sampler) {
  Device& device = *context.device;
  std::int64_t bytes = 0;
  for (const data::Field& field : source.fields())
    bytes += static_cast<std::int64_t>(field.bytes());
  // A GPU leaves all cores but the one that drives it. A CPU's compute threads want them all.
  const std::int64_t cores = device.asynchronous() ? context.threads - 1 : context.threads / 4;
  const std::int64_t share = sampler.largest_share();
  const std::int64_t threads = std::min({cores, share, share * bytes / bytes_per_thread});
  return {.rank = context.rank(),
          .threads = std::max(static_cast<int>(threads), 1),
          .allocate = [&device](std::size_t size) { return device.allocate_staging(size); }};
}

void check_source(const Program& program, const data::Source& source) {
  check_count(program, source.name(), std::ssize(source.fields()));
  for (std::size_t index = 0; index < program.inputs.size(); ++index) {
    const Input& input = program.inputs[index];
    const data::Field& field = source.fields()[index];
    check_order(program, source, index);
    if (!fits(field.dtype, field.shape, program.types[input.value])) {
      reject("{}: each {} is {}, and the model takes {} as \"{}\".", source.name(), field.name,
             to_string(ValueType{field.dtype, field.shape}), to_string(program.types[input.value]),
             input.name);
    }
    if (field.classes > input.allowed.end) {
      reject(
          "{}: the {} goes up to {}, and the model takes 0 to {}.\nGive the model {} classes or "
          "tokens.",
          source.name(), field.name, field.classes - 1, input.allowed.end - 1, field.classes);
    }
  }
}

void check_one_pass(Communicator& communicator, const Program& program,
                    const data::Dataset& dataset, std::int64_t batch_size) {
  if (!dataset) reject("expected a data set, found a null one");
  if (dataset->size() == data::Source::endless) {
    reject("{} is endless, so it can only be trained on", dataset->name());
  }
  if (dataset->size() == 0) reject("{} has no examples", dataset->name());
  check_source(program, *dataset);
  SettingsTable table;
  table.add_dataset("data", "the data set", dataset.get());
  table.add("batch_size", "the batch size", batch_size);
  table.require_agreement(communicator);
}

void check_batch(const Program& program, const data::Batch& batch) {
  if (batch.ids.empty() && batch.fields.empty()) return;
  check_count(program, "the batch", std::ssize(batch.fields));
  for (std::size_t index = 0; index < program.inputs.size(); ++index) {
    const Input& input = program.inputs[index];
    const TensorView& field = batch.fields[index];
    const ValueType& type = program.types[input.value];
    if (field.shape.rank() == 0 || field.shape[0] != std::ssize(batch.ids) ||
        !fits(field.dtype, field.shape.slice(1, field.shape.rank()), type)) {
      reject("the batch has {}, so \"{}\" must be {}, not {}.",
             plural(std::ssize(batch.ids), "example"), input.name,
             to_string(type.with(type.shape.prepend(std::ssize(batch.ids)))),
             to_string(ValueType{field.dtype, field.shape}));
    }
    if (field.data == nullptr && !batch.ids.empty()) {
      reject("the batch's data for \"{}\" is null.", input.name);
    }
    if (field.dtype == DType::i32) check_range<std::int32_t>(input, field, batch);
    if (field.dtype == DType::f32) check_range<float>(input, field, batch);
  }
}

ExampleIds::ExampleIds(const Program& program)
    : needs_ids_(program.mode == Mode::training &&
                 std::ranges::any_of(program.nodes, [&](const Node& node) {
                   return std::ranges::count(node.inputs, program.example_ids) > 0;
                 })) {}

const data::Batch& ExampleIds::complete(const data::Batch& batch) {
  if (!batch.ids.empty() || batch.fields.empty()) return batch;
  const Shape& shape = batch.fields[0].shape;
  if (shape.rank() == 0 || shape[0] == 0) return batch;
  if (needs_ids_) {
    reject(
        "the model draws random numbers, as dropout does, and the batch has no ids to key them.\n"
        "Set Batch::ids to numbers that no two examples share, and Batch::epoch.");
  }
  ids_.resize(shape[0]);
  std::iota(ids_.begin(), ids_.end(), 0);
  numbered_ = batch;
  numbered_.ids = ids_;
  return numbered_;
}

}  // namespace lockstep
