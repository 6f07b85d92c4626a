// The communicator and the sampler alone make a plain Eigen program data-parallel. It prints the
// same weights on any number of ranks.
#include <iostream>
#include <span>
#include <vector>

#include <Eigen/Core>

#include <lockstep/lockstep.hpp>

using namespace lockstep;

int main(int argc, char** argv) {
  return run(argc, argv, [](Communicator& ranks) {
    constexpr int rows = 1000;
    const Random random(0, Purpose::named("table"));
    const Eigen::MatrixX3d x = Eigen::MatrixX3d::NullaryExpr(
        rows, 3,
        [&](Eigen::Index row, Eigen::Index column) { return random.normal(4 * row + column); });
    Eigen::VectorXd y = x * Eigen::Vector3d(2, -3, 0.5);
    for (int row = 0; row < rows; ++row) y[row] += 0.1 * random.normal(4 * row + 3);

    const data::Sampler sampler(rows, {.batch_size = 64, .ranks = ranks.size()});
    std::vector<std::int64_t> mine;
    Eigen::Vector3d weights = Eigen::Vector3d::Zero();
    for (data::Position position = sampler.start(); position.epoch() < 10;) {
      const data::GlobalBatch batch = sampler.advance(position, ranks.rank(), mine);
      // Ranks all-reduce the summed gradient and divide once, so their shares may be uneven.
      Eigen::Vector3d gradient = Eigen::Vector3d::Zero();
      for (const std::int64_t row : mine)
        gradient += (x.row(row).dot(weights) - y[row]) * x.row(row);
      ranks.all_reduce(std::span(gradient.data(), 3));
      weights -= 0.1 * gradient / static_cast<double>(batch.examples);
    }
    if (ranks.rank() == 0) std::cout << weights.transpose() << '\n';
  });
}
