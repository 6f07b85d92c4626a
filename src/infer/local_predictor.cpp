// Turns the caller's examples into batches for a replica, and its outputs into the caller's
// results.
// The constructor that reads a run's folder is in checkpoint/saved_weights.cpp.
#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include <lockstep/train/local_predictor.hpp>

#include "core/blocking_call.hpp"
#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/preprocessor.hpp"
#include "infer/predict_step.hpp"
#include "runtime/backends.hpp"
#include "step/weights.hpp"

namespace lockstep {

/// One input or output of a model, and host memory for some rows of it.
struct Port {
  ValueType type;
  Buffer memory;

  std::int64_t width() const { return type.shape.elements(); }
  std::size_t bytes(std::int64_t rows) const { return rows * width() * size_of(type.dtype); }
  std::byte* row(std::int64_t index) const { return memory.data() + bytes(index); }
  float* floats(std::int64_t index) const { return memory.as<float>() + index * width(); }
};

/// A predictor belongs to no job, even on a rank's thread, and its calls may wait for the program's
/// own kernels. So no deadline may end the process while this exists.
struct OutsideJobs {
  BlockingCall call{"a LocalPredictor", {.in_job = false}};
};

namespace {

/// The back ends' advice names a strategy's options, of which `LocalOptions` has its own.
std::unique_ptr<Device> open_local_device(const LocalOptions& options) {
  try {
    return open_device(options.device, options.gpu, options.precision, options.threads);
  } catch (const InputError& error) {
    constexpr std::string_view theirs = "StrategyOptions";
    std::string message = error.what();
    for (std::size_t at = 0; (at = message.find(theirs)) != std::string::npos;) {
      message.replace(at, theirs.size(), "LocalOptions");
    }
    throw InputError(message);
  }
}

std::vector<Port> ports_of(const Program& program, const auto& values) {
  std::vector<Port> ports;
  for (const auto& one : values) ports.push_back({program.types[one.value]});
  return ports;
}

std::int64_t width_of(std::span<const Port> ports) {
  return std::accumulate(ports.begin(), ports.end(), std::int64_t{0},
                         [](std::int64_t sum, const Port& port) { return sum + port.width(); });
}

}  // namespace

struct LocalPredictor::Impl {
  Impl(const Model& model, data::Encoding trained, const LocalOptions& options)
      : encoding(std::move(trained)),
        micro_batch(options.micro_batch),
        device(open_local_device(options)),
        program(build_program(model, Mode::prediction, RecordOptions{}.on(*device))),
        replica(*device, program, {.seed = options.seed}),
        step(replica, program, GpuCheck(program, replica, options.threads)) {
    if (inputs.empty()) reject("the model's outputs depend on no input");
    if (micro_batch < 1) reject("the micro-batch must be at least 1, not {}", micro_batch);
    if (inputs[0].type.dtype == DType::f32) preprocessor.emplace(encoding, inputs[0].type.shape);
    for (std::size_t input = 1; input < inputs.size(); ++input) {
      std::optional<data::Preprocessor>& reader = more_preprocessors.emplace_back();
      if (input > encoding.more_inputs.size() || inputs[input].type.dtype != DType::f32) continue;
      reader.emplace(encoding.more_inputs[input - 1], inputs[input].type.shape);
    }
    const std::int64_t targets =
        encoding.field ? encoding.field->shape.elements() : std::ssize(encoding.targets);
    if (!encoding.targets.empty() && outputs[0].width() != targets) {
      reject("the model's first output has {}, and it was trained on {}.\nName their values first.",
             plural(outputs[0].width(), "number"), plural(targets, "target"));
    }
  }

  ~Impl() { destruction.emplace(); }

  /// The numbers of a row that are for the first input.
  std::int64_t first_width() const {
    return preprocessor ? preprocessor->width() : inputs[0].width();
  }
  std::int64_t input_width() const { return first_width() + width_of(inputs) - inputs[0].width(); }

  /// The shape of so many numbers or cells as rows.
  Shape in_rows(std::int64_t count, std::string_view noun) const {
    if (count % input_width() != 0) {
      reject("predict was given {}, which make no whole rows of {}.", plural(count, noun),
             input_width());
    }
    return {count / input_width(), input_width()};
  }

