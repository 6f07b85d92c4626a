// The trials on threads, with nothing else linked, so that a build with ThreadSanitizer is quick.
#include <cstdio>
#include <exception>

#include "collectives/trials.hpp"

int main() {
  try {
    for (const char* layout : {"aa", "aaaaa", "abc", "abab", "aaabc"}) {
      lockstep::test::run_trials_on_threads(layout, 25);
    }
  } catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "%s\n", error.what()));
    return 1;
  }
}
