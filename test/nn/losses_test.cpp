// Losses and metrics: against their formulas on random shapes, and against numbers from PyTorch.
#include <algorithm>
#include <cmath>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include <lockstep/core/error.hpp>
#include <lockstep/nn/layers.hpp>
#include <lockstep/nn/losses.hpp>
#include <lockstep/nn/ops.hpp>

#include "device/rig.hpp"
#include "nn/layer_check.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

using Recording = std::function<Value(const Values&)>;

/// The tally of a weighted mean, in which a weight of 0 hides any score.
Array weighted_tally(const Array& scores, const Array& weights = 1) {
  const Array terms = each(scores, weights, [](double s, double w) { return w == 0 ? 0 : s * w; });
  return {{2}, {sum_of(terms), sum_of(Array::zeros(scores.shape) + weights)}};
}

Array surprises_of(const Array& logits, int axis) {
  const Array sums = sum_over(each(logits, [](double x) { return std::exp(x); }), {axis});
  return each(sums, [](double sum) { return std::log(sum); }) - logits;
}

/// The shape of one example's logits, and the axis of their classes.
struct ClassAxis {
  explicit ClassAxis(Choices& choose)
      : logits(choose.shape(choose.between(1, 4))), axis(choose.between(1, logits.rank()) - 1) {
    logits = logits.with(axis, choose.one_of({1, 2, 3, 7, 19}));
    for (int other = 0; other < logits.rank(); ++other) {
      if (other != axis) rows = rows.append(logits[other]);
    }
  }

  std::int64_t classes() const { return logits[axis]; }
  /// Some are ignored.
  Operand labels() const {
    return {.shape = rows, .dtype = DType::i32, .low = -1, .high = static_cast<double>(classes())};
  }
  /// What has the shape of the labels, with an axis of size 1 for the classes.
  Array by_row(const Array& x) const {
    return (x + Array::zeros(rows)).reshaped(logits.with(axis, 1));
  }
  Array by_class(const std::function<double(std::int64_t)>& element) const {
    return Array::generate(logits, [&](const Position& at) { return element(at[axis]); });
  }
  Array one_hot(const Array& labels) const {
    return each(by_class([](std::int64_t index) { return static_cast<double>(index); }),
                by_row(labels), std::equal_to{});
  }

  Shape logits;
  int axis;
  Shape rows;
};

/// A mask or weights, some of them 0, that broadcast to the shape.
Operand weights_for(Choices& choose, const Shape& shape) {
  Shape own = shape.slice(choose.between(0, shape.rank()), shape.rank());
  for (int axis = 0; axis < own.rank(); ++axis) {
    if (choose.between(0, 3) == 0) own = own.with(axis, 1);
  }
  Operand weights{.shape = own, .shared = choose.between(0, 3) == 0, .differentiable = false};
  if (choose.flip()) {
    weights.dtype = DType::u8;
  } else {
    weights.low = 0;
    weights.high = 3;
    weights.grid = 0.75;
  }
  return weights;
}

nn::CrossEntropyOptions options_for(Choices& choose, const ClassAxis& shape) {
  nn::CrossEntropyOptions options{.axis = shape.axis - (choose.flip() ? shape.logits.rank() : 0),
                                  .label_smoothing = choose.one_of({0.0F, 0.0F, 0.2F, 1.0F})};
  if (choose.flip()) return options;
  for (std::int64_t index = 0; index < shape.classes(); ++index) {
    options.class_weights.push_back(choose.one_of({0.0F, 0.3F, 1.0F, 2.5F}));
  }
  options.class_weights.back() += 0.5F;
  return options;
}

Array class_weights_of(const nn::CrossEntropyOptions& options, const ClassAxis& shape) {
  return shape.by_class([&](std::int64_t index) {
    return options.class_weights.empty() ? 1.0 : options.class_weights[index];
  });
}

