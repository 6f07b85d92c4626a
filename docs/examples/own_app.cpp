// A network of your own, with all of train_app's commands and options:
//
//   mpirun -np 2 own_app --data fashion-mnist --out runs/gated
//   own_app eval runs/gated
#include <lockstep/app/app.hpp>
#include <lockstep/lockstep.hpp>

using namespace lockstep;

// `task.input` and `task.classes` come from the data, and the rest from the command line.
void gated(Graph& g, const models::ClassifierOptions& task) {
  const Value x = nn::flatten(g.input("input", task.input));
  Value y = nn::multiply(nn::silu(nn::linear("gate", x, 128)), nn::linear("up", x, 128));
  y = nn::dropout("dropout", y, task.dropout);
  models::add_objective(nn::linear("head", y, task.classes, {.head = true}), task.objective);
}

int main(int argc, char** argv) {
  return app::main(argc, argv, {{"gated", gated, "--epochs 3 --lr 0.003 --dropout 0.1"}});
}
