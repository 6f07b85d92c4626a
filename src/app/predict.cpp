#include <memory>
#include <utility>

#include <fmt/core.h>

#include "app/commands.hpp"
#include "app/data/answers.hpp"
#include "app/data/inputs.hpp"
#include "app/data/outputs.hpp"
#include "app/trained_model.hpp"

namespace lockstep::app {
namespace {

namespace fs = std::filesystem;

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
}

}  // namespace

void predict(Communicator& communicator, const CommandLine& line) {
  TrainedModel model(communicator, line);
  const Settings& settings = model.settings();
  check_destination(settings);
  if (communicator.rank() == 0) {
    refuse_to_replace_input("--to", settings.to, settings, model.choice().run_inputs);
  }
  const Questions questions = open_for_prediction(model.resolved(), communicator, model.encoding());
  const std::int64_t rows = questions.dataset->size();
  Predictor predictor = model.load(*questions.dataset);

  // Rank 0 makes the writer once the first rows tell the shape of the whole.
  std::unique_ptr<AnswerWriter> writer;
  predictor.predict(questions.dataset, settings.batch_size, [&](const TensorMap& outputs) {
    const Tensor& logits = logits_in(outputs);
    if (!writer) {
      Meaning meaning = model.meaning(*questions.dataset);
      meaning.annotated = questions.annotated;
      writer = make_writer(settings.to, logits.shape().with(0, rows), std::move(meaning));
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