/// Runs a function of fixed numbers, whose first axis is the batch, on each device.
void run_fixed(const std::vector<std::pair<Array, DType>>& arguments, const Recording& record,
               const std::function<void(const LayerRun&)>& check) {
  LayerCase layer{.record = record, .batch = arguments[0].first.shape[0]};
  for (const auto& [values, dtype] : arguments) {
    layer.operands.push_back({.shape = values.shape.slice(1, values.shape.rank()),
                              .dtype = dtype,
                              .differentiable = layer.operands.empty(),
                              .values = values});
  }
  for (const auto& device : devices_under_test()) {
    if (device->precision() != Precision::fp32) continue;
    for (const bool fused : {true, false}) {
      CAPTURE(device->description(), fused);
      layer.options.offers = [&](const kernels::Spec& spec) {
        return fused && device->offers(spec);
      };
      check(run_layer(layer, *device));
    }
  }
}

Array numbered(const Shape& shape, const std::function<double(double)>& element) {
  double index = 0;
  return Array::generate(shape, [&](const Position&) { return element(index++); });
}

bool has_nan(const Array& x) {
  return std::ranges::any_of(x.values, [](double value) { return std::isnan(value); });
}

/// The focal loss, as a user would write it.
Value focal_loss(Value logits, Value labels, float gamma) {
  const Value log_p =
      nn::sum(nn::log_softmax(logits) * nn::one_hot(labels, logits.shape()[-1]), -1);
  return nn::tally(-nn::pow(1 - nn::exp(log_p), gamma) * log_p, labels >= 0);
}

}  // namespace

TEST_CASE("cross-entropy takes any axis, smoothing, class weights and a mask", "[loss][nn]") {
  const std::uint64_t seed = GENERATE(range(0, 60));
  Choices choose(seed);
  const ClassAxis shape(choose);
  const nn::CrossEntropyOptions options = options_for(choose, shape);
  const bool weighted = choose.flip();
  const bool soft = seed % 4 == 3;
  const auto record = [&](const Values& x) {
    nn::CrossEntropyOptions own = options;
    if (weighted) own.weights = x[2];
    return nn::cross_entropy(x[0], x[1], own);
  };
  const auto reference = [&](const Arrays& x) {
    const Array hits = soft ? x[1] : shape.one_hot(x[1]);
    const Array of_classes = class_weights_of(options, shape);
    const double smoothing = options.label_smoothing;
    const Array targets = hits * (1 - smoothing) + smoothing / static_cast<double>(shape.classes());
    Array of_rows = shape.by_row(weighted ? x[2] : 1);
    if (!soft) of_rows = of_rows * sum_over(hits, {shape.axis});
    return Array({2}, {sum_of(of_rows * of_classes * targets * surprises_of(x[0], shape.axis)),
                       sum_of(soft ? of_rows : of_rows * of_classes * hits)});
  };
  check_layer({.operands = {{.shape = shape.logits, .low = -4, .high = 4, .image = choose.flip()},
                            soft ? Operand{.shape = shape.logits, .low = 0.01} : shape.labels(),
                            weights_for(choose, shape.rows)},
               .record = record,
               .reference = reference,
               .seed = seed});
}

TEST_CASE("cross-entropy over an image's channels is the fused kernel, without a copy",
          "[loss][nn]") {
  const LayerRun run = run_layer(
      {.operands = {{.shape = {4, 5, 3}}, {.shape = {4, 5}, .dtype = DType::i32, .high = 3}},
       .record =
           [](const Values& x) {
             // This is a view, in the layout that a convolution gives.
             return nn::cross_entropy(nn::permute(x[0], {2, 0, 1}), x[1], {.axis = 0});
           }},
      *devices_under_test().front());
  CHECK(run.forward == std::vector<std::string>{"cross-entropy"});
  CHECK(run.backward == std::vector<std::string>{"cross-entropy backward"});
}

