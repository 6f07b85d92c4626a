// Parses one line of JSONL. It keeps only the values that it needs, so other keys cost no memory.
#include "data/text/jsonl.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include <nlohmann/json.hpp>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/files/paths.hpp"
#include "data/text/unicode.hpp"
#include "io/text.hpp"

namespace lockstep::data {
namespace {

constexpr int most_line_depth = 64;
constexpr std::size_t most_named_keys = 8;
constexpr std::string_view chat_remedy =
    "Make the prompt with the tokenizer's apply_chat_template(messages[:-1], tokenize=False, "
    "add_generation_prompt=True), and take the last message as the completion.";

/// Gets the parser's events for one line.
class LineParser final : public nlohmann::json::json_sax_t {
 public:
  explicit LineParser(const TextOptions& options)
      : prompt_{lower_case(options.prompt_key)}, completion_{lower_case(options.completion_key)} {}

  // Tools that write tables give every line all keys, and null to those that it lacks.
  bool null() override { return depth_ > 0 || other("null"); }
  bool boolean(bool /*value*/) override { return other("true or false"); }
  bool number_integer(number_integer_t /*value*/) override { return other("a number"); }
  bool number_unsigned(number_unsigned_t /*value*/) override { return other("a number"); }
  bool number_float(number_float_t /*value*/, const string_t& /*text*/) override {
    return other("a number");
  }
  bool binary(binary_t& /*value*/) override { return other("binary"); }
  bool string(string_t& value) override {
    other("a string");
    if (depth_ == 1 && current_ != nullptr) current_->text = std::move(value);
    return true;
  }
  bool start_object(std::size_t /*size*/) override {
    return (depth_ == 0 || other("an object")) && descend();
  }
  bool start_array(std::size_t /*size*/) override {
    if (depth_ == 0) {
      reject(
          "this is a JSON array, and JSONL has one object on each line. "
          "Convert it with: jq -c '.[]'");
    }
    return other("a list") && descend();
  }
  bool end_object() override { return depth_-- > 0; }
  bool end_array() override { return depth_-- > 0; }

  bool key(string_t& name) override {
    if (depth_ > 1) return true;
    const std::string lower = lower_case(name);
    is_chat_ = is_chat_ || lower == "messages" || lower == "conversations";
    if (keys_.size() <= most_named_keys) keys_.push_back(name.substr(0, 40));
    current_ = nullptr;
    for (Value* const value : {&text_, &prompt_, &completion_}) {
      if (lower != value->key) continue;
      if (std::exchange(value->is_seen, true)) reject("it has the key {:?} twice.", value->key);
      current_ = value;
    }
    return true;
  }

  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    std::string_view cause = error.what();
    cause = cause.substr(0, cause.find("; last read"));
    const std::size_t dash = cause.find(" - ");
    cause.remove_prefix(dash == cause.npos ? cause.find(' ') + 1 : dash + 3);
    if (cause.find("surrogate") != cause.npos) {
      reject(
          "the escape before byte {} is a lone surrogate, which is half of a character such as an "
          "emoji. Remove it.",
          position);
    }
    reject("this is not JSON, at byte {}: {:.120}. Each line must be one whole object.", position,
           cause);
  }

  JsonlExample finish() && {
    if (prompt_.kind != nullptr && completion_.kind != nullptr) {
      return {take(prompt_), take(completion_)};
    }
    if (text_.kind != nullptr) return {std::nullopt, take(text_)};
    if (is_chat_) {
      reject("it holds the messages of a chat, and needs {}. {}", wanted_keys(), chat_remedy);
    }
    for (const Value* const value : {&text_, &prompt_, &completion_}) {
      if (!value->is_seen || value->kind != nullptr) continue;
      if (value == &text_ && (prompt_.is_seen || completion_.is_seen)) continue;
      reject("its {:?} is null. Give it a string, or remove the line.", value->key);
    }
    for (std::string& key : keys_) key = fmt::format("{:?}", key);
    if (keys_.size() > most_named_keys) keys_.back() = "more";
    reject("it needs the key {}, and has {}. {}", wanted_keys(),
           keys_.empty() ? "none" : format_list(keys_, keys_.size()),
           prompt_.is_seen
               ? "Add the completion, or name its key with `TextOptions::completion_key`. To "
                 "continue a prompt, use train_app's command generate."
               : "Rename them, or give `TextOptions::prompt_key` and "
                 "`TextOptions::completion_key`.");
  }

 private:
  struct Value {
    std::string key;
    bool is_seen = false;
    /// What a message calls its type. It stays null for null.
    const char* kind = nullptr;
    std::optional<std::string> text = {};
  };

  static std::string take(Value& value) {
    if (value.text) return std::move(*value.text);
    const bool is_list = value.kind == std::string_view("a list");
    reject("its {:?} is {}, and must be a string.{}", value.key, value.kind,
           is_list ? fmt::format(" Is it a chat? {}", chat_remedy) : "");
  }

  std::string wanted_keys() const {
    return fmt::format(R"("text", or {:?} and {:?})", prompt_.key, completion_.key);
  }

  bool other(const char* kind) {
    if (depth_ == 0) reject("it is {}, and must be an object with {}.", kind, wanted_keys());
    if (depth_ == 1 && current_ != nullptr) current_->kind = kind;
    return true;
  }

  bool descend() {
    if (++depth_ > most_line_depth) reject("its values are nested over {} deep.", most_line_depth);
    return true;
  }

  int depth_ = 0;
  Value text_{"text"};
  Value prompt_;
  Value completion_;
  Value* current_ = nullptr;
  std::vector<std::string> keys_;
  bool is_chat_ = false;
};

}  // namespace

std::optional<JsonlExample> parse_jsonl_line(std::string_view line, const TextOptions& options) {
  // Files that were joined may have a byte-order mark on any line.
  line = io::without_mark(line);
  if (line.find_first_not_of(" \t\r") == line.npos) return std::nullopt;
  // The parser would take a NUL for the end of the line.
  if (const std::size_t valid = std::min(valid_utf8_prefix(line), line.find('\0'));
      valid < line.size()) {
    reject(
        "the text is not UTF-8, at byte {}. Give `OpenOptions::text_encoding` the one that it has, "
        "such as cp1252 or utf-16, or save it as UTF-8.",
        valid + 1);
  }
  LineParser parser(options);
  if (!nlohmann::json::sax_parse(line, &parser)) reject("this is not JSON.");
  return std::move(parser).finish();
}

}  // namespace lockstep::data
