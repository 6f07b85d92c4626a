// An MPI simulation that trains a surrogate between its time steps, and then uses it.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <vector>

#include <lockstep/collectives/mpi_adapter.hpp>
#include <lockstep/lockstep.hpp>

using namespace lockstep;
using Cells = std::vector<float>;
constexpr int cells = 512;

/// Stands in for the costly part of a time step, such as chemistry.
Cells react(Cells state) {
  for (float& u : state) u = 3.9F * u * (1 - u);
  return state;
}

void simulate(Strategy& strategy) {
  const Model model([](Graph& g) {
    const Value hidden = nn::relu(nn::linear("fc1", g.input("before", {1}), 64));
    const Value after = nn::linear("fc2", hidden, 1);
    g.output("after", after);
    g.minimize(nn::mse(after, g.input("truth", {1})));
  });
  Trainer trainer(strategy, model, optim::AdamW{.lr = 3e-3});
  const data::Peers peers = data::Peers::of(strategy.communicator());

  Cells state(cells);
  const Random random(0, Purpose::named("start"), 0, strategy.rank());
  for (int i = 0; i < cells; ++i) state[i] = random.uniform(i);
  for (int time = 0; time < 50; ++time) {
    const Cells next = react(state);
    trainer.fit(data::from_rank_tensors(peers, Tensor({cells, 1}, state), Tensor({cells, 1}, next),
                                        {.targets = data::Targets::values}),
                {.steps = 32});
    state = next;
    // The wind blows each rank's cells to its neighbour.
    MPI_Sendrecv_replace(state.data(), cells, MPI_FLOAT, (strategy.rank() + 1) % strategy.ranks(),
                         0, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  }

  // From here on, each rank predicts for itself.
  LocalPredictor surrogate(model, trainer.variables());
  Cells guess(cells);
  surrogate.predict(state, guess);
  const Cells truth = react(state);
  float error = 0;
  for (int i = 0; i < cells; ++i) error = std::max(error, std::abs(guess[i] - truth[i]));
  std::printf("on rank %d the surrogate is off by at most %.4f\n", strategy.rank(), error);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  Strategy strategy(adopt(MPI_COMM_WORLD), {.log = nullptr});
  try {
    simulate(strategy);
  } catch (const std::exception& error) {
    strategy.communicator().abort(ExitCode::failed, error.what());
  }
  MPI_Finalize();
}
