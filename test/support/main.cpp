// The main() of every test program. Catch2 2 cannot skip a test case, so that is added here.
#define CATCH_CONFIG_RUNNER
#include <iostream>

#include "support/catch.hpp"

#if __has_include(<catch2/catch_session.hpp>)
#include <catch2/catch_session.hpp>
#include <catch2/reporters/catch_reporter_event_listener.hpp>
#include <catch2/reporters/catch_reporter_registrars.hpp>
using Listener = Catch::EventListenerBase;
#else
using Listener = Catch::TestEventListenerBase;
#endif

namespace lockstep::test {
namespace {

constexpr int meson_skip_code = 77;

/// Counts test cases by outcome. The counts are static because Catch2 owns the instance.
class Tally : public Listener {
 public:
  using Listener::Listener;

  static inline int passed = 0;
  static inline int failed = 0;
  static inline int skipped = 0;
  static inline bool skipping = false;

  void testCaseEnded(const Catch::TestCaseStats& stats) override {
    ++(stats.totals.testCases.failed > 0 ? failed : skipping ? skipped : passed);
    skipping = false;
  }

  // scripts/checks/count_cases.py reads this line.
  void testRunEnded(const Catch::TestRunStats&) override {
    std::cout << "\ntest cases: passed=" << passed << " failed=" << failed << " skipped=" << skipped
              << std::endl;
  }
};

CATCH_REGISTER_LISTENER(Tally)

}  // namespace

void skip(const std::string& reason) {
  WARN("Skipped: " << reason);
  Tally::skipping = true;
  // Catch2 takes this to mean that the outcome is already reported, and leaves the case.
  throw Catch::TestFailureException{};
}

}  // namespace lockstep::test

int main(int argc, char** argv) {
  using lockstep::test::Tally;
  Catch::Session session;
  // Catch2 3 would draw a new seed, and with it a new order of the cases, in each run.
  session.configData().rngSeed = 0;
  // Catch2 returns the number of failed assertions, which could be Meson's code for a skip.
  if (session.run(argc, argv) != 0) return 1;
  return Tally::passed == 0 && Tally::skipped > 0 ? lockstep::test::meson_skip_code : 0;
}