TEST_CASE("accuracy takes any axis, and breaks ties by class", "[loss][nn]") {
  const std::uint64_t seed = GENERATE(range(0, 20));
  Choices choose(seed);
  const ClassAxis shape(choose);
  const int top = choose.between(1, 3);
  const auto reference = [&](const Arrays& x) {
    const Array hits = shape.one_hot(x[1]);
    // Less than the logits' grid, and more for an earlier class.
    const Array keys =
        x[0] - shape.by_class([](std::int64_t index) { return static_cast<double>(index) / 64; });
    const Array ahead = each(keys, sum_over(keys * hits, {shape.axis}), std::greater{});
    return weighted_tally(each(sum_over(ahead, {shape.axis}), top, std::less{}),
                          sum_over(hits, {shape.axis}));
  };
  check_layer(
      {.operands = {{.shape = shape.logits, .grid = 0.5, .image = choose.flip()}, shape.labels()},
       .record = [&](const Values& x) { return nn::accuracy(x[0], x[1], top, shape.axis); },
       .reference = reference,
       .training = false,
       .seed = seed});
}

TEST_CASE("element-wise losses take weights and masks that broadcast", "[loss][nn]") {
  struct ElementLoss {
    std::function<Value(Value, Value, Value)> record;
    std::function<double(double, double)> score;
    bool has_gradient = true;
  };
  const std::vector<ElementLoss> losses{
      {nn::mse, [](double x, double t) { return (x - t) * (x - t); }},
      {nn::mae, [](double x, double t) { return std::abs(x - t); }},
      {[](Value x, Value t, Value w) { return nn::huber(x, t, 1.5F, w); },
       [](double x, double t) {
         return std::abs(x - t) < 1.5 ? (x - t) * (x - t) / 2 : 1.5 * (std::abs(x - t) - 0.75);
       }},
      {[](Value x, Value t, Value w) { return nn::bce(x, t, {.pos_weight = 2.5, .weights = w}); },
       [](double x, double t) {
         return 2.5 * t * std::log1p(std::exp(-x)) + (1 - t) * std::log1p(std::exp(x));
       }},
      {[](Value x, Value t, Value w) { return w ? nn::tally(x * t, w) : nn::tally(x * t); },
       std::multiplies{}},
      {nn::binary_accuracy, [](double x, double t) { return (x > 0) == (t > 0.5) ? 1.0 : 0.0; },
       false}};
  const std::uint64_t seed = GENERATE(range(0, 60));
  const ElementLoss& loss = losses[seed % losses.size()];
  Choices choose(seed);
  const Shape shape = choose.shape(choose.between(0, 4));
  const bool weighted = choose.between(0, 2) > 0;
  check_layer(
      {.operands = {{.shape = shape, .low = -3, .high = 3, .image = choose.flip()},
                    {.shape = shape, .low = 0, .image = choose.flip()},
                    weights_for(choose, shape)},
       .record =
           [&](const Values& x) { return loss.record(x[0], x[1], weighted ? x[2] : Value()); },
       .reference =
           [&](const Arrays& x) {
             return weighted_tally(each(x[0], x[1], loss.score), weighted ? x[2] : 1);
           },
       .training = loss.has_gradient,
       .seed = seed});
}

TEST_CASE("KL divergence is summed over each example", "[loss][nn]") {
  const std::uint64_t seed = GENERATE(range(0, 12));
  Choices choose(seed);
  const Shape shape = choose.shape(choose.between(1, 3));
  const bool log_target = seed % 3 == 0;
  // Targets with zeros have no finite slope.
  const bool zeros = seed % 3 == 1;
  const auto term = [&](double log_q, double target) {
    const double p = log_target ? std::exp(target) : target;
    return p == 0 ? 0 : p * (std::log(p) - log_q);
  };
  check_layer(
      {.operands = {{.shape = shape, .low = -4, .high = 0, .image = choose.flip()},
                    {.shape = shape,
                     .low = log_target ? -3 : 0.1,
                     .grid = zeros ? 0.3 : 0,
                     .differentiable = !zeros}},
       .record = [&](const Values& x) { return nn::kl_div(x[0], x[1], log_target); },
       .reference = [&](const Arrays& x) { return weighted_tally(sum_of(each(x[0], x[1], term))); },
       .seed = seed});
}