  /// For what only the preprocessor can read.
  data::Preprocessor& sole_reader(std::string_view what) {
    if (preprocessor && inputs.size() == 1) return *preprocessor;
    reject("{} are for a model with one input, of f32. Give this one numbers.", what);
  }

  template <class Number>
  void predict(const TensorView& examples, std::span<Number> results) {
    const Shape& shape = examples.shape;
    if (shape.rank() == 0) reject("predict needs a first dimension that counts the examples.");
    if (examples.data == nullptr && shape.elements() > 0) reject("the examples' data is null.");
    const Shape each = shape.slice(1, shape.rank());
    const bool is_shaped = preprocessor && inputs.size() == 1;
    if (!is_shaped && each.elements() != input_width()) {
      reject("each example is {}, and the model takes {}.", to_string(each),
             plural(input_width(), "number"));
    }
    if (preprocessor) {
      preprocessor->prepare_for(examples.dtype, is_shaped ? shape : Shape{1, first_width()});
    }
    for (std::optional<data::Preprocessor>& reader : more_preprocessors) {
      if (reader) reader->prepare_for(examples.dtype, {1, reader->width()});
    }

    const std::size_t size = size_of(examples.dtype);
    const std::size_t stride = each.elements() * size;
    run(shape[0], results, [&](std::int64_t example, std::int64_t row) {
      const std::byte* from = static_cast<const std::byte*>(examples.data) + example * stride;
      for (std::size_t index = 0; index < inputs.size(); ++index) {
        const Port& input = inputs[index];
        auto& reader = index == 0 ? preprocessor : more_preprocessors[index - 1];
        if (reader) {
          reader->from_numbers(from, input.floats(row));
        } else {
          convert(from, examples.dtype, input.row(row), input.type.dtype, input.width());
        }
        if (is_shaped) return;
        from += (reader ? reader->width() : input.width()) * size;
      }
    });
  }

  /// `fill(example, row)` writes an example to that row of the inputs.
  template <class Number, class Fill>
  void run(std::int64_t examples, std::span<Number> results, const Fill& fill) {
    const OutsideJobs outside;
    const std::int64_t width = width_of(outputs);
    if (std::ssize(results) / width != examples || std::ssize(results) % width != 0) {
      reject("predict was given {} and room for {}, but each has {}.", plural(examples, "example"),
             plural(std::ssize(results), "result"), width);
    }
    for (std::int64_t first = 0, rows = 0; first < examples; first += rows) {
      rows = std::min(micro_batch, examples - first);
      reserve(rows);
      for (std::int64_t row = 0; row < rows; ++row) {
        try {
          fill(first + row, row);
        } catch (const InputError& error) {
          reject("example {}: {}", first + row, error.what());
        }
      }
      compute(first, rows);
      for (std::int64_t row = 0; row < rows; ++row) answer(row, &results[(first + row) * width]);
    }
  }

  /// Makes room for so many rows. What the ports held may be lost.
  void reserve(std::int64_t rows) {
    if (rows <= std::ssize(ids)) return;
    for (std::vector<Port>* const ports : {&inputs, &outputs}) {
      for (Port& port : *ports) port.memory = device->allocate_staging(port.bytes(rows));
    }
    output_rows.clear();
    for (const Port& output : outputs) output_rows.push_back(output.row(0));
    ids.resize(rows);
  }

  /// Fills the outputs' first rows from the inputs'. Messages number these from `first`.
  void compute(std::int64_t first, std::int64_t rows) {
    if (!has_weights) fail("the predictor's last weights were refused. Load others first.");
    std::iota(ids.begin(), ids.begin() + rows, first);
    batch.ids = std::span(ids).first(rows);
    batch.fields.clear();
    for (const Port& input : inputs) {
      batch.fields.push_back({input.type.dtype, input.type.shape.prepend(rows), input.row(0)});
    }
    step.run(batch, output_rows);
  }

