#include "collectives/device_rig.hpp"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <latch>
#include <string>
#include <vector>

#include "core/fail.hpp"

namespace lockstep::test {
namespace {

constexpr std::size_t arena_bytes = 32 << 10;

/// A sum's place in the arena.
struct Piece {
  std::size_t offset;
  std::int64_t count;
  DType dtype;
  bool urgent;
  ReduceOptions options = {};
};

constexpr std::array<Piece, 13> pieces{
    {{0, 1001, DType::f32, false},
     {4096, 1, DType::f32, false},
     {4160, 3, DType::f64, true},
     {8192, 0, DType::f32, false},
     {8192, 333, DType::f64, false},
     {12288, 0, DType::f64, true},
     {12288, 131, DType::f32, true},
     {16384, 47, DType::f32, false},
     {20480, 301, DType::f32, false, {true}},
     {22528, 2, DType::f32, false, {true}},
     {22592, 0, DType::f32, false, {true}},
     {22592, 211, DType::f32, false, {false, Compression::bf16}},
     {24576, 173, DType::f32, false, {true, Compression::bf16}}}};

/// Not whole, so that the order of a sum shows in its bits.
double value(std::size_t byte, int rank, int step) {
  return 1 + static_cast<double>((byte * 31 + rank * 17 + step * 7) % 101) / 7;
}

/// Calls `visit` with each element of the pieces, where it lies, and its piece.
void for_elements(std::byte* arena, const auto& visit) {
  for (const Piece& piece : pieces) {
    for (std::int64_t i = 0; i < piece.count; ++i) {
      const std::size_t byte = piece.offset + i * size_of(piece.dtype);
      if (piece.dtype == DType::f32) visit(*reinterpret_cast<float*>(arena + byte), byte, piece);
      if (piece.dtype == DType::f64) visit(*reinterpret_cast<double*>(arena + byte), byte, piece);
    }
  }
}

/// Spoils all but this rank's share of each scattered piece, which only the gather can then mend.
void enqueue_gathers(DeviceRank& rank, const Buffer& input) {
  for (const Piece& piece : pieces) {
    if (!piece.options.scatter) continue;
    const Range own = rank.route->share(piece.count);
    for (const Range others : {Range{0, own.begin}, Range{own.end, piece.count}}) {
      const std::size_t byte = piece.offset + others.begin * sizeof(float);
      rank.stream->copy(rank.arena.data() + byte, input.data() + byte,
                        others.size() * sizeof(float));
    }
    rank.route->start_gather({rank.arena.data() + piece.offset, piece.count, piece.dtype},
                             *rank.stream);
  }
  rank.route->join(*rank.stream);
}

/// Each piece arrives just before its sum, and leaves as soon as it may.
void enqueue_step(DeviceRank& rank, const Buffer& input, const Buffer& output) {
  const auto copy = [&](const Piece& piece, const Buffer& to, const Buffer& from) {
    rank.stream->copy(to.data() + piece.offset, from.data() + piece.offset,
                      piece.count * size_of(piece.dtype));
  };
  rank.route->join(*rank.stream);  // With nothing to join.
  for (const Piece& piece : pieces) {
    copy(piece, rank.arena, input);
    const Elements elements{rank.arena.data() + piece.offset, piece.count, piece.dtype};
    if (piece.urgent) {
      rank.route->all_reduce(elements, *rank.stream);
      copy(piece, output, rank.arena);
    } else {
      rank.route->start(elements, piece.options, *rank.stream);
    }
    // Ranks need not poll alike, and may use the communicator meanwhile.
    if (rank.world.rank() % 2 == 0) rank.route->poll();
    if (piece.count == 333) rank.world.barrier();
  }
  rank.route->join(*rank.stream);
  enqueue_gathers(rank, input);
  for (const Piece& piece : pieces) {
    if (!piece.urgent) copy(piece, output, rank.arena);
  }
}

/// Relative to the sum. Each message of a compressed one is rounded.
double tolerance(const Piece& piece, int ranks) {
  if (piece.options.compression == Compression::bf16) return ranks * 0x1p-8;
  return piece.dtype == DType::f32 ? 1e-6 : 1e-14;
}

bool is_bf16(double number) {
  return (std::bit_cast<std::uint32_t>(static_cast<float>(number)) & 0xFFFFU) == 0;
}

void check_step(Communicator& world, const Buffer& output, int step) {
  for_elements(output.data(), [&](double got, std::size_t byte, const Piece& piece) {
    // A share need not travel once it is summed, but a whole sum does.
    const bool rounded = piece.options.compression == Compression::bf16 && !piece.options.scatter;
    if (rounded && world.size() > 1 && !is_bf16(got)) fail("byte {} did not travel as bf16", byte);
    double expected = 0;
    for (int rank = 0; rank < world.size(); ++rank) expected += value(byte, rank, step);
    if (std::abs(got - expected) <= expected * tolerance(piece, world.size())) return;
    fail("step {}, byte {}: rank {} has {}, not {}", step, byte, world.rank(), got, expected);
  });
  const std::string own(output.as<char>(), output.bytes());
  if (world.broadcast_text(own) != own) fail("rank {} has other bits than rank 0", world.rank());
}

}  // namespace

DeviceRank::DeviceRank(Communicator& communicator, const RouteUnderTest& kind)
    : world(communicator),
      options{.seed = static_cast<std::uint64_t>(world.rank() + 10 * world.size()),
              .kind = kind.device,
              .readable = kind.readable,
              .checks_alignment = true},
      device(make_delayed_device(options)),
      stream(device->make_stream()) {
  world.configure(kind.options);
  route = kind.make(world, *device);
  arena = route->allocate(arena_bytes);
}

DeviceRank::~DeviceRank() {
  if (std::uncaught_exceptions() > 0 && route) route->abandon();
  stream->synchronize();
}

void DeviceRank::finish() {
  const auto event = device->make_event();
  stream->record(*event);
  route->wait(*event);
}

void exercise_route(Communicator& world, const RouteUnderTest& kind) {
  const Buffer input = Buffer::host(arena_bytes);
  const Buffer output = Buffer::host(arena_bytes);
  DeviceRank rank(world, kind);
  std::unique_ptr<CapturedGraph> recording;
  for (int step = 0; step < 3; ++step) {
    for_elements(input.data(), [&]<class T>(T& element, std::size_t byte, const Piece& /*piece*/) {
      element = static_cast<T>(value(byte, world.rank(), step));
    });
    const int creations = rank.options.log->creations;
    const auto enqueue = [&] { enqueue_step(rank, input, output); };
    if (step == 1 && rank.route->capturable())
      recording = rank.route->capture(*rank.stream, enqueue);
    recording ? recording->replay(*rank.stream) : enqueue();
    if (step > 0 && rank.options.log->creations != creations) fail("step {} is not steady", step);
    rank.finish();
    check_step(world, output, step);
  }
  if (rank.options.log->synchronizations != 0) fail("a sum blocked on a stream");
}

void exercise_route(int ranks, const RouteUnderTest& kind) {
  run_on_threads(ranks, [&](Communicator& world) { exercise_route(world, kind); });
}

void stall_route(int culprit, const RouteUnderTest& kind) {
  std::latch ready(3);
  std::latch others_gave_up(2);
  run_on_threads(3, [&](Communicator& world) {
    DeviceRank rank(world, kind);
    world.set_step(world.rank() == culprit ? 4 : 5);
    ready.arrive_and_wait();
    if (world.rank() == culprit) return others_gave_up.wait();
    CommunicatorOptions impatient = kind.options;
    impatient.timeout = std::chrono::milliseconds(300);
    world.configure(impatient);
    try {
      rank.route->start({rank.arena.data(), 10, DType::f32}, {}, *rank.stream);
      rank.route->join(*rank.stream);
      rank.finish();
    } catch (const Error&) {
      others_gave_up.count_down();
      throw;
    }
  });
}

}  // namespace lockstep::test