TEST_CASE("Dice takes probabilities or labels", "[loss][nn]") {
  const std::uint64_t seed = GENERATE(range(0, 16));
  Choices choose(seed);
  const Shape shape = choose.shape(choose.between(2, 4));
  const std::int64_t classes = shape[0];
  const Shape field = shape.slice(1, shape.rank());
  const float smooth = choose.one_of({1e-3F, 1.0F});
  const bool labelled = seed % 2 == 0;
  const auto reference = [&](const Arrays& x) {
    const Array counted = labelled ? each(x[1], 0, std::greater_equal{}) : 1;
    return weighted_tally(Array::generate({classes}, [&](const Position& at) {
      const Array p = x[0][at[0]] * counted;
      const Array t =
          labelled ? each(x[1], static_cast<double>(at[0]), std::equal_to{}) : x[1][at[0]];
      return 1 - (2 * sum_of(p * t) + smooth) / (sum_of(p) + sum_of(t) + smooth);
    }));
  };
  const Operand labels{.shape = field, .dtype = DType::i32, .high = static_cast<double>(classes)};
  check_layer({.operands = {{.shape = shape, .low = 0.05, .image = choose.flip()},
                            labelled ? labels : Operand{.shape = shape, .low = 0}},
               .record = [&](const Values& x) { return nn::dice(x[0], x[1], smooth); },
               .reference = reference,
               .seed = seed});
}

TEST_CASE("a focal loss from primitives needs no backward rule", "[loss][nn]") {
  const float gamma = GENERATE(2.0F, 1.5F);
  const auto reference = [&](const Arrays& x) {
    const Array surprises = surprises_of(x[0], -1);
    const Array scores = Array::generate({4}, [&](const Position& at) {
      const double surprise =
          surprises.at({at[0], std::max(static_cast<std::int64_t>(x[1].at(at)), std::int64_t{0})});
      return std::pow(1 - std::exp(-surprise), gamma) * surprise;
    });
    return weighted_tally(scores, each(x[1], 0, std::greater_equal{}));
  };
  check_layer({.operands = {{.shape = {4, 5}, .low = -3, .high = 3},
                            {.shape = {4}, .dtype = DType::i32, .low = -2, .high = 5}},
               .record = [&](const Values& x) { return focal_loss(x[0], x[1], gamma); },
               .reference = reference});
}

