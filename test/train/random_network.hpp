// Networks and data of random shapes, for tests of what must hold for every model.
#pragma once

#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <string>

#include <lockstep/lockstep.hpp>

namespace lockstep::test {

/// Seeded choices, which are the same with every standard library.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : random_(seed, Purpose::named("dice")) {}

  /// Both ends are included.
  std::int64_t between(std::int64_t least, std::int64_t most) {
    return least + random_.below(most - least + 1, thrown_++);
  }
  /// Each doubling of the size is as likely as the next.
  std::int64_t size(std::int64_t least, std::int64_t most) {
    const double ratio = static_cast<double>(most) / static_cast<double>(least);
    return std::llround(static_cast<double>(least) * std::pow(ratio, random_.uniform(thrown_++)));
  }
  bool one_in(std::int64_t count) { return between(1, count) == 1; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }

 private:
  Random random_;
  std::int64_t thrown_ = 0;
};

/// What a network may contain.
struct NetworkLimits {
  /// ReLU and max pooling, whose gradients can jump when a weight is rounded differently.
  bool kinks = false;
  bool batch_norm = false;
  /// About how many weights it has, if it is to be large.
  std::int64_t weights = 0;
};

struct RandomNetwork {
  Model model;
  data::Dataset data;
  /// Its layers, for the report of a failure.
  std::string description;
};

/// Dense, convolutional or a transformer, with examples for it.
RandomNetwork draw_network(Dice& dice, const NetworkLimits& limits, std::int64_t examples);

}  // namespace lockstep::test