  template <class Number>
  void answer(std::int64_t row, Number* to) const {
    for (Number* next = to; const Port& output : outputs) {
      convert(output.row(row), output.type.dtype, next, dtype_of<Number>(), output.width());
      next += output.width();
    }
    if (const Port& first = outputs[0]; first.type.dtype == DType::f32) {
      data::restore_targets(encoding, std::span(first.floats(row), first.width()),
                            std::span(to, first.width()));
    }
  }

  /// It comes first, to outlast the other members.
  std::optional<OutsideJobs> destruction;
  const data::Encoding encoding;
  const std::int64_t micro_batch;
  const std::unique_ptr<Device> device;
  const Program program;
  Replica replica;
  std::vector<Port> inputs = ports_of(program, program.inputs);
  std::vector<Port> outputs = ports_of(program, program.outputs);
  std::vector<std::byte*> output_rows;
  std::vector<std::int64_t> ids;
  data::Batch batch;
  PredictStep step;
  bool has_weights = false;
  /// It prepares the first input, unless that is tokens.
  std::optional<data::Preprocessor> preprocessor;
  /// The same for the other inputs, if the training data had several arrays.
  std::vector<std::optional<data::Preprocessor>> more_preprocessors;
};

LocalPredictor::LocalPredictor(const data::Encoding& encoding, const Model& model,
                               const LocalOptions& options) {
  const OutsideJobs outside;
  impl_ = std::make_unique<Impl>(model, encoding, options);
}

LocalPredictor::LocalPredictor(const Model& model, TensorMap variables,
                               const data::Encoding& encoding, const LocalOptions& options)
    : LocalPredictor(encoding, model, options) {
  load(std::move(variables));
}

LocalPredictor::LocalPredictor(LocalPredictor&&) noexcept = default;
LocalPredictor& LocalPredictor::operator=(LocalPredictor&&) noexcept = default;
LocalPredictor::~LocalPredictor() = default;

void LocalPredictor::load(TensorMap variables) {
  load("the set of weights", std::move(variables));
}

void LocalPredictor::load(const std::string& name, TensorMap variables) {
  const OutsideJobs outside;
  impl_->has_weights = false;
  set_weights(impl_->replica.parameters(), name, std::move(variables));
  impl_->has_weights = true;
}

const data::Encoding& LocalPredictor::encoding() const {
  return impl_->encoding;
}

const std::vector<std::string>& LocalPredictor::columns() const {
  static const std::vector<std::string> none;
  return impl_->preprocessor ? impl_->preprocessor->columns() : none;
}

std::int64_t LocalPredictor::input_width() const {
  return impl_->input_width();
}

std::int64_t LocalPredictor::output_width() const {
  return width_of(impl_->outputs);
}

void LocalPredictor::predict(std::span<const float> rows, std::span<float> results) {
  impl_->predict({DType::f32, impl_->in_rows(std::ssize(rows), "number"), rows.data()}, results);
}

void LocalPredictor::predict(std::span<const double> rows, std::span<double> results) {
  impl_->predict({DType::f64, impl_->in_rows(std::ssize(rows), "number"), rows.data()}, results);
}

void LocalPredictor::predict(const TensorView& examples, std::span<float> results) {
  impl_->predict(examples, results);
}

void LocalPredictor::predict(std::span<const std::string_view> cells, std::span<float> results) {
  data::Preprocessor& reader = impl_->sole_reader("cells");
  if (reader.columns().empty()) reject("the model was not trained on a table. Give it numbers.");
  const Shape rows = impl_->in_rows(std::ssize(cells), "cell");
  impl_->run(rows[0], results, [&](std::int64_t example, std::int64_t row) {
    reader.from_cells(&cells[example * rows[1]], impl_->inputs[0].floats(row));
  });
}

void LocalPredictor::predict(std::span<const std::span<const std::byte>> images,
                             std::span<float> results) {
  const data::Preprocessor& reader = impl_->sole_reader("image files");
  impl_->run(std::ssize(images), results, [&](std::int64_t example, std::int64_t row) {
    reader.from_image(images[example], impl_->inputs[0].floats(row));
  });
}

}  // namespace lockstep
