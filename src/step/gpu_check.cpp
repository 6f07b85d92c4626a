#include "step/gpu_check.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <optional>
#include <vector>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "core/system.hpp"
#include "core/text.hpp"
#include "graph/builtin.hpp"
#include "runtime/agreement.hpp"
#include "runtime/backends.hpp"
#include "runtime/build_id.hpp"
#include "step/inputs.hpp"
#include "step/kernel_comparison.hpp"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t most_examples = 8;
/// There are fewer examples where one activation of them all would be larger.
constexpr std::int64_t most_activation_elements = 1 << 23;
/// An input that is larger might overflow.
constexpr float largest_input = 1e9F;

std::int64_t examples_to_check(const Program& program, std::int64_t available) {
  std::int64_t largest = 1;
  for (const ValueType& type : program.types) {
    if (type.per_example) largest = std::max(largest, type.shape.elements());
  }
  return std::min(available,
                  std::clamp<std::int64_t>(most_activation_elements / largest, 1, most_examples));
}

/// Owns the first examples of a batch.
class Examples {
 public:
  /// Those that the batch lacks are zeros.
  Examples(const Program& program, const data::Batch& batch, std::int64_t count) : ids_(count) {
    const bool has_them = std::ssize(batch.ids) >= count;
    if (has_them) std::copy_n(batch.ids.begin(), count, ids_.begin());
    for (const Input& input : program.inputs) {
      const TensorType type = program.types[input.value].in_batch(count);
      Tensor field = has_them ? Tensor({type.dtype, type.shape, batch.fields[fields_.size()].data})
                              : Tensor(type.dtype, type.shape);
      if (type.dtype == DType::f32) {
        // A NaN in the data would leave nothing to compare.
        const auto is_wild = [](float value) { return !(std::abs(value) < largest_input); };
        std::ranges::replace_if(field.values<float>(), is_wild, 0.0F);
      }
      fields_.push_back(std::move(field));
    }
  }

  void broadcast(Communicator& communicator, int root) {
    communicator.broadcast(ids_, root);
    for (Tensor& field : fields_)
      communicator.broadcast({field.bytes().data(), std::ssize(field.bytes()), DType::u8}, root);
  }

  data::Batch first(std::int64_t count) const {
    data::Batch batch{.ids = std::span(ids_).first(count)};
    for (const Tensor& field : fields_)
      batch.fields.push_back({field.dtype(), field.shape().with(0, count), field.bytes().data()});
    return batch;
  }

 private:
  std::vector<std::int64_t> ids_;
  std::vector<Tensor> fields_;
};

std::string describe_gpu(const Device& device) {
  return fmt::format("{}, {}, with {}", device.description(), device.identity(), device.software());
}

/// The file that says that this check has passed, if there is a cache.
std::optional<fs::path> record_of(const Program& program, const Device& device) {
  const std::optional<fs::path> cache = cache_folder();
  if (!cache) return std::nullopt;
  std::string key = fmt::format("{}\n{}\n{}\n{}", build_id(), describe_gpu(device),
                                name_of(device.precision()), static_cast<int>(program.mode));
  for (const std::string& line : describe(program)) key += '\n' + line;
  for (const ValueType& type : program.types) key += '\n' + to_string(type);
  return *cache / "gpu-checks" / fmt::format("{:016x}", hash_bytes(std::as_bytes(std::span(key))));
}

/// If this fails, the next job only checks again.
void remember(const fs::path& record, const Device& device) {
  std::error_code error;
  fs::create_directories(record.parent_path(), error);
  if (!error) std::ofstream(record) << describe_gpu(device) << '\n';
}

/// The results that depend on a node, from the nearest on.
std::string results_after(const Program& program, std::size_t first) {
  std::vector<bool> reached(program.types.size());
  for (const Node& node : std::span(program.nodes).subspan(first)) {
    if (&node == &program.nodes[first] ||
        std::ranges::any_of(node.inputs, [&](ValueId input) { return reached[input]; })) {
      for (const ValueId output : node.outputs) reached[output] = true;
    }
  }
  std::vector<std::string> names;
  const auto add = [&](std::string_view kind, const std::vector<NamedValue>& results) {
    for (const NamedValue& result : results) {
      if (reached[result.value]) names.push_back(fmt::format("the {}{}", kind, result.name));
    }
  };
  add("", program.tallies);
  add("output ", program.outputs);
  add("gradient of ", program.gradients);
  add("update of ", program.statistics);
  return format_list(names, 3);
}

