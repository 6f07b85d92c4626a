#include "collectives/schedule_runner.hpp"

#include <algorithm>
#include <cstddef>

#include "collectives/failure.hpp"
#include "collectives/reduce.hpp"

namespace lockstep::collectives {

ScheduleRunner::ScheduleRunner(Job& job, Adder* adder) : job_(job), adder_(adder) {
  for (auto& transfer : out_.transfers) transfer = job.transport().make_transfer();
  for (auto& transfer : in_.transfers) transfer = job.transport().make_transfer();
}

void ScheduleRunner::start(const CallInfo& info, void* data) {
  info_ = info;
  data_ = static_cast<std::byte*>(data);
  dtype_ = working_type(call().dtype, call().reduction);
  element_bytes_ = size_of(dtype_);
  out_.started = out_.ended = in_.started = in_.ended = 0;
  handshakes_used_ = handshakes_ended_ = 0;
  peers_agree_ = false;
  const int ranks = static_cast<int>(job_.hosts().size());
  finished_ = ranks == 1;
  if (finished_) return;

  const std::size_t scratch_bytes = max_in_flight * static_cast<std::size_t>(call().segment_bytes);
  if (adder_ == nullptr && scratch_.bytes() < scratch_bytes) scratch_ = Buffer::host(scratch_bytes);
  if (call().compression != Compression::none && compressed_.bytes() < scratch_bytes) {
    compressed_ = Buffer::host(scratch_bytes);
  }
  if (!schedule_.sends.empty())
    send_handshake(schedule_.sends.front().to, &schedule_.sends.front());
  send_handshake(around(job_.rank(), 1, ranks));
  for (const Send& send : schedule_.sends) send_handshake(send.to);
  start_sends();
  expect_handshake(around(job_.rank(), -1, ranks));
  for (const Receive& receive : schedule_.receives) expect_handshake(receive.from);
}

bool ScheduleRunner::advance() {
  if (finished_) return false;
  const auto ended = [&] { return handshakes_ended_ + out_.ended + in_.ended; };
  const std::size_t before = ended();

  check_handshakes();
  // The work of one call is bounded, so that a long collective does not hold up a short one.
  for (std::size_t turn = 0; turn < max_in_flight; ++turn) {
    while (out_.oldest_done()) ++out_.ended;
    start_sends();
    start_receives();
    if (!apply_receive()) break;
  }
  start_sends();
  finished_ = ended() == handshakes_used_ + schedule_.sends.size() + schedule_.receives.size();
  return ended() != before;
}

/// Returns null if this peer already has a handshake in this direction.
ScheduleRunner::Handshake* ScheduleRunner::new_handshake(int peer, bool incoming) {
  for (std::size_t i = 0; i < handshakes_used_; ++i) {
    if (handshakes_[i]->peer == peer && handshakes_[i]->incoming == incoming) return nullptr;
  }
  if (handshakes_used_ == handshakes_.size()) {
    handshakes_.push_back(std::make_unique_for_overwrite<Handshake>());
    handshakes_.back()->transfer = job_.transport().make_transfer();
  }
  Handshake& handshake = *handshakes_[handshakes_used_++];
  handshake.peer = peer;
  handshake.incoming = incoming;
  handshake.pending = true;
  return &handshake;
}

/// Sends the header, and with it the schedule's `first` segment if that is ready and fits.
void ScheduleRunner::send_handshake(int peer, const Send* first) {
  Handshake* handshake = new_handshake(peer, false);
  if (handshake == nullptr) return;
  Header& header = handshake->header;
  header.info = info_;
  header.has_segment = first != nullptr && adder_ == nullptr && first->after_receives == 0 &&
                       message_bytes(first->range, first->compressed) <= header.segment.size();
  std::size_t bytes = offsetof(Header, segment);
  if (header.has_segment) {
    if (first->compressed) {
      compress(bytes_of(first->range).data(), header.segment.data(), first->range.size());
    } else {
      std::ranges::copy(bytes_of(first->range), header.segment.data());
    }
    bytes += message_bytes(first->range, first->compressed);
    out_.started = out_.ended = 1;
  }
  handshake->transfer->send(peer, call().sequence,
                            std::as_bytes(std::span(&header, 1)).first(bytes));
}

void ScheduleRunner::expect_handshake(int peer) {
  if (Handshake* handshake = new_handshake(peer, true)) {
    handshake->transfer->receive(peer, call().sequence,
                                 std::as_writable_bytes(std::span(&handshake->header, 1)));
  }
}

void ScheduleRunner::check_handshakes() {
  peers_agree_ = true;
  for (std::size_t i = 0; i < handshakes_used_; ++i) {
    Handshake& handshake = *handshakes_[i];
    if (handshake.pending && handshake.transfer->done()) {
      if (handshake.header.info.call != call()) {
        job_.abort(mismatched(info_, handshake.header.info, job_.hosts()));
      }
      handshake.pending = false;
      ++handshakes_ended_;
    }
    if (handshake.pending && handshake.incoming) peers_agree_ = false;
  }
}

/// Returns the segment that came with the header of `peer`, but only on the first call.
const std::byte* ScheduleRunner::take_header_segment(int peer) {
  for (std::size_t i = 0; i < handshakes_used_; ++i) {
    Handshake& handshake = *handshakes_[i];
    if (handshake.incoming && handshake.peer == peer && handshake.header.has_segment) {
      handshake.header.has_segment = false;
      return handshake.header.segment.data();
    }
  }
  return nullptr;
}

void ScheduleRunner::start_sends() {
  for (; out_.started < schedule_.sends.size() && out_.has_room(); ++out_.started) {
    const Send& send = schedule_.sends[out_.started];
    if (in_.ended < send.after_receives) return;
    std::byte* message = bytes_of(send.range).data();
    if (send.compressed) {
      std::byte* buffer = buffer_for(out_.started, compressed_.data());
      compress(message, buffer, send.range.size());
      message = buffer;
    }
    out_.next().send(send.to, call().sequence,
                     {message, message_bytes(send.range, send.compressed)});
  }
}

void ScheduleRunner::start_receives() {
  if (!peers_agree_) return;
  for (; in_.started < schedule_.receives.size() && in_.has_room(); ++in_.started) {
    const Receive& receive = schedule_.receives[in_.started];
    const std::byte*& destination = destinations_[in_.started % max_in_flight];
    destination = take_header_segment(receive.from);
    if (destination != nullptr) continue;

    if (receive.apply == Apply::store && !receive.compressed) {
      // The segment is received in place, so the sends that read its range must have ended.
      if (out_.ended < receive.after_sends) return;
      in_.next().receive(receive.from, call().sequence, bytes_of(receive.range));
    } else {
      std::byte* buffer =
          buffer_for(in_.started, adder_ != nullptr ? adder_->scratch() : scratch_.data());
      in_.next().receive(receive.from, call().sequence,
                         {buffer, message_bytes(receive.range, receive.compressed)});
      destination = buffer;
    }
  }
}

/// Applies the oldest receive, if it has arrived and its range is free.
bool ScheduleRunner::apply_receive() {
  if (!in_.oldest_done()) return false;
  const Receive& receive = schedule_.receives[in_.ended];
  if (out_.ended < receive.after_sends) return false;
  const std::byte* destination = destinations_[in_.ended % max_in_flight];
  if (destination != nullptr && !apply(receive, destination)) return false;
  ++in_.ended;
  job_.board().mark_moved();
  return true;
}

/// Says whether the result is there. If not, it is called again with the same arguments.
bool ScheduleRunner::apply(const Receive& receive, const std::byte* from) {
  const std::span<std::byte> into = bytes_of(receive.range);
  const std::int64_t count = receive.range.size();
  if (adder_ != nullptr) {
    if (!adding_) adder_->add({into.data(), count, dtype_}, from);
    adding_ = !adder_->done();
    return !adding_;
  }
  if (receive.compressed) {
    (receive.apply == Apply::store ? decompress : add_compressed)(into.data(), from, count);
  } else if (receive.apply == Apply::store) {
    std::copy_n(from, into.size(), into.data());
  } else if (receive.apply == Apply::add) {
    combine({into.data(), into.data(), from, count}, dtype_, call().reduction);
  } else {
    combine({into.data(), from, into.data(), count}, dtype_, call().reduction);
  }
  return true;
}

std::span<std::byte> ScheduleRunner::bytes_of(Range range) const {
  return {data_ + static_cast<std::size_t>(range.begin) * element_bytes_,
          message_bytes(range, false)};
}

std::size_t ScheduleRunner::message_bytes(Range range, bool compressed) const {
  return static_cast<std::size_t>(range.size()) * (compressed ? compressed_bytes : element_bytes_);
}

/// Message number n uses buffer n % max_in_flight.
std::byte* ScheduleRunner::buffer_for(std::size_t message, std::byte* buffers) const {
  return buffers + message % max_in_flight * static_cast<std::size_t>(call().segment_bytes);
}

}  // namespace lockstep::collectives
