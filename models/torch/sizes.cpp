#include "models/torch/sizes.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>
#include <span>

#include "core/fail.hpp"

namespace lockstep::models::pt2 {
namespace {

constexpr int deepest_formula = 100;

/// Consumes the text up to the first of `ends`, and that character too.
std::string_view consume_until(std::string_view& text, std::string_view ends) {
  const std::size_t end = text.find_first_of(ends);
  if (end == std::string_view::npos) reject("has a size whose formula is damaged");
  const std::string_view taken = text.substr(0, end);
  text.remove_prefix(end + 1);
  return taken;
}

std::string_view consume_quoted(std::string_view& text) {
  consume_until(text, "'");
  const std::string_view quoted = consume_until(text, "'");
  consume_until(text, ")");
  return quoted;
}

double literal_of(std::string_view digits) {
  double number = 0;
  if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec != std::errc()) {
    reject("has a size whose formula is damaged");
  }
  return number;
}

double apply_function(std::string_view name, std::span<const double> x) {
  const auto is = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, name) > 0;
  };
  const double a = x.front();
  const double b = x.back();
  if (is({"Integer", "ToFloat", "Identity"})) return a;
  if (is({"Add"})) return std::reduce(x.begin(), x.end());
  if (is({"Mul"})) return std::reduce(x.begin(), x.end(), 1.0, std::multiplies());
  if (is({"Max"})) return std::ranges::max(x);
  if (is({"Min"})) return std::ranges::min(x);
  if (is({"Rational", "IntTrueDiv", "FloatTrueDiv"})) return a / b;
  if (is({"FloorDiv", "CleanDiv"})) return std::floor(a / b);
  if (is({"CeilDiv"})) return std::ceil(a / b);
  if (is({"Mod", "PythonMod"})) return a - b * std::floor(a / b);
  if (is({"Pow", "FloatPow", "PowByNatural"})) return std::pow(a, b);
  if (is({"FloorToInt", "floor"})) return std::floor(a);
  if (is({"CeilToInt", "ceiling"})) return std::ceil(a);
  if (is({"TruncToInt", "TruncToFloat"})) return std::trunc(a);
  if (is({"RoundToInt"})) return std::nearbyint(a);
  if (is({"Abs"})) return std::abs(a);
  if (is({"OpaqueUnaryFn_sqrt"})) return std::sqrt(a);
  reject("computes a size with {:.40}. Export the model with only the batch dynamic", name);
}

}  // namespace

std::optional<std::string> symbol_of(const Argument& size) {
  std::string_view text = size.text;
  if (size.kind != Argument::Kind::symbolic || !text.starts_with("Symbol(")) return std::nullopt;
  return std::string(consume_quoted(text));
}

bool Sizes::set(const std::string& symbol, std::int64_t value) {
  return !batch_symbols_.contains(symbol) && values_.emplace(symbol, value).first->second == value;
}

// Batches that are small, odd and large expose every Min, Max, Mod and offset that models have.
Size Sizes::evaluate(const Argument& number) const {
  const double two = evaluate(number, 2);
  const Size size{two, false};
  if (number.kind != Argument::Kind::symbolic) return size;
  const bool is_batched = evaluate(number, 3) != two;
  for (const double batch : {3.0, 16.0, 1'000'003.0}) {
    if (evaluate(number, batch) == (is_batched ? two / 2 * batch : two)) continue;
    reject("uses a size that is neither constant nor a multiple of the batch size");
  }
  return is_batched ? Size{two / 2, true} : size;
}

double Sizes::evaluate(const Argument& number, double batch) const {
  if (number.kind == Argument::Kind::integer) return static_cast<double>(number.integer);
  if (number.kind == Argument::Kind::real) return number.real;
  if (number.kind != Argument::Kind::symbolic) reject("has an argument that should be a number");
  std::string_view text = number.text;
  return consume(text, batch, 0);
}

double Sizes::consume(std::string_view& text, double batch, int depth) const {
  if (depth > deepest_formula) reject("has a size whose formula is too long");
  const std::size_t end = std::min(text.find_first_of("(,)"), text.size());
  if (end == text.size() || text[end] != '(') {
    const double number = literal_of(text.substr(0, end));
    text.remove_prefix(end);
    return number;
  }
  const std::string_view name = consume_until(text, "(");
  if (name == "Float") return literal_of(consume_quoted(text));
  if (name == "Symbol") {
    const std::string_view symbol = consume_quoted(text);
    if (batch_symbols_.contains(symbol)) return batch;
    const auto value = values_.find(symbol);
    if (value == values_.end()) reject("has a size or a number that depends on the data");
    return static_cast<double>(value->second);
  }
  std::vector<double> arguments{consume(text, batch, depth + 1)};
  while (text.starts_with(", ")) {
    text.remove_prefix(2);
    arguments.push_back(consume(text, batch, depth + 1));
  }
  consume_until(text, ")");
  return apply_function(name, arguments);
}

}  // namespace lockstep::models::pt2
