// Open MPI tells which library carries its messages, but UCX and libfabric may use TCP themselves.
// So a fabric counts as RDMA only if the process also holds an adapter's device open.
#include "collectives/mpi/fabric.hpp"

#include <algorithm>
#include <array>
#include <fstream>
#include <optional>
#include <string_view>
#include <system_error>
#include <vector>

#include <dlfcn.h>
#include <fmt/core.h>

namespace lockstep::collectives {
namespace {

namespace fs = std::filesystem;

/// A component of Open MPI that can drive an adapter.
struct Driver {
  /// The point-to-point layer that it works under.
  const char* pml;
  const char* framework;
  const char* component;
  std::string_view name;
};

constexpr std::array drivers{
    Driver{"ucx", "pml", "ucx", "UCX"},       Driver{"cm", "mtl", "psm2", "PSM2"},
    Driver{"cm", "mtl", "psm", "PSM"},        Driver{"cm", "mtl", "ofi", "libfabric"},
    Driver{"ob1", "btl", "openib", "openib"}, Driver{"ob1", "btl", "usnic", "usNIC"},
};

/// An adapter with a port that is up.
struct Adapter {
  std::string device;
  /// Such as "InfiniBand".
  std::string network;
};

/// A folder that is missing has no entries.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    entries.push_back(entry->path());
  }
  std::ranges::sort(entries);
  return entries;
}

std::string first_line_of(const fs::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

std::vector<Adapter> active_adapters(const fs::path& root) {
  std::vector<Adapter> adapters;
  for (const fs::path& folder : entries_of(root / "sys/class/infiniband")) {
    const std::string device = folder.filename();
    for (const fs::path& port : entries_of(folder / "ports")) {
      if (!first_line_of(port / "state").ends_with(": ACTIVE")) continue;
      const std::string layer = first_line_of(port / "link_layer");
      // Omni-Path's ports call their link layer InfiniBand too.
      adapters.push_back({device, device.starts_with("hfi1") ? "Omni-Path"
                                  : layer == "InfiniBand"    ? "InfiniBand"
                                  : layer == "Ethernet"      ? "RDMA over Ethernet"
                                                             : "RDMA"});
    }
  }
  // Of several, the libraries take the fastest, which is rarely the Ethernet port.
  std::ranges::stable_partition(
      adapters, [](const Adapter& one) { return !one.network.starts_with("RDMA"); });
  return adapters;
}

/// The network of an adapter whose device this process has open, if there is one.
std::optional<std::string> network_in_use(const std::vector<Adapter>& adapters,
                                          const fs::path& root) {
  std::vector<std::string> devices;
  for (const fs::path& descriptor : entries_of(root / "proc/self/fd")) {
    std::error_code closed;
    const fs::path file = fs::read_symlink(descriptor, closed);
    if (file.native().starts_with("/dev/hfi1")) return "Omni-Path";
    if (file.native().starts_with("/dev/ipath")) return "InfiniBand";
    if (file.native().starts_with("/dev/cxi")) return "Slingshot";
    if (file.parent_path() != "/dev/infiniband") continue;
    devices.push_back(
        first_line_of(root / "sys/class/infiniband_verbs" / file.filename() / "ibdev"));
  }
  const auto open = std::ranges::find_first_of(adapters, devices, {}, &Adapter::device);
  return open != adapters.end() ? std::optional(open->network) : std::nullopt;
}

/// `driver` is the one that has fallen back to TCP, or null if Open MPI uses its own TCP.
std::string remedy_for(const Adapter& adapter, const Driver* driver) {
  if (driver != nullptr) {
    return fmt::format(
        "{} did not open it: check UCX_TLS, UCX_NET_DEVICES and FI_PROVIDER, and that ibv_devinfo "
        "finds the adapter from within a job",
        driver->name);
  }
  if (adapter.network == "Omni-Path") {
    return "Set OMPI_MCA_pml=cm and OMPI_MCA_mtl=psm2, or load an Open MPI that was built with "
           "PSM2";
  }
  return "Set OMPI_MCA_pml=ucx, since Debian's Open MPI turns UCX off. If that fails, load an Open "
         "MPI whose UCX was built with --enable-mt";
}

}  // namespace

bool mpi_has_component(const std::string& framework, const std::string& name) {
  // A component that loses the selection is closed, and its variables go with it. MPI_T would show
  // the same variables, but it first loads all components again.
  using Find = int (*)(const char*, const char*, const char*, const char*);
  const auto find = reinterpret_cast<Find>(dlsym(RTLD_DEFAULT, "mca_base_var_find"));
  return find != nullptr && find(nullptr, framework.c_str(), name.c_str(), "major_version") >= 0;
}

Fabric find_fabric(const HasComponent& has_component, const fs::path& root) {
  const auto chosen = std::ranges::find_if(drivers, [&](const Driver& one) {
    return has_component("pml", one.pml) && has_component(one.framework, one.component);
  });
  const Driver* driver = chosen != drivers.end() ? &*chosen : nullptr;
  const std::vector<Adapter> adapters = active_adapters(root);
  if (driver != nullptr) {
    if (const std::optional<std::string> network = network_in_use(adapters, root)) {
      return {.name = fmt::format("{} ({})", *network, driver->name), .is_rdma = true};
    }
    // ob1 goes on with its own TCP.
    if (std::string_view(driver->pml) == "ob1") driver = nullptr;
  }
  if (driver == nullptr && !(has_component("pml", "ob1") && has_component("btl", "tcp"))) {
    return {.name = "unknown"};
  }
  Fabric fabric{.name = driver != nullptr ? fmt::format("TCP ({})", driver->name) : "TCP"};
  // Many Ethernet adapters offer RDMA on networks that are not set up for it, so those pass.
  if (!adapters.empty() && !adapters.front().network.starts_with("RDMA")) {
    const Adapter& idle = adapters.front();
    fabric.warning = fmt::format("MPI uses TCP, though the {} adapter {} is active. {}",
                                 idle.network, idle.device, remedy_for(idle, driver));
  }
  return fabric;
}

}  // namespace lockstep::collectives
