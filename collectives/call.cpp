#include "collectives/call.hpp"

#include <array>
#include <string_view>

#include <fmt/core.h>

#include "core/text.hpp"

namespace lockstep::collectives {

std::string describe(const Call& call) {
  constexpr std::array<std::string_view, 4> reductions{"sum", "mean", "min", "max"};
  const std::string reduction =
      fmt::format("{}{}", reductions.at(static_cast<std::size_t>(call.reduction)),
                  call.compression == Compression::bf16 ? ", compressed" : "");
  const std::string data = fmt::format("{} {}", format_count(call.count), to_string(call.dtype));
  switch (call.kind) {
    case Kind::all_reduce:
      return fmt::format("all_reduce ({}) of {}", reduction, data);
    case Kind::reduce_scatter:
      return fmt::format("reduce_scatter ({}) of {}", reduction, data);
    case Kind::all_gather:
      if (call.unevenness == 0) return fmt::format("all_gather of {}", data);
      return fmt::format("all_gather of {} in shares with the checksum {:x}", data,
                         call.unevenness);
    case Kind::broadcast:
      return fmt::format("broadcast of {} from rank {}", data, call.root);
    case Kind::barrier:
      return "barrier";
    case Kind::allocate:
      return fmt::format("allocate of {} bytes", format_count(call.count));
    case Kind::finalize:
      break;
  }
  return "finalize";
}

}  // namespace lockstep::collectives