TEST_CASE("losses give PyTorch's means and gradients", "[loss][nn]") {
  // The numbers are from PyTorch 2.14 in float64, with F for torch.nn.functional. A slope is the
  // sum over i of cos(i) times element i of the gradient of x.
  struct Known {
    std::string call;
    double mean;
    double slope;
    Recording record;
  };
  enum : std::uint8_t { x, y, p, labels, mask, weights };
  const std::vector<float> w{0.5, 0, 2, 1.25};
  const auto with = [](const nn::CrossEntropyOptions& options, std::size_t targets) {
    return [=](const Values& v) { return nn::cross_entropy(v[x], v[targets], options); };
  };
  const auto hidden = [](const Values& v) { return nn::where(v[mask], v[y], NAN); };
  const std::vector<Known> known{
      {"F.cross_entropy(x, labels, ignore_index=-1)", 2.9023326, -0.012212146, with({0}, labels)},
      {"F.cross_entropy(x, labels, w, ignore_index=-1)", 2.8055234, -0.0069484018,
       with({0, 0, w}, labels)},
      {"F.cross_entropy(x, labels, w, ignore_index=-1, label_smoothing=0.25)", 2.8756207,
       -0.025379221, with({0, 0.25, w}, labels)},
      {"F.cross_entropy(x, labels, w / 1e6, ignore_index=-1, label_smoothing=0.25)", 2.8756207,
       -0.025379221, with({0, 0.25, {0.5e-6F, 0, 2e-6F, 1.25e-6F}}, labels)},
      {"F.cross_entropy(x, p, w, label_smoothing=0.25)", 2.8530905, -0.20712355,
       with({0, 0.25, w}, p)},
      {"F.mse_loss(x, y, weight=weights)", 6.1316427, -0.31163791,
       [](const Values& v) { return nn::mse(v[x], v[y], v[weights]); }},
      {"F.l1_loss(x, y, weight=weights)", 2.0307154, -0.048678047,
       [](const Values& v) { return nn::mae(v[x], v[y], v[weights]); }},
      {"F.mse_loss(x[mask], y[mask])", 6.3495513, 0.030186263,
       [&](const Values& v) { return nn::mse(v[x], hidden(v), v[mask]); }},
      {"F.huber_loss(x[mask], y[mask], delta=2.0)", 2.5493268, 0.014982916,
       [&](const Values& v) { return nn::huber(v[x], hidden(v), 2, v[mask]); }},
      {"F.binary_cross_entropy_with_logits(x, p, pos_weight=w[:, None])", 1.0701785, -0.035359472,
       [&](const Values& v) {
         return nn::bce(v[x], v[p], {.pos_weight = nn::constant(v[x].graph(), Tensor({4, 1}, w))});
       }},
      {"F.kl_div(x.log_softmax(1), p, reduction='batchmean')", 16.903215, 0.094336891,
       [](const Values& v) { return nn::kl_div(nn::log_softmax(v[x], 0), v[p]); }},
      {"F.kl_div(x, y, reduction='batchmean', log_target=True)", 58.221949, 0.78714136,
       [](const Values& v) { return nn::kl_div(v[x], v[y], true); }}};

  const Shape shape{3, 4, 5};
  const std::vector<std::pair<Array, DType>> arguments{
      {numbered(shape, [](double i) { return 3 * std::sin(1 + 1.7 * i); }), DType::f32},
      {numbered(shape, [](double i) { return 2 * std::sin(2 + 0.9 * i); }), DType::f32},
      {numbered(shape, [](double i) { return std::max(std::sin(0.7 * i), 0.0); }), DType::f32},
      {numbered({3, 5}, [](double i) { return std::fmod(std::fmod(3 * i, 7), 5) - 1; }),
       DType::i32},
      {numbered(shape, [](double i) { return std::fmod(i, 3); }), DType::u8},
      {numbered(shape, [](double i) { return std::fmod(i, 7) / 2; }), DType::f32}};
  for (const Known& one : known) {
    INFO(one.call);
    run_fixed(arguments, one.record, [&](const LayerRun& run) {
      const double count = run.result.values[1];
      const Array cosines = numbered(shape, [](double i) { return std::cos(i); });
      const double slope = sum_of(run.gradients[0] * cosines) / run.result_gradient.values[0];
      check_close(run.result.values[0] / count, one.mean);
      check_close(slope / count, one.slope);
    });
  }
}

