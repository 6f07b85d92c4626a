// The target for files from PyTorch.
#include <lockstep/models/torch_module.hpp>

#include "fuzz/targets.hpp"
#include "graph/program.hpp"
#include "models/torch/interpreter.hpp"

namespace lockstep::fuzz {
namespace {

namespace pt2 = lockstep::models::pt2;

/// Records a graph with inputs in place of all its placeholders, and each dynamic size as the
/// batch.
void record_bare(Graph& graph, const pt2::ExportedProgram& program) {
  pt2::Sizes sizes;
  for (const auto& [symbol, range] : program.ranges) sizes.set_batch_symbol(symbol);
  const std::map<const pt2::Storage*, std::string> variables;
  pt2::Scope scope{graph, program.graph, sizes, variables};
  for (const pt2::Placeholder& one : program.placeholders) {
    const auto meta = program.graph.tensors.find(one.tensor);
    if (meta == program.graph.tensors.end()) continue;
    const pt2::TensorType type(meta->second, sizes);
    const Value value = type.batch_axis
                            ? graph.input(one.tensor, type.example_shape(), type.dtype)
                            : nn::cast(graph.buffer(one.tensor, type.example_shape()), type.dtype);
    pt2::Traced tensor(value, type.sizes);
    if (type.batch_axis) tensor.batch = {*type.batch_axis, type.sizes[*type.batch_axis], 1};
    scope.tensors.emplace(one.tensor, tensor);
  }
  pt2::Interpreter().run(scope);
  graph.output("nothing", graph.input("", {1}));
}

}  // namespace

int torch(std::string_view bytes) {
  if (bytes.starts_with('{')) {
    return takes([&] {
      const pt2::ExportedProgram program = pt2::parse_program(bytes);
      build_program(Model([&](Graph& graph) { record_bare(graph, program); }), Mode::prediction);
    });
  }
  return takes([&] {
    const lockstep::models::TorchModule module(as_file("model.pt2", bytes));
    module.state_dict();
    build_program(lockstep::models::Architecture(module).model({}), Mode::training);
  });
}

}  // namespace lockstep::fuzz
