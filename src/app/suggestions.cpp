#include "app/suggestions.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <sstream>
#include <vector>

#include "core/text.hpp"

namespace lockstep::app {
namespace {

struct Synonyms {
  std::string_view option;
  /// Separated by spaces.
  std::string_view words;
  std::string_view remark;
};

/// From the training scripts of torchvision, timm, transformers, Lightning, nanoGPT and Keras.
constexpr auto synonyms = std::to_array<Synonyms>({
    {"lr", "learning-rate base-lr max-lr init-lr initial-learning-rate"},
    {"out",
     "resume resume-from resume-from-checkpoint resume-training auto-resume restore continue "
     "ckpt-path initial-epoch start-epoch",
     " A run resumes when --out names its folder."},
    {"out",
     "output output-dir out-dir save-dir save-path log-dir logging-dir model-dir "
     "checkpoint-dir default-root-dir run-name experiment"},
    {"to", "out output output-file predictions"},
    {"init",
     "pretrained pretrained-path weights init-from initial-checkpoint from-pretrained "
     "load finetune model-path"},
    {"model", "model-name-or-path model-name", " Its weights go with --init."},
    {"model", "arch architecture network net backbone model-type"},
    {"epochs", "num-epochs n-epochs nb-epoch max-epochs num-train-epochs"},
    {"steps", "max-steps num-steps train-steps max-train-steps max-iters iterations iters"},
    {"batch-size",
     "per-device-train-batch-size per-device-eval-batch-size per-device-batch-size "
     "per-gpu-batch-size batch-size-per-gpu local-batch-size",
     " It counts the examples of all ranks together."},
    {"batch-size", "b bs global-batch-size train-batch-size eval-batch-size"},
    {"micro-batch",
     "gradient-accumulation-steps grad-accum grad-accum-steps accumulate-grad-batches "
     "accumulation-steps backward-passes-per-step",
     " It takes the examples to compute at once, and the batch stays as it is."},
    {"optimizer", "opt"},
    {"weight-decay", "wd l2"},
    {"beta1", "adam-beta1 betas"},
    {"beta2", "adam-beta2"},
    {"clip-norm",
     "max-grad-norm clip-grad clip-grad-norm grad-clip gradient-clip-val "
     "gradient-clipping global-clipnorm"},
    {"schedule", "lr-scheduler lr-scheduler-type lr-schedule scheduler sched"},
    {"warmup-steps", "warmup warmup-iters num-warmup-steps lr-warmup-steps"},
    {"warmup-steps", "warmup-ratio", " It takes a number of steps."},
    {"warmup-epochs", "lr-warmup-epochs"},
    {"min-lr", "lr-min eta-min"},
    {"lr-milestones", "milestones decay-milestones lr-steps lr-step-size"},
    {"lr-decay", "gamma lr-gamma decay-rate"},
    {"label-smoothing", "label-smoothing-factor smoothing"},
    {"loss", "criterion loss-fn loss-function"},
    {"classes", "num-classes n-classes num-labels vocab-size"},
    {"dropout", "drop drop-rate dropout-rate"},
    {"batch-norm", "sync-bn sync-batchnorm"},
    {"context", "block-size seq-len sequence-length max-seq-length context-length"},
    {"data", "dataset dataset-name data-path data-root train-file train-dir train-data input"},
    {"val-data", "validation-data validation-file valid-data val-dir val-file eval-data test-data"},
    {"val-split", "validation-split validation-split-percentage val-size test-size",
     " It takes a share, such as 0.1."},
    {"label-key", "target target-column label-column label-column-name"},
    {"separator", "delimiter"},
    {"augment", "transform transforms augmentation"},
    {"augment", "image-size img-size input-size crop-size resize normalize mean std",
     " It takes a list such as resize:256,center-crop:224,normalize:imagenet."},
    {"eval-every", "eval-steps eval-interval val-check-interval validation-freq"},
    {"log-every", "logging-steps log-interval print-freq log-every-n-steps"},
    {"checkpoint-every", "save-steps save-every save-freq save-interval checkpointing-steps"},
    {"keep-checkpoints", "save-total-limit save-top-k checkpoint-hist max-to-keep"},
    {"checkpoint", "ckpt"},
    {"patience", "early-stopping early-stop early-stopping-patience"},
    {"monitor", "metric-for-best-model eval-metric"},
    {"seed", "random-seed manual-seed random-state"},
    {"precision", "amp bf16 fp16 mixed-precision dtype"},
    {"device", "gpu cuda cpu no-cuda use-cpu accelerator"},
    {"replicas", "gpus num-gpus nproc-per-node num-processes world-size np",
     " Or start that many processes with mpirun -np."},
    {"threads", "num-threads"},
    {"threads", "workers num-workers dataloader-num-workers",
     " They compute. Reading has threads of its own, and needs no option."},
    {"length", "max-new-tokens max-length max-tokens"},
});

/// In lower case, with dashes between the words.
std::string normalized(std::string_view typed) {
  std::string word(typed);
  for (char& letter : word) {
    letter =
        letter == '_' ? '-' : static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return word;
}

}  // namespace

std::optional<Suggestion> suggest_option(std::string_view typed,
                                         std::span<const std::string> names) {
  // The options come first, so that they win a tie.
  std::vector<std::string> words(names.begin(), names.end());
  std::vector<Suggestion> meanings;
  for (const std::string& name : names) meanings.push_back({name});
  for (const auto& [option, list, remark] : synonyms) {
    if (std::ranges::find(names, option) == names.end()) continue;
    std::istringstream stream{std::string(list)};
    for (std::string word; stream >> word;) {
      words.push_back(word);
      meanings.push_back({std::string(option), remark});
    }
  }
  const std::optional<std::string> meant = closest(normalized(typed), words);
  if (!meant) return std::nullopt;
  return meanings[std::ranges::find(words, *meant) - words.begin()];
}

}  // namespace lockstep::app
