#include <memory>
#include <system_error>

#include <fmt/core.h>
#include <fnmatch.h>

#include "app/commands.hpp"
#include "app/data/answers.hpp"
#include "app/data/inputs.hpp"
#include "app/data/reading.hpp"
#include "app/trained_model.hpp"

namespace lockstep::app {
namespace {

namespace fs = std::filesystem;

/// Whether a file exists, and is the input, matches it as a pattern or would be read from it as a
/// folder.
bool is_among(const fs::path& file, const fs::path& input) {
  std::error_code ignored;
  if (input.empty() || !fs::exists(file, ignored)) return false;
  const fs::path whole = fs::weakly_canonical(fs::absolute(file), ignored);
  const fs::path pattern = fs::weakly_canonical(fs::absolute(input), ignored);
  return fs::equivalent(file, input, ignored) ||
         fnmatch(pattern.c_str(), whole.c_str(), FNM_PATHNAME) == 0 ||
         (fs::equivalent(whole.parent_path(), input, ignored) &&
          data::format_of({input}) == data::format_of({file}));
}

void check_destination(const Settings& settings) {
  const fs::path& to = settings.to;
  if (to.extension() != ".npy" && to.extension() != ".csv") {
    throw InputError(
        fmt::format("{}.\nGive --to FILE.npy for the logits, or FILE.csv for the answers.",
                    to.empty() ? "predict has no file to write"
                               : "predict cannot write the format of " + to.string()));
  }
  if (to.extension() == ".npy" && !settings.keep_columns.empty()) {
    throw InputError("a .npy file cannot hold --keep-columns.\nGive --to FILE.csv.");
  }
  data::Paths inputs = settings.data;
  inputs.insert(inputs.end(), {settings.labels, settings.init, settings.model});
  for (const fs::path& input : inputs) {
    if (!is_among(to, input)) continue;
    throw InputError(fmt::format("--to {} would overwrite the input {}.\nGive --to another file.",
                                 to.string(), input.string()));
  }
}

}  // namespace

void predict(Communicator& communicator, const CommandLine& line) {
  TrainedModel model(communicator, line);
  const Settings& settings = model.settings();
  check_destination(settings);
  const Questions questions = open_for_prediction(model.resolved(), communicator, model.encoding());
  const std::int64_t rows = questions.dataset->size();
  Predictor predictor = model.load(*questions.dataset);

  // Rank 0 makes the writer once the first rows tell the shape of the whole.
  std::unique_ptr<AnswerWriter> writer;
  predictor.predict(questions.dataset, settings.batch_size, [&](const TensorMap& outputs) {
    const Tensor& logits = logits_in(outputs);
    if (!writer) {
      writer = make_writer(settings.to, logits.shape().with(0, rows),
                           {named(losses, settings.loss).value,
                            model.encoding().value_or(data::Encoding()), questions.annotated});
    }
    writer->append(logits);
  });
  if (writer) writer->commit();
  if (communicator.rank() == 0) {
    print_result(
        fmt::format("wrote {} row{} to {}\n", rows, rows == 1 ? "" : "s", settings.to.string()));
  }
}

}  // namespace lockstep::app
