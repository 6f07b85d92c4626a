timeline_sources = files(
  'blame.cpp',
  'clocks.cpp',
  'ledger.cpp',
  'profile.cpp',
  'timeline.cpp',
  'trace.cpp',
  'work.cpp',
)
