#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include <lockstep/train/predictor.hpp>

#include "collectives/gather.hpp"
#include "data/sampling/sources.hpp"
#include "infer/predict_step.hpp"
#include "step/bad_examples.hpp"
#include "step/eval_step.hpp"
#include "step/inputs.hpp"
#include "step/planning.hpp"
#include "step/weights.hpp"

namespace lockstep {
namespace {

/// Where a row of a tensor begins.
std::byte* row_of(Tensor& tensor, std::int64_t row) {
  const Shape& shape = tensor.shape();
  return tensor.bytes().data() +
         row * shape.slice(1, shape.rank()).elements() * size_of(tensor.dtype());
}

/// Returns, on rank 0, all the readers' rows in their order. `readers` must be sorted.
Tensor gather_rows(Communicator& communicator, std::span<const int> readers, const Tensor& own,
                   std::int64_t rows) {
  Tensor all(own.dtype(), own.shape().with(0, rows));
  std::vector<std::int64_t> bytes(communicator.size());
  for (std::int64_t i = 0; i < std::ssize(readers); ++i) {
    const Range share = share_of(rows, i, std::ssize(readers));
    std::byte* begin = row_of(all, share.begin);
    if (readers[i] == communicator.rank()) std::ranges::copy(own.bytes(), begin);
    bytes[readers[i]] += row_of(all, share.end) - begin;
  }
  collectives::gather(communicator, {all.bytes().data(), std::ssize(all.bytes()), DType::u8},
                      bytes);
  return all;
}

/// Predicts for consecutive examples, which the ranks that can read them share.
void predict_range(Predictor& predictor, Context& context, const data::Dataset& dataset, Range ids,
                   std::span<const int> readers, std::int64_t batch_size,
                   const Predictor::Sink& sink) {
  const auto count = static_cast<int>(readers.size());
  const data::Sampler sampler(ids.end,
                              {.batch_size = batch_size, .shuffle = false, .ranks = count});
  std::optional<data::Loader> loader;
  data::Position position = sampler.position_from(std::array{std::int64_t{0}, ids.begin});
  if (const auto own = std::ranges::find(readers, context.rank()); own != readers.end()) {
    data::LoaderOptions options = loader_options(context, *dataset, sampler);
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
    for (auto& [name, own] : outputs) own = gather_rows(context.communicator, readers, own, rows);
    // This keeps the others within a batch of rank 0, which would else fall a whole timeout behind.
    context.communicator.barrier();
    if (context.rank() == 0) sink(outputs);
  }
}

}  // namespace

struct Predictor::Impl {
  Impl(Strategy& strategy, const Model& model, const PredictorOptions& options)
      : context(strategy.context()),
        evaluation(record_on_all_ranks(context, model, Mode::evaluation)),
        prediction(record_on_all_ranks(context, model, Mode::prediction)),
        replica(*context.device, evaluation,
                {.seed = options.seed, .micro_batch = options.micro_batch}),
        eval_step(context, replica, evaluation, options.seed, /*exact=*/false),
        skip_bad(options.skip_bad) {}

  Context& context;
  const Program evaluation;
  const Program prediction;
  Replica replica;
  EvalStep eval_step;
  PredictStep predict_step{replica, prediction, GpuCheck(prediction, replica, context)};
  ExampleIds example_ids{prediction};
  const std::int64_t skip_bad;
};

Predictor::Predictor(Strategy& strategy, const Model& model, const PredictorOptions& options)
    : impl_(std::make_unique<Impl>(strategy, model, options)) {
  load_weights(impl_->context, impl_->replica.parameters(), options.weights, std::nullopt);
}

Predictor::Predictor(Strategy& strategy, const Model& model, TensorMap variables,
                     const PredictorOptions& options)
    : impl_(std::make_unique<Impl>(strategy, model, options)) {
  load_weights(impl_->context, impl_->replica.parameters(), options.weights.string(),
               std::move(variables));
}

Predictor::~Predictor() = default;

std::optional<Shape> Predictor::output_shape(std::string_view name) const {
  const Program& program = impl_->prediction;
  const auto output = std::ranges::find(program.outputs, name, &NamedValue::name);
  if (output == program.outputs.end()) return std::nullopt;
  return program.types[output->value].shape;
}

Evaluation Predictor::evaluate(const data::Dataset& dataset, std::int64_t batch_size) {
  std::vector<std::int64_t> left_out;
  BadExamples bad(impl_->context, impl_->skip_bad, left_out, "PredictorOptions::skip_bad");
  Evaluation result = impl_->eval_step.evaluate(bad.watch(dataset), batch_size);
  if (const std::optional<InputError> error = bad.after_evaluation()) throw InputError(*error);
  return result;
}

void Predictor::for_each_batch(const data::Dataset& dataset, std::int64_t batch_size,
                               const Visitor& visit) {
  Context& context = impl_->context;
  // It only leaves the bad examples out. Reporting them is for `evaluate`.
  std::vector<std::int64_t> left_out;
  BadExamples bad(context, impl_->skip_bad, left_out, "PredictorOptions::skip_bad");
  data::Loader loader =
      impl_->eval_step.read_once(impl_->skip_bad > 0 ? bad.watch(dataset) : dataset, batch_size);
  while (const data::Batch* batch = loader.next()) {
    if (!batch->ids.empty()) visit(*batch, predict(*batch));
    // A barrier after each batch keeps a slow rank from falling a whole timeout behind.
    context.communicator.barrier();
  }
}

void Predictor::predict(const data::Dataset& dataset, std::int64_t batch_size, const Sink& sink) {
  Context& context = impl_->context;
  check_one_pass(context.communicator, impl_->prediction, dataset, batch_size);
  // The sampler refuses what cannot be read, and knows a rank's largest share in training.
  const data::Sampler whole(*dataset, {.batch_size = batch_size, .ranks = context.ranks()});
  std::vector<int> everyone(context.ranks());
  std::iota(everyone.begin(), everyone.end(), 0);
  Range ids;
  for (const data::Part& part : data::join_by_readers(dataset->parts())) {
    ids = {ids.end, ids.end + part.size};
    std::vector<int> readers = part.readers.empty() ? everyone : part.readers;
    std::ranges::sort(readers);
    predict_range(*this, context, dataset, ids, readers,
                  std::min(batch_size, whole.largest_share() * std::ssize(readers)), sink);
  }
}

TensorMap Predictor::predict(const data::Batch& examples) {
  const data::Batch& batch = impl_->example_ids.complete(examples);
  const Program& program = impl_->prediction;
  TensorMap outputs;
  std::vector<std::byte*> rows;
  for (const NamedValue& output : program.outputs) {
    const TensorType type = program.types[output.value].in_batch(std::ssize(batch.ids));
    Tensor& tensor = outputs.try_emplace(output.name, type.dtype, type.shape).first->second;
    rows.push_back(tensor.bytes().data());
  }
  impl_->predict_step.run(batch, rows);
  return outputs;
}

}  // namespace lockstep
