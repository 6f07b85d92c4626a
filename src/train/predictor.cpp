#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include <lockstep/train/predictor.hpp>

#include "data/sampling/sources.hpp"
#include "train/agreement.hpp"
#include "train/fit/bad_examples.hpp"
#include "train/gpu_check.hpp"
#include "train/inputs.hpp"
#include "train/internals.hpp"
#include "train/mirror.hpp"
#include "train/replica.hpp"
#include "train/weights.hpp"

namespace lockstep {
namespace {

/// Where a row of a tensor begins.
std::byte* row_of(Tensor& tensor, std::int64_t row) {
  const Shape& shape = tensor.shape();
  return tensor.bytes().data() +
         row * shape.slice(1, shape.rank()).elements() * size_of(tensor.dtype());
}

/// All the readers' rows, in the readers' order.
Tensor gather_rows(Communicator& communicator, std::span<const int> readers, const Tensor& own,
                   std::int64_t rows) {
  Tensor all(own.dtype(), own.shape().with(0, rows));
  for (std::int64_t i = 0; i < std::ssize(readers); ++i) {
    const Range share = share_of(rows, i, std::ssize(readers));
    std::byte* begin = row_of(all, share.begin);
    if (readers[i] == communicator.rank()) std::ranges::copy(own.bytes(), begin);
    communicator.broadcast({begin, row_of(all, share.end) - begin, DType::u8}, readers[i]);
  }
  return all;
}

/// Predicts for consecutive examples, which the ranks that can read them share.
void predict_stretch(Predictor& predictor, const Strategy& strategy, const data::Dataset& dataset,
                     Range ids, std::span<const int> readers, std::int64_t batch_size,
                     const Predictor::Sink& sink) {
  const auto count = static_cast<int>(readers.size());
  const data::Sampler sampler(ids.end,
                              {.batch_size = batch_size, .shuffle = false, .ranks = count});
  std::optional<data::Loader> loader;
  data::Position position = sampler.position_from(std::array{std::int64_t{0}, ids.begin});
  if (const auto own = std::ranges::find(readers, strategy.rank()); own != readers.end()) {
    data::LoaderOptions options = loader_options(strategy, *dataset, sampler);
    options.rank = static_cast<int>(own - readers.begin());
    options.position = position;
    options.steps = sampler.steps_until(position, 1);
    loader.emplace(dataset, sampler, options);
  }
  const data::Batch none;
  while (position.epoch() == 0) {
    const std::int64_t rows = sampler.advance(position).examples;
    const data::Batch& batch = loader ? *loader->next() : none;
    // A source may ask for its bad examples to be skipped, which would shift the later rows.
    if (!batch.skipped.empty()) throw data::BadExample(batch.skipped.front().message);
    TensorMap outputs = predictor.predict(batch);
    for (auto& [name, own] : outputs)
      own = gather_rows(strategy.communicator(), readers, own, rows);
    if (strategy.rank() == 0) sink(outputs);
  }
}

}  // namespace

struct Predictor::Impl {
  Impl(Strategy& strategy, const Model& model, const PredictorOptions& options)
      : evaluation(agreed_program(strategy, model, Mode::evaluation)),
        prediction(agreed_program(strategy, model, Mode::prediction)),
        replica(strategy, evaluation, evaluation, 0, options.micro_batch),
        executor(prediction, replica.pins_of(prediction), replica.workspace()),
        numbering(prediction),
        skip_bad(options.skip_bad) {}

  const Program evaluation;
  const Program prediction;
  Replica replica;
  Executor executor;
  Numbering numbering;
  GpuCheck gpu_check{prediction, replica};
  const std::int64_t skip_bad;
};

Predictor::Predictor(Strategy& strategy, const Model& model, const PredictorOptions& options)
    : impl_(std::make_unique<Impl>(strategy, model, options)) {
  load_weights(strategy, impl_->replica.variables(), options.weights, std::nullopt);
}

Predictor::Predictor(Strategy& strategy, const Model& model, TensorMap variables,
                     const PredictorOptions& options)
    : impl_(std::make_unique<Impl>(strategy, model, options)) {
  on_rank_0(strategy.communicator(), [&] {
    set_weights(impl_->replica.variables(), options.weights.string(), std::move(variables));
    return std::string();
  });
  broadcast_variables(strategy.communicator(), impl_->replica.variables());
}

Predictor::~Predictor() = default;

std::optional<Shape> Predictor::output_shape(std::string_view name) const {
  const Program& program = impl_->prediction;
  const auto output = std::ranges::find(program.outputs, name, &NamedValue::name);
  if (output == program.outputs.end()) return std::nullopt;
  return program.types[output->value].shape;
}

Evaluation Predictor::evaluate(const data::Dataset& dataset, std::int64_t batch_size) {
  BadExamples bad(impl_->replica.strategy(), impl_->skip_bad);
  Evaluation result = impl_->replica.evaluate(bad.watch(dataset), batch_size);
  if (const std::optional<InputError> error = bad.after_evaluation()) throw InputError(*error);
  return result;
}

void Predictor::for_each_batch(const data::Dataset& dataset, std::int64_t batch_size,
                               const Visitor& visit) {
  const Strategy& strategy = impl_->replica.strategy();
  // It only leaves the bad examples out. Reporting them is for `evaluate`.
  BadExamples bad(strategy, impl_->skip_bad);
  data::Loader loader = impl_->replica.read_once(
      impl_->evaluation, impl_->skip_bad > 0 ? bad.watch(dataset) : dataset, batch_size);
  while (const data::Batch* batch = loader.next()) {
    if (!batch->ids.empty()) visit(*batch, predict(*batch));
    // Meeting after each batch keeps a slow rank from falling a whole timeout behind.
    strategy.communicator().barrier();
  }
}

void Predictor::predict(const data::Dataset& dataset, std::int64_t batch_size, const Sink& sink) {
  const Strategy& strategy = impl_->replica.strategy();
  check_one_pass(strategy.communicator(), impl_->prediction, dataset, batch_size);
  // It refuses what cannot be read, and says how much a rank would compute at once in training.
  const data::Sampler whole(*dataset, {.batch_size = batch_size, .ranks = strategy.ranks()});
  std::vector<int> everyone(strategy.ranks());
  std::iota(everyone.begin(), everyone.end(), 0);
  Range ids;
  for (const data::Part& part : data::join_by_readers(dataset->parts())) {
    ids = {ids.end, ids.end + part.size};
    const std::vector<int>& readers = part.readers.empty() ? everyone : part.readers;
    predict_stretch(*this, strategy, dataset, ids, readers,
                    std::min(batch_size, whole.largest_share() * std::ssize(readers)), sink);
  }
}

TensorMap Predictor::predict(const data::Batch& examples) {
  const data::Batch& batch = impl_->numbering.complete(examples);
  const Program& program = impl_->prediction;
  check_batch(program, batch);
  impl_->gpu_check.run_alone(batch);
  TensorMap outputs;
  for (const NamedValue& output : program.outputs) {
    const TensorType type = program.types[output.value].in_batch(std::ssize(batch.ids));
    outputs.try_emplace(output.name, type.dtype, type.shape);
  }
  Stream& stream = impl_->replica.stream();
  impl_->replica.for_micro_batches(batch, [&](Range part) {
    const Plan& plan = impl_->executor.run(batch, part, stream);
    for (const NamedValue& output : program.outputs) {
      stream.copy(row_of(outputs.at(output.name), part.begin), plan.address_of(output.value),
                  program.types[output.value].in_batch(part.size()).bytes());
    }
  });
  stream.synchronize();
  return outputs;
}

}  // namespace lockstep
