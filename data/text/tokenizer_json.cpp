// Reads the model and the steps of a tokenizer.json. Whatever could change the tokens and is not
// implemented is refused by name. Its padding and truncation concern batches, and are ignored.
#include <algorithm>
#include <array>
#include <functional>
#include <string>

#include <nlohmann/json.hpp>

#include "core/fail.hpp"
#include "data/text/bpe.hpp"

namespace lockstep::data {
namespace {

using Json = nlohmann::json;

constexpr std::size_t most_steps = 32;
constexpr std::size_t most_leading_tokens = 64;
constexpr std::size_t most_added_bytes = 4096;

[[noreturn]] void reject_feature(std::string_view feature) {
  reject(
      "this tokenizer has {}, and only byte-level BPE without that is supported. Encode the text "
      "with the model's own tools, and give the tokens as a .bin file.",
      feature);
}

[[noreturn]] void reject_step(std::string_view part, const std::string& type) {
  reject_feature(fmt::format("the {} {}", part, quote_token(type)));
}

/// Whether the key has a value other than null, false, 0 or "".
bool is_set(const Json& object, const char* key) {
  const auto value = object.find(key);
  return value != object.end() && !value->is_null() && *value != false && *value != 0 &&
         *value != "";
}

using StepVisitor = std::function<void(const std::string& type, const Json& step)>;

/// Visits one step, or those of a Sequence, which has them under the key `list`.
void visit_step(const Json& step, const char* list, const StepVisitor& visit) {
  if (step.is_null()) return;
  const auto type = step.at("type").get<std::string>();
  if (type != "Sequence") return visit(type, step);
  for (const Json& inner : step.at(list)) visit_step(inner, list, visit);
}

void visit_steps(const Json& description, const char* part, const char* list,
                 const StepVisitor& visit) {
  std::size_t count = 0;
  visit_step(description.value(part, Json()), list, [&](const std::string& type, const Json& step) {
    if (++count > most_steps)
      reject_feature(fmt::format("over {} steps in its {}", most_steps, part));
    visit(type, step);
  });
}

void add_normalizer(const std::string& type, const Json& step, std::vector<Normalizer>& to) {
  // These are in the order of the enumerators.
  constexpr std::array<std::string_view, 5> names{"NFC", "NFD", "NFKC", "NFKD", "Lowercase"};
  if (const auto index = std::ranges::find(names, type) - names.begin();
      index < std::ssize(names)) {
    to.push_back(static_cast<Normalizer>(index));
  } else if (type == "Strip") {
    if (step.at("strip_left").get<bool>()) to.push_back(Normalizer::left_strip);
    if (step.at("strip_right").get<bool>()) to.push_back(Normalizer::right_strip);
  } else {
    reject_step("normalizer", type);
  }
}

PreTokenizer::Behavior behavior_of(const Json& step) {
  // These are in the order of the enumerators.
  constexpr std::array<std::string_view, 5> names{"Removed", "Isolated", "MergedWithPrevious",
                                                  "MergedWithNext", "Contiguous"};
  const std::string name = step.value("behavior", "Isolated");
  const auto index = std::ranges::find(names, name) - names.begin();
  if (index == std::ssize(names)) reject_step("behavior", name);
  return static_cast<PreTokenizer::Behavior>(index);
}

PreTokenizer pre_tokenizer_of(const std::string& type, const Json& step) {
  using enum PreTokenizer::Behavior;
  if (type == "ByteLevel") {
    return {
        .pattern = step.value("use_regex", true) ? std::optional(Pattern::gpt2()) : std::nullopt,
        .adds_prefix_space = step.at("add_prefix_space").get<bool>(),
        .is_byte_level = true};
  }
  if (type == "Digits") {
    return {.test = is_numeric,
            .behavior = is_set(step, "individual_digits") ? isolated : contiguous};
  }
  if (type == "Punctuation") return {.test = is_punctuation, .behavior = behavior_of(step)};
  if (type != "Split") reject_step("pre-tokenizer", type);
  const Json& pattern = step.at("pattern");
  return {.pattern = pattern.contains("Regex")
                         ? Pattern::from_regex(pattern.at("Regex").get<std::string>())
                         : Pattern::from_literal(pattern.at("String").get<std::string>()),
          .behavior = behavior_of(step),
          .inverts = is_set(step, "invert")};
}

void check_model(const Json& model) {
  // Old files name no type, and only BPE has merges.
  const std::string type = model.value("type", model.contains("merges") ? "BPE" : "unnamed");
  if (type != "BPE") reject_step("model", type);
  for (const char* key :
       {"byte_fallback", "dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    if (is_set(model, key)) reject_step("option", key);
  }
}

void read_model(const Json& model, BytePairs& to) {
  Vocabulary& vocabulary = to.vocabulary = Vocabulary(model.at("vocab"));
  to.ignores_merges = is_set(model, "ignore_merges");
  std::int32_t rank = 0;
  for (const Json& merge : model.at("merges")) {
    ++rank;
    if (merge.is_array() && merge.size() == 2) {
      vocabulary.add_merge(merge[0].get_ref<const std::string&>(),
                           merge[1].get_ref<const std::string&>(), "merge", rank);
      continue;
    }
    const auto& both = merge.get_ref<const std::string&>();
    const std::size_t space = both.find(' ');
    if (space == std::string::npos) {
      reject("merge {} is not a pair of tokens. {}", rank, damaged_tokenizer_remedy);
    }
    vocabulary.add_merge(both.substr(0, space), both.substr(space + 1), "merge", rank);
  }
  if (!vocabulary.missing_byte() || !is_set(model, "unk_token")) return;
  if (is_set(model, "fuse_unk")) reject_step("option", "fuse_unk");
  const std::optional<std::int32_t> unknown =
      vocabulary.find(model.at("unk_token").get<std::string>());
  if (!unknown) reject("its vocabulary lacks its unk_token. {}", damaged_tokenizer_remedy);
  vocabulary.set_unknown(*unknown);
}

/// Returns the ids that a post-processor puts before a text.
std::vector<Json> leading_ids_of(const std::string& type, const Json& step) {
  if (type == "ByteLevel") return {};
  if (type == "RobertaProcessing" || type == "BertProcessing") {
    return std::vector<Json>(1, step.at("cls").at(1));
  }
  if (type != "TemplateProcessing") reject_step("post-processor", type);
  std::vector<Json> ids;
  for (const Json& item : step.at("single")) {
    if (item.contains("Sequence") || ids.size() > most_leading_tokens) break;
    const auto name = item.at("SpecialToken").at("id").get<std::string>();
    for (const Json& id : step.at("special_tokens").at(name).at("ids")) ids.push_back(id);
  }
  return ids;
}

void add_leading_tokens(const std::string& type, const Json& step, BytePairs& to) {
  std::vector<std::int32_t> tokens;
  for (const Json& id : leading_ids_of(type, step)) {
    if (!id.is_number_unsigned() || id >= to.vocabulary.size()) {
      reject("its template has the id {:.20}, which no token has. {}", id.dump(),
             damaged_tokenizer_remedy);
    }
    tokens.push_back(id.get<std::int32_t>());
  }
  // Each processor wraps what the one before has made.
  to.leading.insert(to.leading.begin(), tokens.begin(), tokens.end());
  if (to.leading.size() > most_leading_tokens) {
    reject_feature(fmt::format("over {} leading tokens", most_leading_tokens));
  }
}

}  // namespace

// Like `tokenizers`, it ignores the id that the file states, and gives a new token the next one.
void BytePairs::add_token(const Json& description) {
  const auto content =
      (description.is_string() ? description : description.at("content")).get<std::string>();
  if (content.empty()) return;
  if (content.size() > most_added_bytes) {
    reject_feature(fmt::format("an added token of over {} bytes", most_added_bytes));
  }
  const auto [entry, is_new] = added.try_emplace(content);
  AddedToken& token = entry->second;
  if (is_new) {
    const std::optional<std::int32_t> known = vocabulary.find(content);
    token.id = known ? *known : vocabulary.append(content);
  }
  if (description.is_string()) return;
  token.lstrip = is_set(description, "lstrip");
  token.rstrip = is_set(description, "rstrip");
  token.single_word = is_set(description, "single_word");
  token.normalized = description.value("normalized", !is_set(description, "special"));
}

void read_tokenizer_json(const Json& description, BytePairs& to) {
  check_model(description.at("model"));
  WordSplitter& splitter = to.splitter;
  visit_steps(description, "pre_tokenizer", "pretokenizers",
              [&](const auto& type, const Json& step) {
                splitter.steps.push_back(pre_tokenizer_of(type, step));
              });
  visit_steps(description, "normalizer", "normalizers", [&](const auto& type, const Json& step) {
    add_normalizer(type, step, splitter.normalizers);
  });
  if (const auto count = std::ranges::count(splitter.steps, true, &PreTokenizer::is_byte_level);
      count != 1) {
    reject_feature(count == 0 ? "words that no ByteLevel step spells" : "several ByteLevel steps");
  }
  read_model(description.at("model"), to);
  for (const Json& token : description.value("added_tokens", Json())) to.add_token(token);
  visit_steps(description, "post_processor", "processors",
              [&](const auto& type, const Json& step) { add_leading_tokens(type, step, to); });
}

}  // namespace lockstep::data
