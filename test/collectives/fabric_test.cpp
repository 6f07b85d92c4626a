// Finding the fabric, on made-up trees of /sys and /proc.
#include "collectives/mpi/fabric.hpp"

#include <filesystem>
#include <set>
#include <string>

#include "support/catch.hpp"
#include "support/temp_dir.hpp"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;
using collectives::Fabric;

class Node {
 public:
  void add_adapter(const std::string& device, const std::string& link_layer,
                   const std::string& state = "4: ACTIVE") {
    const std::string port = "sys/class/infiniband/" + device + "/ports/1/";
    const std::string verbs = "sys/class/infiniband_verbs/uverbs" + std::to_string(adapters_++);
    fs::create_directories(root_ / port);
    fs::create_directories(root_ / verbs);
    root_.write(port + "state", state + '\n');
    root_.write(port + "link_layer", link_layer + '\n');
    root_.write(verbs + "/ibdev", device + '\n');
  }

  void hold_open(const fs::path& device) {
    fs::create_directories(root_ / "proc/self/fd");
    fs::create_symlink(device, root_ / "proc/self/fd" / std::to_string(descriptors_++));
  }

  /// `chosen` are Open MPI's components, such as "pml/ucx". It keeps its TCP whatever it uses.
  Fabric fabric(std::set<std::string> chosen) const {
    chosen.insert("btl/tcp");
    const auto has = [&](const std::string& framework, const std::string& name) {
      return chosen.contains(framework + '/' + name);
    };
    return collectives::find_fabric(has, root_.path());
  }

 private:
  TempDir root_;
  int adapters_ = 0;
  int descriptors_ = 0;
};

TEST_CASE("TCP is no fault on a node without a faster network") {
  Node node;
  const auto check = [&] {
    const Fabric fabric = node.fabric({"pml/ob1"});
    CHECK(fabric.name == "TCP");
    CHECK(!fabric.is_rdma);
    CHECK(fabric.warning.empty());
  };
  check();
  node.add_adapter("mlx5_0", "InfiniBand", "1: DOWN");
  node.add_adapter("mlx5_1", "Ethernet");
  check();
  CHECK(node.fabric({"pml/cm", "mtl/ofi"}).name == "TCP (libfabric)");
  CHECK(node.fabric({"pml/other"}).name == "unknown");
}

TEST_CASE("TCP on an InfiniBand node is met with what mends it") {
  Node node;
  node.add_adapter("mlx5_0", "Ethernet");
  node.add_adapter("mlx5_1", "InfiniBand");
  CHECK_THAT(node.fabric({"pml/ob1"}).warning,
             mentions("InfiniBand adapter mlx5_1") && mentions("OMPI_MCA_pml=ucx"));
  const Fabric over_tcp = node.fabric({"pml/ucx"});
  CHECK(over_tcp.name == "TCP (UCX)");
  CHECK(!over_tcp.is_rdma);
  CHECK_THAT(over_tcp.warning, mentions("UCX_TLS"));

  // NCCL, or the program that embeds us, may have the adapter open while MPI does not use it.
  node.hold_open("/dev/infiniband/uverbs1");
  CHECK(node.fabric({"pml/ob1"}).name == "TCP");
  CHECK(!node.fabric({"pml/ob1"}).warning.empty());
}

TEST_CASE("a fabric is named for the adapter that MPI's library has open") {
  Node node;
  node.add_adapter("mlx5_0", "Ethernet");
  node.add_adapter("mlx5_1", "InfiniBand");
  node.hold_open("/dev/null");
  node.hold_open("/dev/infiniband/uverbs0");
  CHECK(node.fabric({"pml/ucx"}).name == "RDMA over Ethernet (UCX)");
  node.hold_open("/dev/infiniband/uverbs1");
  const Fabric fabric = node.fabric({"pml/ucx"});
  CHECK(fabric.name == "InfiniBand (UCX)");
  CHECK(fabric.is_rdma);
  CHECK(fabric.warning.empty());
  CHECK(node.fabric({"pml/ob1", "btl/openib"}).name == "InfiniBand (openib)");

  Node omni_path;
  omni_path.add_adapter("hfi1_0", "InfiniBand");
  CHECK_THAT(omni_path.fabric({"pml/ob1"}).warning, mentions("OMPI_MCA_mtl=psm2"));
  omni_path.hold_open("/dev/hfi1_0");
  CHECK(omni_path.fabric({"pml/cm", "mtl/psm2"}).name == "Omni-Path (PSM2)");
}

}  // namespace
}  // namespace lockstep::test