TEST_CASE("a NaN that is masked or ignored reaches neither the loss nor the gradient",
          "[loss][nn]") {
  const Array x({1, 3, 2}, {0.5, -1, NAN, INFINITY, 2, 0.25});
  const Array targets({1, 3, 2}, {1, 0, NAN, NAN, 0.5, 0.5});
  const std::vector<std::pair<Array, DType>> arguments{{x, DType::f32},
                                                       {targets, DType::f32},
                                                       {{{1, 3}, {1, -1, 0}}, DType::i32},
                                                       {{{1, 3}, {255, 0, 1}}, DType::u8}};
  const auto mask = [](const Values& v) { return nn::unsqueeze(v[3], -1); };
  const std::vector<std::pair<double, Recording>> counts_and_losses{
      {4, [&](const Values& v) { return nn::mse(v[0], v[1], mask(v)); }},
      {4, [&](const Values& v) { return nn::mae(v[0], v[1], ~nn::isnan(v[1])); }},
      {4, [&](const Values& v) { return nn::huber(v[0], v[1], 1, mask(v)); }},
      {4, [&](const Values& v) { return nn::bce(v[0], v[1], {.weights = mask(v)}); }},
      {4, [&](const Values& v) { return nn::tally(v[0], mask(v)); }},
      {2, [](const Values& v) { return nn::cross_entropy(v[0], v[2], 0.1F); }},
      {5,
       [](const Values& v) {
         return nn::cross_entropy(v[0], v[2], {-1, 0.1F, {2, 3}});
       }},
      {2, [](const Values& v) { return nn::cross_entropy(v[0], v[1], {.weights = v[3]}); }},
      {2,
       [](const Values& v) {
         return nn::cross_entropy(v[0], nn::where(v[3], v[2], 9), {.weights = v[3]});
       }},
      {2, [](const Values& v) { return nn::dice(nn::transpose(v[0], 0, 1), v[2]); }}};
  for (int index = 0; const auto& one : counts_and_losses) {
    INFO("loss " << index++);
    run_fixed(arguments, one.second, [&](const LayerRun& run) {
      CHECK(std::isfinite(run.result.values[0]));
      CHECK(run.result.values[1] == one.first);
      CHECK_FALSE(has_nan(run.gradients[0]));
      CHECK(run.gradients[0][0][1].values == std::vector{0.0, 0.0});
    });
  }
}

TEST_CASE("a computed label past the classes, or a negative weight, gives NaNs", "[loss][nn]") {
  const std::vector<std::pair<Array, DType>> arguments{
      {{{1, 2, 2}, {0.5, 0.25, 0.75, 0.125}}, DType::f32}, {{{1, 2}, {0, 1}}, DType::i32}};
  const std::vector<Recording> losses{
      [](const Values& v) { return nn::cross_entropy(v[0], v[1] + 1); },
      [](const Values& v) {
        return nn::cross_entropy(v[0], v[1] + 1, {-1, 1, {2, 0}});
      },
      [](const Values& v) { return nn::cross_entropy(v[0], v[1], {.weights = v[1] - 0.75}); },
      [](const Values& v) { return nn::mse(v[0], v[0] * 0, v[1] - 0.75); },
      [](const Values& v) { return nn::dice(v[0], v[1] + 1); },
      [](const Values& v) { return focal_loss(v[0], v[1] + 1, 2); }};
  for (int index = 0; const Recording& loss : losses) {
    INFO("loss " << index++);
    // With a positive count and a NaN in the gradient, the trainer skips the step and says why.
    run_fixed(arguments, loss, [](const LayerRun& run) {
      CHECK(std::isnan(run.result.values[0]));
      CHECK(run.result.values[1] > 0);
      CHECK(has_nan(run.gradients[0]));
    });
  }
  check_layer(
      {.operands = {{.shape = {3}}},
       .record = [](const Values& v) { return nn::accuracy(v[0], nn::argmax(v[0], 0) + 3); },
       .reference =
           [](const Arrays&) {
             return Array({2}, {NAN, 1});
           },
       .training = false});
}

