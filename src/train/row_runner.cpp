#include "train/row_runner.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/fail.hpp"
#include "train/backends.hpp"
#include "train/inputs.hpp"
#include "train/replica.hpp"
#include "train/weights.hpp"

namespace lockstep {
namespace {

std::vector<Port> ports_of(const Program& program, const auto& values) {
  std::vector<Port> ports;
  for (const auto& one : values) ports.push_back({one.value, program.types[one.value]});
  return ports;
}

FixedAddresses pins_of(const Program& program, const Variables& variables, StepSettings* settings) {
  FixedAddresses pins{{program.step_settings, settings}};
  for (const Slot& slot : variables.slots()) pins[slot.variable->value] = variables.address(slot);
  return pins;
}

}  // namespace

RowRunner::RowRunner(const Model& model, const LocalOptions& options)
    : device_(open_device(options.device, options.gpu, options.precision, options.threads)),
      stream_(device_->make_stream()),
      program_(build_program(model, Mode::prediction,
                             {.autocast = options.precision == Precision::bf16})),
      variables_(program_, *device_, *stream_,
                 [this](std::size_t bytes) { return device_->allocate(bytes); }),
      settings_(*device_),
      workspace_(*device_),
      executor_(program_, pins_of(program_, variables_, settings_.device()), workspace_),
      gpu_check_({program_, variables_, workspace_, *stream_}, options.threads),
      inputs_(ports_of(program_, program_.inputs)),
      outputs_(ports_of(program_, program_.outputs)) {
  if (inputs_.empty()) reject("the model's outputs depend on no input");
  batch_.fields.resize(inputs_.size());
  settings_.host() = {};
  settings_.upload(*stream_);
}

RowRunner::~RowRunner() {
  drain(*stream_);
}

void RowRunner::load(const std::string& name, TensorMap weights) {
  has_weights_ = false;
  set_weights(variables_, name, std::move(weights));
  has_weights_ = true;
}

void RowRunner::reserve(std::int64_t rows) {
  if (rows <= std::ssize(ids_)) return;
  for (std::vector<Port>* const ports : {&inputs_, &outputs_}) {
    for (Port& port : *ports) port.memory = device_->allocate_staging(port.bytes(rows));
  }
  ids_.resize(rows);
}

void RowRunner::run(std::int64_t first, std::int64_t rows) {
  if (!has_weights_) fail("the predictor's last weights were refused. Load others first.");
  std::iota(ids_.begin(), ids_.begin() + rows, first);
  batch_.ids = std::span(ids_).first(rows);
  std::ranges::transform(inputs_, batch_.fields.begin(), [&](const Port& input) {
    return TensorView{input.type.dtype, input.type.shape.prepend(rows), input.memory.data()};
  });
  check_batch(program_, batch_);
  gpu_check_.run_alone(batch_);
  const Plan& plan = executor_.run(batch_, {0, rows}, *stream_);
  for (const Port& output : outputs_) {
    stream_->copy(output.memory.data(), plan.address_of(output.value), output.bytes(rows));
  }
  stream_->synchronize();
}

}  // namespace lockstep
