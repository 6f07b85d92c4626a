// A message costs the sender's core time, waits its turn on its connection, flows through the
// network, is under way for the rest of the latency, and costs the receiver's core time. A send
// ends at once, as into a socket's buffer. Within a host only the cores' time counts, and work in a
// window takes none: the plan has what was measured of it.
#include "bench/replay/cluster.hpp"

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "bench/replay/fat_tree.hpp"
#include "collectives/algorithms.hpp"
#include "collectives/schedule_runner.hpp"
#include "core/fail.hpp"

namespace lockstep::replay {
namespace {

using namespace collectives;  // NOLINT(google-build-using-namespace)

struct Message {
  int from = 0;
  int to = 0;
  std::uint64_t tag = 0;
  std::size_t bytes = 0;
  /// All elements are zeros, so only as much is carried as a collective's header takes.
  std::array<std::byte, 128> head{};
};
static_assert(sizeof(CallInfo) < sizeof(Message::head));

class Rank;

/// What all ranks share.
struct World {
  const Cluster& cluster;
  std::span<const Action> plan;
  std::vector<std::string> hosts;
  Topology topology{hosts};
  FatTree network{topology.hosts(), cluster.spines, cluster.link_rate};
  /// The elements of every collective on every rank.
  std::vector<std::byte> zeros;
  std::vector<std::unique_ptr<Rank>> ranks;
  Outcome outcome;
};

/// One rank's part in one collective.
struct Part {
  const Call* call = nullptr;
  /// It exists only while the part's messages move.
  std::unique_ptr<ScheduleRunner> runner;
  std::deque<Message> inbox;
  /// How many ranks of the host have made the call, and how many have ended their messages.
  int arrived = 0;
  int ended = 0;
  bool has_ended = false;
  /// Whether the host's ranks hand the result round in their window, and so end together.
  bool has_levels = false;
  /// Whether anything has happened since it last could not move.
  bool has_news = false;
};

class Rank final : public Job, public Transport {
 public:
  Rank(World& world, int rank)
      : world_(world),
        rank_(rank),
        host_(world.topology.members(world.topology.host_of(rank))),
        parts_(std::ranges::count(world.plan, Action::Kind::start, &Action::kind)) {}

  bool has_finished() const { return next_ == world_.plan.size(); }

  /// Makes the rank act at that time, or as soon after as its core is free.
  void wake(double time) {
    time = std::max(time, core_free_);
    if (wakes_at_ >= 0 && wakes_at_ <= time) return;
    wakes_at_ = time;
    world_.network.at(time, [this, time] {
      if (wakes_at_ != time) return;
      wakes_at_ = -1;
      if (core_free_ > time) return wake(core_free_);
      core_free_ = time;
      act();
    });
  }

  int rank() const override { return rank_; }
  const std::vector<std::string>& hosts() const override { return world_.hosts; }
  Transport& transport() override { return *this; }
  SharedMemory& shared_memory() override { fail("a replay maps no memory."); }
  StatusBoard& board() override { return board_; }
  [[noreturn]] void abort(const Failure& failure) override { fail("{}", failure.text); }
  std::string_view name() const override { return "SimGrid"; }
  std::unique_ptr<Transfer> make_transfer() override { return std::make_unique<Endpoint>(*this); }

 private:
  class Endpoint final : public Transfer {
   public:
    explicit Endpoint(Rank& rank) : rank_(rank) {}

    void send(int to, std::uint64_t tag, std::span<const std::byte> bytes) override {
      Message message{rank_.rank_, to, tag, bytes.size()};
      std::copy_n(bytes.data(), std::min(bytes.size(), message.head.size()), message.head.data());
      rank_.post(message);
    }

    void receive(int from, std::uint64_t tag, std::span<std::byte> bytes) override {
      from_ = from;
      into_ = bytes;
      inbox_ = &rank_.part_of(tag).inbox;
    }

    bool done() override {
      if (inbox_ == nullptr) return true;
      const auto message = std::ranges::find(*inbox_, from_, &Message::from);
      if (message == inbox_->end()) return false;
      std::ranges::fill(into_.first(message->bytes), std::byte());
      std::copy_n(message->head.data(), std::min(message->bytes, message->head.size()),
                  into_.data());
      rank_.charge(*message);
      std::exchange(inbox_, nullptr)->erase(message);
      return true;
    }

   private:
    Rank& rank_;
    int from_ = 0;
    std::span<std::byte> into_;
    std::deque<Message>* inbox_ = nullptr;
  };

  Part& part_of(std::uint64_t sequence) { return parts_.at(sequence - 1); }

  /// Polls once, and then follows the plan until it has to wait.
  void act() {
    const bool spare = world_.cluster.spare_core;
    const double now = core_free_;
    const bool moved = poll();
    // A spare core leaves the plan's own time alone.
    double time = spare ? now : core_free_;
    bool waits = false;
    while (!has_finished() && !waits && computes_until_ <= time) {
      const Action& action = world_.plan[next_];
      if (action.kind == Action::Kind::compute) {
        computes_until_ = time + action.seconds;
        if (!spare) core_free_ = computes_until_;
      } else if (action.kind == Action::Kind::start) {
        start(action.call);
        if (!spare) time = core_free_;
      } else if (action.kind == Action::Kind::wait) {
        waits = !is_finished(part_of(action.call.sequence));
      } else {
        double& mark = world_.outcome.marks.at(marks_++);
        mark = std::max(mark, time);
      }
      if (!waits) ++next_;
    }
    if (moved) wake(core_free_);
    if (!has_finished() && !waits) wake(computes_until_);
  }

