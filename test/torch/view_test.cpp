// Random chains of views against PyTorch's own model of them: an index into the storage for each
// element.
#include <algorithm>
#include <numeric>
#include <random>

#include <lockstep/lockstep.hpp>

#include "models/torch/traced.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

using models::pt2::Dims;
using models::pt2::elements_of;
using models::pt2::Traced;

/// A view, and the place in the storage of each of its elements.
struct Twin {
  /// `source` gives the old coordinates of the element at new ones.
  void rearrange(const Traced& next, const std::function<Dims(Dims)>& source) {
    std::vector<float> moved;
    for (std::int64_t element = 0; element < elements_of(next.sizes()); ++element) {
      Dims at(next.rank());
      for (int axis = 0; axis < next.rank(); ++axis) {
        at[axis] = element / elements_of(next.sizes(), axis + 1) % next.size(axis);
      }
      at = source(at);
      std::int64_t old = 0;
      for (int axis = 0; axis < view.rank(); ++axis) old = old * view.size(axis) + at[axis];
      moved.push_back(places[old]);
    }
    view = next;
    places = moved;
  }

  void change(std::mt19937& random) {
    const auto below = [&](std::int64_t count) {
      return static_cast<std::int64_t>(random() % count);
    };
    const auto axis = static_cast<int>(below(view.rank()));
    const std::int64_t kind = below(4);
    if (kind == 0) {
      Dims sizes(1 + below(4), 1);
      std::int64_t rest = std::ssize(places);
      for (std::int64_t prime = 2; rest > 1; ++prime) {
        for (; rest % prime == 0; rest /= prime) sizes[below(std::ssize(sizes))] *= prime;
      }
      view = view.reshaped(sizes);
    } else if (kind == 1) {
      const auto to = static_cast<int>(below(view.rank()));
      rearrange(view.moved(axis, to), [&](Dims at) {
        const std::int64_t index = at[to];
        at.erase(at.begin() + to);
        at.insert(at.begin() + axis, index);
        return at;
      });
    } else if (kind == 2 || view.size(axis) > 1) {
      const std::int64_t first = below((view.size(axis) + 2) / 3);
      const std::int64_t end = view.size(axis) - below((view.size(axis) + 2) / 3);
      const std::int64_t step = 1 + below(3) / 2;
      rearrange(view.narrowed(axis, {first, end}, step), [&](Dims at) {
        at[axis] = first + step * at[axis];
        return at;
      });
    } else {
      Dims sizes = view.sizes();
      sizes[axis] = 2 + below(2);
      rearrange(view.expanded(sizes), [&](Dims at) {
        at[axis] = 0;
        return at;
      });
    }
  }

  Traced view;
  std::vector<float> places;
};

}  // namespace

TEST_CASE("a chain of views reads the right elements, and writes them or says that it cannot") {
  Tensor input(DType::f32, {1, 4, 6, 6});
  std::iota(input.values<float>().begin(), input.values<float>().end(), 0);
  const std::vector<float> all(input.values<float>().begin(), input.values<float>().end());
  TensorMap expected;
  const Model model([&](Graph& graph) {
    const Value x = graph.input("x", {4, 6, 6}) + graph.parameter("zero", {1});
    graph.minimize(nn::tally(x));
    for (unsigned seed = 0; seed < 300; ++seed) {
      const auto expect = [&](const std::string& kind, const Traced& tensor,
                              const std::vector<float>& numbers) {
        graph.output(kind + std::to_string(seed), tensor.read({std::ssize(numbers)}));
        expected[kind + std::to_string(seed)] = Tensor({1, std::ssize(numbers)}, numbers);
      };
      std::mt19937 random(seed);
      const Traced whole(x, {4, 6, 6});
      Twin twin{whole, all};
      for (unsigned step = 0; step <= seed % 7; ++step) twin.change(random);
      expect("read ", twin.view, twin.places);
      if (twin.view.view().repeats_elements()) continue;
      twin.view.write(-1 - twin.view.read(twin.view.example_shape()));
      if (&twin.view.storage() != &whole.storage()) {
        CHECK_THROWS_WITH(whole.read({144}), mentions("changed in place"));
        continue;
      }
      std::vector<float> after = all;
      for (const float place : twin.places) after[static_cast<std::size_t>(place)] = -1 - place;
      expect("written ", whole, after);
    }
  });
  run_on_threads(1, [&](Communicator& communicator) {
    Strategy strategy(communicator, {.threads = 1, .log = nullptr});
    const std::array<std::int64_t, 1> ids{};
    Predictor predictor(strategy, model, {{"zero", Tensor(DType::f32, {1})}}, {});
    const TensorMap found = predictor.predict({{input.view()}, ids});
    CHECK(found.size() > 450);
    for (const auto& [name, numbers] : found) {
      CAPTURE(name);
      CHECK(numbers == expected.at(name));
    }
  });
}

}  // namespace lockstep::test
