#include "train/gpu_check.hpp"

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
#include "train/agreement.hpp"
#include "train/backends.hpp"
#include "train/build_id.hpp"
#include "train/inputs.hpp"
#include "train/internals.hpp"
#include "train/replica.hpp"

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
  const auto variable =
      std::ranges::find_first_of(program.variables, node.inputs, {}, &Variable::value);
  return fmt::format("\"{}\"{} {}, which changes {}", node.operation->describe(),
                     variable == program.variables.end() ? "" : " with " + variable->name,
                     mismatch.symptom, results_after(program, mismatch.node));
}

std::string_view name_of(Mode mode) {
  return std::array{"training", "evaluation", "prediction"}.at(static_cast<std::size_t>(mode));
}

}  // namespace

GpuCheck::GpuCheck(const Program& program, Replica& replica)
    : subject_{program, replica.variables(), replica.workspace(), replica.stream()},
      replica_(&replica),
      cpu_threads_(replica.strategy().threads()),
      passed_(
          std::ranges::all_of(replica.strategy().roster(), &std::string::empty, &RankInfo::gpu)) {}

GpuCheck::GpuCheck(const ProgramOnDevice& subject, int cpu_threads)
    : subject_(subject), cpu_threads_(cpu_threads) {}

void GpuCheck::run(const data::Batch& batch) {
  if (passed_) return;
  check_batch(subject_.program, batch);
  Communicator& communicator = replica_->strategy().communicator();
  const bool needed = is_needed();
  std::array any_needed{needed ? 1 : 0};
  communicator.all_reduce(any_needed, Reduction::max);
  passed_ = any_needed[0] == 0;
  if (passed_) return;

  // A rank may have no example in this batch, and many in the next. So all take the same ones.
  std::vector<std::int64_t> shares(communicator.size());
  shares[communicator.rank()] = std::ssize(batch.ids);
  communicator.all_gather(shares);
  const auto largest = std::ranges::max_element(shares);
  const std::int64_t count = examples_to_check(subject_.program, *largest);
  if (count == 0) return;
  Examples examples(subject_.program, batch, count);
  examples.broadcast(communicator, static_cast<int>(largest - shares.begin()));

  const std::vector<std::string> reports = communicator.all_gather_text(
      needed ? check(examples.first(replica_->micro_batch_of(count))) : "");
  const auto failed = std::ranges::find_if_not(reports, &std::string::empty);
  if (failed != reports.end()) {
    reject("on {}, {}", name_of_rank(communicator, static_cast<int>(failed - reports.begin())),
           *failed);
  }
  passed_ = true;
}

void GpuCheck::run_alone(const data::Batch& batch) {
  if (passed_ || batch.ids.empty()) return;
  if (is_needed()) {
    check_batch(subject_.program, batch);
    std::int64_t count = examples_to_check(subject_.program, std::ssize(batch.ids));
    if (replica_ != nullptr) count = replica_->micro_batch_of(count);
    const std::string report = check(Examples(subject_.program, batch, count).first(count));
    if (!report.empty()) throw InputError(report);
  }
  passed_ = true;
}

bool GpuCheck::is_needed() const {
  const Device& device = subject_.workspace.device();
  if (device.kind() == DeviceKind::cpu) return false;
  const std::optional<fs::path> record = record_of(subject_.program, device);
  std::error_code unreadable;
  return !record || !fs::exists(*record, unreadable);
}

std::string GpuCheck::check(const data::Batch& examples) const {
  const Program& program = subject_.program;
  const Device& device = subject_.workspace.device();
  const Comparison comparison =
      compare_with_cpu(subject_, examples, cpu_threads_, [&](Event& event) {
        if (replica_ == nullptr) return;
        backend_of(replica_->strategy()).sums->wait(event);
        replica_->strategy().communicator().keep_alive();
      });
  const std::string scope =
      fmt::format("{} in {}, on {}", name_of(program.mode), name_of(device.precision()),
                  plural(std::ssize(examples.ids), "example"));
  const std::optional<fs::path> record = record_of(program, device);

  if (comparison.mismatches.empty()) {
    if (record && !comparison.overflowed) remember(*record, device);
    if (replica_ != nullptr) {
      replica_->strategy().print(fmt::format("the GPU agrees with the CPU: compared {} of {} of {}",
                                             comparison.compared,
                                             plural(comparison.kernels, "kernel"), scope));
    }
    return {};
  }
  std::string report = fmt::format("the GPU disagrees with the CPU, for this model's {}:\n", scope);
  for (const Mismatch& mismatch : comparison.mismatches)
    report += fmt::format("- {}\n", describe_mismatch(program, mismatch));
  report += fmt::format("The GPU is {}.\nThe build is {}.\n", describe_gpu(device), build_id());
  if (record) report += fmt::format("A pass would be recorded as {}.\n", record->string());
  return report + "Use --device cpu, another --precision or another GPU, and report this message.";
}

}  // namespace lockstep
