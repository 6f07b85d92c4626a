// The sizes in an exported graph are formulas over the inputs' dynamic sizes, in SymPy's notation:
// "Mul(Integer(4), Symbol('s7', positive=True, integer=True))".
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "models/torch/exported.hpp"

namespace lockstep::models::pt2 {

/// A number that is either constant or proportional to the batch size.
struct Size {
  /// Its value in a batch of one example.
  double value = 0;
  bool is_batched = false;
};

/// The name of the symbol, if that is all of the formula.
std::optional<std::string> symbol_of(const Argument& size);

class Sizes {
 public:
  void set_batch_symbol(const std::string& symbol) { batch_symbols_.insert(symbol); }
  /// Returns false if the symbol already has another value.
  bool set(const std::string& symbol, std::int64_t value);

  /// Throws InputError for a number that depends on the batch size in another way, or on the data.
  Size evaluate(const Argument& number) const;
  /// The number in a batch of this size.
  double evaluate(const Argument& number, double batch) const;

 private:
  /// Consumes the formula at the start of `text`.
  double consume(std::string_view& text, double batch, int depth) const;

  std::set<std::string, std::less<>> batch_symbols_;
  std::map<std::string, std::int64_t, std::less<>> values_;
};

}  // namespace lockstep::models::pt2
