#pragma once

#include <chrono>
#include <string_view>

#include "collectives/engine.hpp"
#include "collectives/patience.hpp"
#include "collectives/verdict.hpp"

namespace lockstep::collectives {

/// One wait that involves a device. It paces the loop, tells the watchdog whether the delay is this
/// rank's own, and ends the job once nothing has moved for as long as the timeout.
class Vigil {
 public:
  explicit Vigil(Engine& engine) : engine_(engine) {}
  Vigil(const Vigil&) = delete;
  Vigil& operator=(const Vigil&) = delete;
  ~Vigil() { post(false); }

  /// Something has moved, so the wait starts anew.
  void reset() { patience_.reset(); }
  /// Nothing has moved, and this rank's own device is the reason.
  void pause_for_device() { pause(false, "for its device"); }
  /// Nothing has moved in a `Call`, or where a text says, and any rank may be the reason.
  void pause_for_ranks(const auto& where) { pause(true, where); }

 private:
  void pause(bool for_ranks, const auto& where) {
    post(for_ranks);
    engine_.job().throw_if_failed();
    if (engine_.overdue(patience_)) engine_.job().abort(timed_out(where, engine_.timeout()));
  }

  void post(bool waiting) {
    if (waiting != waiting_) engine_.post_waiting(waiting);
    waiting_ = waiting;
  }

  Engine& engine_;
  Patience patience_;
  bool waiting_ = false;
};

}  // namespace lockstep::collectives