std::string describe_mismatch(const Program& program, const Mismatch& mismatch) {
  const Node& node = program.nodes[mismatch.node];
  std::vector<ValueId> inputs = node.inputs;
  for (const Node& other : program.nodes) {
    if (spec_of<kernels::PackWeights>(*other.operation))
      std::ranges::replace(inputs, other.outputs[0], other.inputs[0]);
  }
  const auto variable = std::ranges::find_first_of(program.variables, inputs, {}, &Variable::value);
  return fmt::format("\"{}\"{} {}, which changes {}", node.operation->describe(),
                     variable == program.variables.end() ? "" : " with " + variable->name,
                     mismatch.symptom, results_after(program, mismatch.node));
}

std::string_view name_of(Mode mode) {
  return std::array{"training", "evaluation", "prediction"}.at(static_cast<std::size_t>(mode));
}

}  // namespace

GpuCheck::GpuCheck(const Program& program, Replica& replica, Context& context)
    : program_(program),
      replica_(replica),
      context_(&context),
      cpu_threads_(context.threads),
      passed_(std::ranges::all_of(context.roster, &std::string::empty, &RankInfo::gpu)) {}

void GpuCheck::run(const data::Batch& batch) {
  if (passed_) return;
  check_batch(program_, batch);
  Communicator& communicator = context_->communicator;
  const bool needed = is_needed();
  std::array any_needed{needed ? 1 : 0};
  communicator.all_reduce(any_needed, Reduction::max);
  passed_ = any_needed[0] == 0;
  if (passed_) return;

  // A rank may have no example in this batch, and many in the next. So all take the same ones.
  const std::vector shares = all_gather_value(communicator, std::ssize(batch.ids));
  const auto largest = std::ranges::max_element(shares);
  // The sizes of the activations depend on the device, as a GPU pads its logits.
  std::array least{examples_to_check(program_, *largest)};
  communicator.all_reduce(least, Reduction::min);
  const std::int64_t count = least[0];
  if (count == 0) return;
  Examples examples(program_, batch, count);
  examples.broadcast(communicator, static_cast<int>(largest - shares.begin()));

  const std::string report = needed ? check(examples.first(replica_.micro_batch_of(count))) : "";
  if (const std::optional<RankMessage> failed = first_message(communicator, report)) {
    reject("on {}, {}", name_of_rank(communicator.hosts(), failed->rank), failed->text);
  }
  passed_ = true;
}

void GpuCheck::run_alone(const data::Batch& batch) {
  if (passed_ || batch.ids.empty()) return;
  if (is_needed()) {
    check_batch(program_, batch);
    const std::int64_t count =
        replica_.micro_batch_of(examples_to_check(program_, std::ssize(batch.ids)));
    const std::string report = check(Examples(program_, batch, count).first(count));
    if (!report.empty()) throw InputError(report);
  }
  passed_ = true;
}

bool GpuCheck::is_needed() const {
  const Device& device = replica_.device();
  if (device.kind() == DeviceKind::cpu) return false;
  const std::optional<fs::path> record = record_of(program_, device);
  std::error_code unreadable;
  return !record || !fs::exists(*record, unreadable);
}

std::string GpuCheck::check(const data::Batch& examples) const {
  const Program& program = program_;
  const Device& device = replica_.device();
  const Comparison comparison =
      compare_with_cpu(program, replica_, examples, cpu_threads_, [&](Event& event) {
        if (context_ == nullptr) return;
        context_->collectives->wait(event);
        context_->communicator.keep_alive();
      });
  const std::string scope =
      fmt::format("{} in {}, on {}", name_of(program.mode), name_of(device.precision()),
                  plural(std::ssize(examples.ids), "example"));
  const std::optional<fs::path> record = record_of(program, device);

  if (comparison.mismatches.empty()) {
    if (record && !comparison.overflowed) remember(*record, device);
    if (context_ != nullptr) {
      context_->print(fmt::format("the GPU agrees with the CPU: compared {} of {} of {}",
                                  comparison.compared, plural(comparison.kernels, "kernel"),
                                  scope));
    }
    return {};
  }
  std::string report = fmt::format("the GPU disagrees with the CPU, for this model's {}:\n", scope);
  for (const Mismatch& mismatch : comparison.mismatches)
    report += fmt::format("- {}\n", describe_mismatch(program, mismatch));
  report += fmt::format("The GPU is {}.\nThe build is {}.\n", describe_gpu(device), build_id());
  if (record) report += fmt::format("A pass would be recorded as {}.\n", record->string());
  return report +
         "Use `StrategyOptions::device = DeviceKind::cpu`, another `StrategyOptions::precision` or "
         "another GPU, and report this message.";
}

}  // namespace lockstep
