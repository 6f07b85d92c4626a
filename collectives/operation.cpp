#include "collectives/operation.hpp"

#include <algorithm>
#include <cstddef>

#include "collectives/reduce.hpp"
#include "collectives/verdict.hpp"

namespace lockstep::collectives {

Operation::Operation(Job& job, Adder* adder) : job_(job), adder_(adder) {
  for (auto& transfer : out_.transfers) transfer = job.transport().make_transfer();
  for (auto& transfer : in_.transfers) transfer = job.transport().make_transfer();
}

void Operation::start(const Header& header, void* data) {
  header_ = header;
  data_ = static_cast<std::byte*>(data);
  dtype_ = working_type(call().dtype, call().reduction);
  element_bytes_ = size_of(dtype_);
  out_.started = out_.ended = in_.started = in_.ended = 0;
  greetings_used_ = greetings_ended_ = 0;
  peers_agree_ = false;
  const int ranks = static_cast<int>(job_.hosts().size());
  finished_ = ranks == 1;
  if (finished_) return;

  const std::size_t scratch_bytes = window * static_cast<std::size_t>(call().segment_bytes);
  if (adder_ == nullptr && scratch_.bytes() < scratch_bytes) scratch_ = Buffer::host(scratch_bytes);
  if (call().compression != Compression::none && packing_.bytes() < scratch_bytes) {
    packing_ = Buffer::host(scratch_bytes);
  }
  if (!schedule_.sends.empty()) greet(schedule_.sends.front().to, &schedule_.sends.front());
  greet(around(job_.rank(), 1, ranks));
  for (const Send& send : schedule_.sends) greet(send.to);
  start_sends();
  expect_greeting(around(job_.rank(), -1, ranks));
  for (const Receive& receive : schedule_.receives) expect_greeting(receive.from);
}

bool Operation::advance() {
  if (finished_) return false;
  const auto ended = [&] { return greetings_ended_ + out_.ended + in_.ended; };
  const std::size_t before = ended();

  check_greetings();
  // A bounded amount of work, so that a long collective does not hold up a short one.
  for (std::size_t turn = 0; turn < window; ++turn) {
    while (out_.oldest_done()) ++out_.ended;
    start_sends();
    start_receives();
    if (!apply_receive()) break;
  }
  start_sends();
  finished_ = ended() == greetings_used_ + schedule_.sends.size() + schedule_.receives.size();
  return ended() != before;
}

/// Null if there is one already.
Operation::Greeting* Operation::new_greeting(int peer, bool incoming) {
  for (std::size_t i = 0; i < greetings_used_; ++i) {
    if (greetings_[i]->peer == peer && greetings_[i]->incoming == incoming) return nullptr;
  }
  if (greetings_used_ == greetings_.size()) {
    greetings_.push_back(std::make_unique_for_overwrite<Greeting>());
    greetings_.back()->transfer = job_.transport().make_transfer();
  }
  Greeting& greeting = *greetings_[greetings_used_++];
  greeting.peer = peer;
  greeting.incoming = incoming;
  greeting.pending = true;
  return &greeting;
}

/// Sends the header, and with it the schedule's `first` segment if that is ready and fits.
void Operation::greet(int peer, const Send* first) {
  Greeting* greeting = new_greeting(peer, false);
  if (greeting == nullptr) return;
  Parcel& parcel = greeting->parcel;
  parcel.header = header_;
  parcel.has_segment = first != nullptr && adder_ == nullptr && first->after_receives == 0 &&
                       message_bytes(first->range, first->packed) <= parcel.segment.size();
  std::size_t bytes = offsetof(Parcel, segment);
  if (parcel.has_segment) {
    if (first->packed) {
      pack(bytes_of(first->range).data(), parcel.segment.data(), first->range.size());
    } else {
      std::ranges::copy(bytes_of(first->range), parcel.segment.data());
    }
    bytes += message_bytes(first->range, first->packed);
    out_.started = out_.ended = 1;
  }
  greeting->transfer->send(peer, call().sequence,
                           std::as_bytes(std::span(&parcel, 1)).first(bytes));
}

void Operation::expect_greeting(int peer) {
  if (Greeting* greeting = new_greeting(peer, true)) {
    greeting->transfer->receive(peer, call().sequence,
                                std::as_writable_bytes(std::span(&greeting->parcel, 1)));
  }
}

void Operation::check_greetings() {
  peers_agree_ = true;
  for (std::size_t i = 0; i < greetings_used_; ++i) {
    Greeting& greeting = *greetings_[i];
    if (greeting.pending && greeting.transfer->done()) {
      if (greeting.parcel.header.call != call()) {
        job_.abort(mismatched(header_, greeting.parcel.header, job_.hosts()));
      }
      greeting.pending = false;
      ++greetings_ended_;
    }
    if (greeting.pending && greeting.incoming) peers_agree_ = false;
  }
}

/// The segment that came with the header of `peer`, the first time that it is asked for.
const std::byte* Operation::take_greeting_segment(int peer) {
  for (std::size_t i = 0; i < greetings_used_; ++i) {
    Greeting& greeting = *greetings_[i];
    if (greeting.incoming && greeting.peer == peer && greeting.parcel.has_segment) {
      greeting.parcel.has_segment = false;
      return greeting.parcel.segment.data();
    }
  }
  return nullptr;
}

void Operation::start_sends() {
  for (; out_.started < schedule_.sends.size() && out_.has_room(); ++out_.started) {
    const Send& send = schedule_.sends[out_.started];
    if (in_.ended < send.after_receives) return;
    std::byte* message = bytes_of(send.range).data();
    if (send.packed) {
      std::byte* room = room_for(out_.started, packing_.data());
      pack(message, room, send.range.size());
      message = room;
    }
    out_.next().send(send.to, call().sequence, {message, message_bytes(send.range, send.packed)});
  }
}

void Operation::start_receives() {
  if (!peers_agree_) return;
  for (; in_.started < schedule_.receives.size() && in_.has_room(); ++in_.started) {
    const Receive& receive = schedule_.receives[in_.started];
    const std::byte*& landing = landings_[in_.started % window];
    landing = take_greeting_segment(receive.from);
    if (landing != nullptr) continue;

    if (receive.apply == Apply::store && !receive.packed) {
      // It lands in place, so its range must be free before it may come.
      if (out_.ended < receive.after_sends) return;
      in_.next().receive(receive.from, call().sequence, bytes_of(receive.range));
    } else {
      std::byte* room =
          room_for(in_.started, adder_ != nullptr ? adder_->scratch() : scratch_.data());
      in_.next().receive(receive.from, call().sequence,
                         {room, message_bytes(receive.range, receive.packed)});
      landing = room;
    }
  }
}

/// Applies the oldest receive, if it has arrived and its range is free.
bool Operation::apply_receive() {
  if (!in_.oldest_done()) return false;
  const Receive& receive = schedule_.receives[in_.ended];
  if (out_.ended < receive.after_sends) return false;
  const std::byte* landing = landings_[in_.ended % window];
  if (landing != nullptr && !apply(receive, landing)) return false;
  ++in_.ended;
  return true;
}

/// Says whether the result is there. If not, it is called again with the same arguments.
bool Operation::apply(const Receive& receive, const std::byte* from) {
  const std::span<std::byte> into = bytes_of(receive.range);
  const std::int64_t count = receive.range.size();
  if (adder_ != nullptr) {
    if (!adding_) adder_->add({into.data(), count, dtype_}, from);
    adding_ = !adder_->done();
    return !adding_;
  }
  if (receive.packed) {
    (receive.apply == Apply::store ? unpack : add_packed)(into.data(), from, count);
  } else if (receive.apply == Apply::store) {
    std::copy_n(from, into.size(), into.data());
  } else if (receive.apply == Apply::add) {
    combine({into.data(), into.data(), from, count}, dtype_, call().reduction);
  } else {
    combine({into.data(), from, into.data(), count}, dtype_, call().reduction);
  }
  return true;
}

std::span<std::byte> Operation::bytes_of(Range range) const {
  return {data_ + static_cast<std::size_t>(range.begin) * element_bytes_,
          message_bytes(range, false)};
}

std::size_t Operation::message_bytes(Range range, bool packed) const {
  return static_cast<std::size_t>(range.size()) * (packed ? packed_bytes : element_bytes_);
}

/// Message number n has room n % window.
std::byte* Operation::room_for(std::size_t message, std::byte* rooms) const {
  return rooms + message % window * static_cast<std::size_t>(call().segment_bytes);
}

}  // namespace lockstep::collectives
