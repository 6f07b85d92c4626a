#!/usr/bin/env bash
# Runs a command on processor time that nothing else wants: when_idle.sh COMMAND...
# Start it with setsid. Linux divides time between sessions first, and `meson test` gives each test
# a session of its own, so a low priority of the process alone would not protect the tests.
{ echo 19 >/proc/self/autogroup; } 2>/dev/null
chrt --idle 0 true 2>/dev/null && exec chrt --idle 0 "$@"
exec nice -n 19 "$@"