TEST_CASE("losses stay accurate at extreme logits", "[loss][nn]") {
  for (const double logit : {-60.0, -17.0, -9.0, 0.0, 3.0, 16.0, 40.0}) {
    CAPTURE(logit);
    const double tail = std::exp(-std::abs(logit));
    run_fixed(
        {{{{1}, {logit}}, DType::f32}}, [](const Values& v) { return nn::bce(v[0], v[0] > 0); },
        [&](const LayerRun& run) {
          CHECK(run.result.values[0] == Approx(std::log1p(tail)).epsilon(1e-5));
          CHECK(run.gradients[0].values[0] / run.result_gradient.values[0] ==
                Approx((logit > 0 ? -tail : tail) / (1 + tail)).epsilon(1e-5));
        });
  }
  // The last class cannot occur.
  const std::vector<std::pair<Array, DType>> arguments{
      {{{1, 3}, {500, 500, -INFINITY}}, DType::f32},
      {{{1, 3}, {1, 0, 0}}, DType::f32},
      {{{1}, {0}}, DType::i32}};
  const std::vector<Recording> losses{
      [](const Values& v) { return nn::cross_entropy(v[0], v[2]); },
      [](const Values& v) {
        return nn::cross_entropy(v[0], v[2], {.class_weights = {1, 2, 0}});
      },
      [](const Values& v) { return nn::cross_entropy(v[0], v[1]); },
      [](const Values& v) { return nn::kl_div(nn::log_softmax(v[0]), v[1]); }};
  for (const Recording& loss : losses) {
    run_fixed(arguments, loss, [](const LayerRun& run) {
      check_close(run.result, {{2}, {std::log(2.0), 1}});
      check_close(run.gradients[0] / run.result_gradient.values[0], {{1, 3}, {-0.5, 0.5, 0}}, 1e-4);
    });
  }
}

TEST_CASE("a loss refuses what does not fit, and names the shapes and the layer", "[loss][nn]") {
  const auto refusal = [](const std::function<Value(Value, Graph&)>& loss) -> std::string {
    const Model model([&](Graph& g) {
      g.minimize(loss(nn::linear("fc", g.input("x", {2, 5}), 3), g));
    });
    try {
      build_program(model, Mode::training);
    } catch (const InputError& error) {
      return error.what();
    }
    return "";
  };
  const auto with = [&](const nn::CrossEntropyOptions& options) {
    return refusal(
        [&](Value y, Graph& g) { return nn::cross_entropy(y, g.labels("l", {2}), options); });
  };
  CHECK(with({}).empty());
  CHECK_THAT(with({.axis = 0}),
             mentions("cross_entropy: logits of [2, 3] need labels of i32 [3], not i32 [2]") &&
                 mentions("the layer \"fc\""));
  CHECK_THAT(with({.axis = 2}), mentions("cross_entropy") && mentions("[2, 3]"));
  CHECK_THAT(with({.label_smoothing = 1.5}), mentions("label smoothing from 0 to 1"));
  CHECK_THAT(with({.class_weights = {1, 2}}), mentions("each of 3 classes, found 2"));
  CHECK_THAT(with({.class_weights = {1, -2, 1}}), mentions("0 or more, found -2"));
  CHECK_THAT(with({.class_weights = {0, 0, 0}}), mentions("all class weights are 0"));
  CHECK_THAT(refusal([](Value y, Graph& g) { return nn::mse(y, g.input("t", {3})); }),
             mentions("mse: predictions of f32 [2, 3]") && mentions("not f32 [3]") &&
                 mentions("the layer \"fc\""));
  CHECK_THAT(refusal([](Value y, Graph& g) { return nn::mae(y, y, g.input("w", {2})); }),
             mentions("mae: the weights [2] do not broadcast to [2, 3]"));
  CHECK_THAT(refusal([](Value y, Graph& g) { return nn::mse(y, y, g.labels("w", {3})); }),
             mentions("Compare them with 0 first"));
  CHECK_THAT(refusal([](Value y, Graph&) { return nn::tally(y, nn::where(y > 0, 5, 1)); }),
             mentions("could be labels or weights"));
  CHECK_THAT(refusal([](Value y, Graph& g) { return nn::tally(y, g.labels("l", {3})); }),
             mentions("tally: scores of [2, 3] need labels of the same shape"));
  CHECK_THAT(refusal([](Value y, Graph&) { return nn::huber(y, y, 0); }),
             mentions("delta above 0"));
  CHECK_THAT(refusal([](Value y, Graph&) { return nn::bce(y, y, {.pos_weight = -1}); }),
             mentions("pos_weight of 0 or more"));
  CHECK_THAT(refusal([](Value y, Graph&) { return nn::dice(y, y, -1); }), mentions("0 or more"));
}

}  // namespace lockstep::test
