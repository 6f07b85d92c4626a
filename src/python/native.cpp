// The module lockstep._native. _native.pyi describes it, and the package's Python is its only user.
#include <array>
#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <lockstep/app/embed.hpp>
#include <lockstep/collectives/mpi_adapter.hpp>
#include <lockstep/core/version.hpp>
#include <lockstep/models/torch_module.hpp>
#include <lockstep/train/saved_weights.hpp>

#include "sources.hpp"

namespace lockstep::python {
namespace {

using Words = std::vector<std::string>;
using Sizes = std::vector<std::int64_t>;
using WithoutGil = py::call_guard<py::gil_scoped_release>;

/// Between calls, a rank may be busy with the script's own work for this long.
constexpr std::chrono::hours between_calls(24);

void check(int code, const char* call) {
  if (code != MPI_SUCCESS) throw Error(std::string(call) + " has failed");
}

DType dtype_named(std::string_view name) {
  for (int code = 0; code <= static_cast<int>(DType::f64); ++code) {
    if (to_string(DType(code)) == name) return DType(code);
  }
  throw Error("there is no element type " + std::string(name));
}

Communicator join_world() {
  int started = 0;
  check(MPI_Initialized(&started), "MPI_Initialized");
  Communicator world = started != 0 ? adopt(MPI_COMM_WORLD) : Communicator::world();
  world.configure({.timeout = between_calls});
  return world;
}

/// Only these ranks of the world call it.
Communicator join_group(const std::vector<int>& ranks, std::int64_t timeout_ms) {
  struct Handles {
    MPI_Group world = MPI_GROUP_NULL;
    MPI_Group members = MPI_GROUP_NULL;
    MPI_Comm communicator = MPI_COMM_NULL;
  };
  const auto release = [](Handles* own) {
    // Nothing can be done about a handle that is not freed.
    if (own->communicator != MPI_COMM_NULL) static_cast<void>(MPI_Comm_free(&own->communicator));
    if (own->members != MPI_GROUP_NULL) static_cast<void>(MPI_Group_free(&own->members));
    if (own->world != MPI_GROUP_NULL) static_cast<void>(MPI_Group_free(&own->world));
  };
  Handles handles;
  const std::unique_ptr<Handles, decltype(release)> owner(&handles, release);
  check(MPI_Comm_group(MPI_COMM_WORLD, &handles.world), "MPI_Comm_group");
  check(
      MPI_Group_incl(handles.world, static_cast<int>(ranks.size()), ranks.data(), &handles.members),
      "MPI_Group_incl");
  check(MPI_Comm_create_group(MPI_COMM_WORLD, handles.members, 0, &handles.communicator),
        "MPI_Comm_create_group");
  const std::chrono::milliseconds timeout(timeout_ms);
  Communicator group = adopt(handles.communicator, timeout);
  group.configure({.timeout = timeout});
  return group;
}

/// Runs a collective on an array's bytes as elements of `dtype`, and lets other threads run.
template <class Call>
void on_elements(const py::buffer& buffer, DType dtype, Call call) {
  const Array array(buffer, /*writable=*/true);
  const py::gil_scoped_release released;
  call(Elements(array.data(), array.bytes() / static_cast<std::int64_t>(size_of(dtype)), dtype));
}

void bind_communicator(py::module_& module) {
  py::enum_<Reduction>(module, "Reduction")
      .value("sum", Reduction::sum)
      .value("mean", Reduction::mean)
      .value("min", Reduction::min)
      .value("max", Reduction::max);
  py::class_<Communicator>(module, "Communicator")
      .def_static("world", &join_world, WithoutGil())
      .def_static("of_ranks", &join_group, WithoutGil())
      .def_static(
          "of_handle", [](MPI_Fint handle) { return adopt(MPI_Comm_f2c(handle)); }, WithoutGil())
      .def_property_readonly("rank", &Communicator::rank)
      .def_property_readonly("size", &Communicator::size)
      .def_property_readonly("hosts", &Communicator::hosts)
      .def("barrier", &Communicator::barrier, WithoutGil())
      .def("finalize", &Communicator::finalize, WithoutGil())
      .def("abort", [](Communicator& self, int code,
                       const std::string& message) { self.abort(ExitCode(code), message); })
      .def("all_reduce",
           [](Communicator& self, const py::buffer& array, std::string_view type, Reduction how) {
             on_elements(array, dtype_named(type),
                         [&](Elements all) { self.all_reduce(all, how); });
           })
      .def("reduce_scatter",
           [](Communicator& self, const py::buffer& array, std::string_view type, Reduction how) {
             on_elements(array, dtype_named(type),
                         [&](Elements all) { self.reduce_scatter(all, how); });
           })
      .def("all_gather",
           [](Communicator& self, const py::buffer& array, const Sizes& bytes) {
             on_elements(array, DType::u8, [&](Elements all) { self.all_gather(all, bytes); });
           })
      .def("broadcast", [](Communicator& self, const py::buffer& array, int root) {
        on_elements(array, DType::u8, [&](Elements all) { self.broadcast(all, root); });
      });
}

void bind_sources(py::module_& module) {
  py::class_<data::Field>(module, "Field")
      .def(py::init(
          [](const std::string& name, bool is_float, const Sizes& shape, std::int64_t classes) {
            return data::Field{name, is_float ? DType::f32 : DType::i32, Shape(shape), classes};
          }))
      .def_readonly("name", &data::Field::name)
      .def_property_readonly("is_float",
                             [](const data::Field& self) { return is_floating(self.dtype); })
      .def_property_readonly("shape", [](const data::Field& self) {
        return Sizes(self.shape.begin(), self.shape.end());
      });
  py::class_<Description>(module, "Description")
      .def(py::init<std::string, std::int64_t, std::vector<data::Field>, std::size_t, bool>());
  using Owned = std::shared_ptr<data::Source>;
  py::class_<data::Source, Owned>(module, "Source")
      .def_static(
          "of_arrays",
          [](const Description& about, const py::list& arrays, std::uint64_t hash) -> Owned {
            return std::make_shared<ArraySource>(about, arrays, hash);
          })
      .def_static("of_function",
                  [](const Description& about, const py::function& read, int threads) -> Owned {
                    return std::make_shared<FunctionSource>(about, read, threads);
                  });
}

py::dict to_dict(const FitResult& fit) {
  constexpr std::array endings{"finished",  "patience", "step", "request",
                               "interrupt", "signal",   "time", "callback"};
  py::dict result;
  result["ending"] = endings.at(static_cast<std::size_t>(fit.ending));
  result["out"] = py::bytes(fit.out.native());
  result["steps"] = fit.steps;
  result["skipped_steps"] = fit.skipped_steps;
  result["examples_seen"] = fit.examples_seen;
  result["train_loss"] = fit.train_loss;
  result["validation"] = fit.validation ? py::cast(fit.validation->metrics) : py::none();
  result["best_step"] = fit.best ? py::cast(fit.best->step) : py::none();
  result["median_step_ms"] = fit.median_step_ms;
  result["examples_per_second"] = fit.examples_per_second;
  return result;
}

/// A command sets its own timeout. Afterwards, the script may take its time again. The heartbeats
/// go on meanwhile, and keep the command's limit.
class CommandScope {
 public:
  explicit CommandScope(Communicator& communicator) : communicator_(communicator) {}
  CommandScope(const CommandScope&) = delete;
  CommandScope& operator=(const CommandScope&) = delete;
  ~CommandScope() {
    communicator_.set_step(-1);
    communicator_.configure(
        {.timeout = between_calls, .heartbeat_timeout = communicator_.options().heartbeat_timeout});
  }

