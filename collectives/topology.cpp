#include "collectives/topology.hpp"

#include <array>
#include <climits>
#include <string_view>
#include <unordered_map>

#include <unistd.h>

#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep::collectives {

Topology::Topology(std::span<const std::string> names) {
  std::unordered_map<std::string_view, int> numbers;
  for (const std::string& name : names) {
    const int rank = ranks();
    const int host = numbers.try_emplace(name, hosts()).first->second;
    if (host == hosts()) members_.emplace_back();
    seats_.push_back({host, ranks_on(host)});
    members_[static_cast<std::size_t>(host)].push_back(rank);
  }
}

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  if (gethostname(name.data(), name.size()) != 0) {
    fail("cannot read the host's name: {}.", describe_errno());
  }
  return name.data();
}

}  // namespace lockstep::collectives