  /// Advances every started collective once, and says whether any has moved.
  bool poll() {
    bool moved = false;
    for (Part* part : started_) moved |= advance(*part);
    std::erase_if(started_, [](const Part* part) { return part->has_ended; });
    return moved;
  }

  void start(const Call& call) {
    Part& part = part_of(call.sequence);
    part.call = &call;
    started_.push_back(&part);
    tell_host(call.sequence, &Part::arrived);
    advance(part);
  }

  bool advance(Part& part) {
    if (part.has_ended || part.arrived < std::ssize(host_) || !part.has_news) return false;
    if (!part.runner) {
      const Method method = choose_method(*part.call, rank_, world_.topology, false);
      part.has_levels = method.has_levels();
      if (part.has_levels && world_.topology.hosts() == 1) return end(part);
      part.runner = std::make_unique<ScheduleRunner>(*this);
      write_schedule(method, world_.topology, /*with_window=*/true, part.runner->schedule());
      part.runner->start({*part.call, -1, rank_}, world_.zeros.data());
    }
    part.has_news = part.runner->advance();
    return part.runner->finished() ? end(part) : part.has_news;
  }

  bool end(Part& part) {
    part.runner.reset();
    part.has_ended = true;
    tell_host(part.call->sequence, &Part::ended);
    return true;
  }

  bool is_finished(const Part& part) const {
    return part.has_ended && (!part.has_levels || part.ended == std::ssize(host_));
  }

  /// Counts this rank in, as the ranks of a host do in their window.
  void tell_host(std::uint64_t sequence, int Part::*counter) {
    const auto count_in = [=](Rank& rank) {
      Part& part = rank.part_of(sequence);
      part.has_news = true;
      if (++(part.*counter) == std::ssize(rank.host_)) rank.wake(rank.world_.network.now());
    };
    count_in(*this);
    if (host_.size() == 1) return;
    world_.network.at(core_free_, [this, count_in] {
      for (const int other : host_) {
        if (other != rank_) count_in(*world_.ranks[other]);
      }
    });
  }

  /// Each end pays half.
  void charge(const Message& message) {
    const Cluster& cluster = world_.cluster;
    core_free_ +=
        (cluster.message_cost + static_cast<double>(message.bytes) / cluster.core_rate) / 2;
  }

  void post(const Message& message) {
    ++world_.outcome.messages;
    charge(message);
    world_.network.at(core_free_, [this, message] {
      if (std::ranges::binary_search(host_, message.to)) return arrive(message);
      std::deque<Message>& connection = connections_[message.to];
      connection.push_back(message);
      if (connection.size() == 1) move_first(connection);
    });
  }

  /// A connection carries one message after the other, but does not wait for their arrival. So the
  /// latency is added here, and is not the links'.
  void move_first(std::deque<Message>& connection) {
    const Message& first = connection.front();
    const Topology& topology = world_.topology;
    FatTree& network = world_.network;
    network.move(topology.host_of(rank_), topology.host_of(first.to), first.bytes, [&, this] {
      const double under_way = world_.cluster.latency - world_.cluster.message_cost;
      network.at(network.now() + under_way, [this, sent = connection.front()] { arrive(sent); });
      connection.pop_front();
      if (!connection.empty()) move_first(connection);
    });
  }

  void arrive(const Message& message) {
    Rank& receiver = *world_.ranks[message.to];
    Part& part = receiver.part_of(message.tag);
    part.inbox.push_back(message);
    part.has_news = true;
    receiver.wake(world_.network.now());
  }

  World& world_;
  /// Nothing reads it, since a replay has no watchdog.
  StatusBoard board_;
  int rank_;
  /// The ranks of its host.
  std::span<const int> host_;
  std::vector<Part> parts_;
  std::vector<Part*> started_;
  /// The messages that wait or flow to each rank of another host.
  std::map<int, std::deque<Message>> connections_;
  std::size_t next_ = 0;
  std::size_t marks_ = 0;
  double computes_until_ = 0;
  /// When the core that moves the messages is free. It runs ahead of the network's clock.
  double core_free_ = 0;
  /// It is negative while the rank sleeps.
  double wakes_at_ = -1;
};

}  // namespace

Outcome simulate(const Cluster& cluster, std::span<const Action> plan) {
  std::vector<std::string> hosts;
  for (int rank = 0; rank < cluster.ranks; ++rank) {
    hosts.push_back(std::to_string(rank / cluster.ranks_per_host));
  }
  World world{cluster, plan, std::move(hosts)};
  for (const Action& action : plan) {
    const std::size_t bytes = action.call.count * size_of(action.call.dtype);
    world.zeros.resize(std::max(world.zeros.size(), bytes));
    if (action.kind == Action::Kind::mark) world.outcome.marks.push_back(0);
  }
  for (int rank = 0; rank < cluster.ranks; ++rank) {
    world.ranks.emplace_back(std::make_unique<Rank>(world, rank))->wake(0);
  }
  world.network.run();
  if (!std::ranges::all_of(world.ranks, &Rank::has_finished)) fail("the ranks are in a deadlock.");
  return world.outcome;
}

}  // namespace lockstep::replay