 private:
  Communicator& communicator_;
  py::gil_scoped_release released_;
};

/// The caller keeps the sources alive, so none is destroyed without the GIL.
py::tuple run(Communicator& communicator, const Words& words,
              const std::map<std::string, std::shared_ptr<data::Source>>& sources) {
  const app::Reply reply = [&] {
    const CommandScope scope(communicator);
    return app::run_command(communicator, words, {sources.begin(), sources.end()});
  }();
  return py::make_tuple(py::bytes(reply.text), reply.fit ? to_dict(*reply.fit) : py::dict());
}

py::dict saved_weights(const std::string& run) {
  TensorMap variables = read_saved_weights(run).variables;
  py::dict weights;
  // Each is freed as it is copied, so that the weights are in memory only once.
  while (!variables.empty()) {
    const auto node = variables.extract(variables.begin());
    const TensorView view = node.mapped().view();
    weights[py::str(node.key())] = py::make_tuple(
        to_string(view.dtype), py::bytearray(static_cast<const char*>(view.data), view.bytes()));
  }
  return weights;
}

}  // namespace
}  // namespace lockstep::python

PYBIND11_MODULE(_native, module) {
  using namespace lockstep;
  using namespace lockstep::python;
  const auto& error = py::register_exception<Error>(module, "Error", PyExc_RuntimeError);
  py::register_exception<InputError>(module, "InputError", error);
  bind_communicator(module);
  bind_sources(module);
  module.def("version", [] { return std::string(version()); });
  module.def("operations", &models::TorchModule::operations);
  module.def("check_words", &app::check_words);
  module.def("fields_of", &app::fields_of, WithoutGil());
  module.def("run", &python::run);
  module.def("saved_weights", &saved_weights);
}
