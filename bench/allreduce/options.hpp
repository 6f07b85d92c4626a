#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/collectives/communicator.hpp>

namespace lockstep::bench {

struct Algorithm {
  std::string name;
  Collective collective = Collective::automatic;
};

/// What bench_allreduce was asked for.
struct Options {
  std::vector<std::int64_t> bytes{1 << 10, 8 << 10, 64 << 10, 1 << 20, 16 << 20};
  std::vector<Algorithm> algorithms;
  DType dtype = DType::f32;
  Compression compression = Compression::none;
  std::int64_t segment_bytes = 0;
  std::int64_t rounds = 7;
  /// How long an algorithm runs in one round.
  std::chrono::milliseconds turn{20};
  bool cuda = false;
  bool ordinary_memory = false;
  bool refill = false;
  bool json = false;
  bool help = false;
};

inline constexpr std::string_view usage = R"(Usage: mpirun -np N bench_allreduce [OPTIONS]

Times an in-place sum over all ranks, and checks it. The algorithms take turns, and a time is the
median over the rounds of the slowest rank's mean.

  --bytes N,N,...       sizes, such as 1024,64K,16M [1K,8K,64K,1M,16M]
  --algorithms A,A,...  of auto, ring, shared, mpi and nccl [auto,ring,mpi, and nccl on GPUs].
                        On CPUs, mpi is a plain call of MPI_Allreduce
  --device cpu|cuda     where the elements lie [cpu]
  --memory window|heap  from Communicator::allocate, or ordinary memory [window]
  --dtype TYPE          f32, f64, bf16, i32, i64 or u8 [f32]
  --compress none|bf16  how f32 travels; MPI_Allreduce never compresses [none]
  --segment-bytes N     the most bytes in one message [what suits the hosts]
  --refill              write the elements anew before each sum, as backward does
  --rounds N            [7]
  --turn-ms N           how long an algorithm runs in one round [20]
  --json                print a list of objects in place of the table
)";

/// Throws InputError for a command line that makes no sense.
Options parse_options(int argc, char** argv);

}  // namespace lockstep::bench
