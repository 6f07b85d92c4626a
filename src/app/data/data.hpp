// Opens and checks the data that the options name. All ranks call the functions that take a
// communicator together, and whatever is wrong with the data is an InputError.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/data/annotated.hpp>
#include <lockstep/data/datasets.hpp>

#include "app/resolve.hpp"
#include "data/distributed.hpp"

namespace lockstep::app {

/// What an earlier run has already decided about how the data is read.
struct History {
  /// The encoding of the run whose weights are used. Without one, it is inferred from the data.
  std::optional<data::Encoding> encoding;
  /// Whether the data is that run's own, and so was checked when the run began.
  bool resumes = false;
  /// Release 0.1.0 did not leave validation files out of the training data, and its runs still do
  /// not.
  bool is_from_first_release = false;
};

/// Opens the training and validation sets.
data::Split open_data(const Resolved& resolved, Communicator& communicator, const History& history);

/// Opens a language model's text, tokens or JSONL, and holds out the share `validation`.
data::Split open_text_files(const Resolved& resolved, Communicator& communicator,
                            const data::Paths& paths, double validation = 0,
                            const std::optional<data::Encoding>& like = {});

/// Whether a source has several examples in each row of tokens.
bool is_packed(const data::Source& source);

/// Opens the validation set that the options give, or else all of --data.
data::Dataset open_for_evaluation(const Resolved& resolved, Communicator& communicator,
                                  const History& history);

struct PredictionInputs {
  data::Dataset dataset;
  /// The columns or file names that are written beside each prediction. It may be null.
  std::shared_ptr<const data::Annotated> annotated;
};

/// Opens --data without its labels. If the data comes with a test set, it opens that.
PredictionInputs open_for_prediction(const Resolved& resolved, Communicator& communicator,
                                     const std::optional<data::Encoding>& trained);

/// Runs `work` on rank 0, which alone is sure to see the user's files. All ranks get its result, or
/// throw its error.
std::string on_rank_zero(Communicator& communicator,
                         const std::function<std::string(const data::Heartbeat&)>& work);
bool holds_on_rank_zero(Communicator& communicator, const std::function<bool()>& condition);

/// Calls `visit` with this rank's share of the ids that are multiples of `stride`, for as long as
/// it returns true.
void scan_examples(Communicator& communicator, const data::Source& source, std::int64_t stride,
                   const std::function<bool(std::int64_t id)>& visit);

/// Returns the fields of one example, or none if the example is bad.
std::vector<Tensor> try_to_read(const data::Source& source, const data::ExampleKey& key);

/// Refuses data whose examples all have one class, since nothing can be learnt from it.
void require_two_classes(Communicator& communicator, const data::Source& source);

/// Returns the weights with which each class counts as much as any other. Their mean over the
/// labels is 1, and so is that of a class without any.
std::vector<float> balanced_class_weights(Communicator& communicator, const data::Source& source,
                                          std::int64_t classes);

/// Returns a note if the targets are arrays that --scale standard would change much, or else
/// nothing.
std::string advice_on_targets(Communicator& communicator, const Settings& settings,
                              const data::Source& source);

/// Refuses an `output`, which `option` gave, that is by any path or link a file that the settings
/// or `other_inputs` name. Those may be files, folders and patterns.
void refuse_to_replace_input(std::string_view option, const std::filesystem::path& output,
                             const Settings& settings,
                             const std::vector<std::filesystem::path>& other_inputs = {});

}  // namespace lockstep::app
