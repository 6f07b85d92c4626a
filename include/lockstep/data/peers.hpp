#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::data {

/// The ranks that open a data set together. By default there is only the caller.
struct Peers {
  int rank = 0;
  /// The host name of every rank.
  std::vector<std::string> hosts{"localhost"};
  /// Returns every rank's bytes, in the order of the ranks. All ranks call it together.
  std::function<std::vector<std::string>(std::string_view)> all_gather =
      [](std::string_view bytes) { return std::vector{std::string(bytes)}; };

  int ranks() const { return static_cast<int>(hosts.size()); }

  /// Returns the ranks of a communicator, which must outlive the result.
  template <class Communicator>
  static Peers of(Communicator& communicator) {
    return {communicator.rank(), communicator.hosts(), [&communicator](std::string_view bytes) {
              return communicator.all_gather_text(bytes);
            }};
  }
};

}  // namespace lockstep::data
