// The heartbeats, on a simulated clock and network.
#include "collectives/failure_detector.hpp"

#include <deque>
#include <map>
#include <set>

#include "support/catch.hpp"

namespace lockstep::collectives {
namespace {

using namespace std::chrono_literals;

/// The bytes on their way from one rank to another.
using Links = std::map<std::pair<int, int>, std::deque<std::byte>>;

class Port final : public Transport {
 public:
  Port(Links& links, int rank) : links_(links), rank_(rank) {}
  std::string_view name() const override { return "simulation"; }
  std::unique_ptr<Transfer> make_transfer() override { return std::make_unique<Message>(*this); }

 private:
  class Message final : public Transfer {
   public:
    explicit Message(Port& port) : port_(port) {}
    void send(int to, std::uint64_t /*tag*/, std::span<const std::byte> bytes) override {
      port_.links_[{port_.rank_, to}].push_back(bytes[0]);
    }
    void receive(int from, std::uint64_t /*tag*/, std::span<std::byte> bytes) override {
      link_ = &port_.links_[{from, port_.rank_}];
      into_ = bytes.data();
    }
    bool done() override {
      if (link_ == nullptr) return true;
      if (link_->empty()) return false;
      *into_ = link_->front();
      link_->pop_front();
      return true;
    }

   private:
    Port& port_;
    std::deque<std::byte>* link_ = nullptr;
    std::byte* into_ = nullptr;
  };

  Links& links_;
  int rank_;
};

/// Pairs of a rank and a neighbour that it has found silent.
using Alarms = std::set<std::pair<int, int>>;

struct Ring {
  explicit Ring(int ranks) {
    for (int rank = 0; rank < ranks; ++rank) {
      detectors.emplace_back(ports.emplace_back(links, rank), rank, ranks, news.now);
    }
  }

  /// Polls the ranks that are not stopped, as often as their watchdogs would.
  Alarms run(std::chrono::milliseconds time, const std::set<int>& stopped = {}) {
    Alarms alarms;
    for (; time > 0ms; time -= 100ms) {
      news.now += 100ms;
      for (int rank = 0; rank < std::ssize(detectors); ++rank) {
        if (stopped.contains(rank)) continue;
        news.warned = warned.erase(rank) > 0;
        for (const int silent : detectors[rank].poll(news)) alarms.emplace(rank, silent);
      }
    }
    return alarms;
  }

  FailureDetector::News news{.limit = CommunicatorOptions{}.heartbeat_timeout};
  std::set<int> warned;
  Links links;
  std::deque<Port> ports;
  std::deque<FailureDetector> detectors;
};

TEST_CASE("lost ranks are noticed by the two beside them, and no rank talks to more than two") {
  Ring ring(48);
  CHECK(ring.run(20s).empty());
  CHECK(ring.links.size() == 2 * 48);
  CHECK(ring.run(13s, {0, 1, 2}).empty());
  CHECK(ring.run(3s, {0, 1, 2}) == Alarms{{3, 2}, {47, 0}});
}

TEST_CASE("a short pause of one rank, or any pause of all, raises no alarm") {
  Ring ring(GENERATE(2, 3));
  CHECK(ring.run(13s, {1}).empty());
  CHECK(ring.run(2s).empty());
  ring.news.now += 24h;
  // mpirun resumes them with the signal of its warning, and not all at one moment.
  ring.warned = {0, 1, 2};
  CHECK(ring.run(5s, {1}).empty());
  CHECK(ring.run(20s).empty());
}

TEST_CASE("heartbeats may queue behind data for as long as that keeps arriving") {
  Ring ring(2);
  ring.news.data_moved = true;
  CHECK(ring.run(60s, {1}).empty());
  ring.news.data_moved = false;
  CHECK(ring.run(4s, {1}) == Alarms{{0, 1}});
}

TEST_CASE("after the launcher's warning, a dead rank is noticed at once, and a living one not") {
  Ring ring(4);
  CHECK(ring.run(1500ms).empty());
  // The other hosts have not had theirs yet.
  ring.warned = {1};
  CHECK(ring.run(600ms, {2}) == Alarms{{1, 2}});
  ring.run(5s);
  CHECK(ring.run(5s, {2}).empty());
}

}  // namespace
}  // namespace lockstep::collectives
