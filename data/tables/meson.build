tables_sources = files(
  'cells.cpp',
  'columns.cpp',
  'csv.cpp',
  'doubts.cpp',
  'encoding.cpp',
  'inheriting.cpp',
  'layout.cpp',
  'learning.cpp',
  'notes.cpp',
  'places.cpp',
  'rows.cpp',
  'scan.cpp',
  'spellings.cpp',
  'study.cpp',
  'table_source.cpp',
  'tally.cpp',
)
tables_needs = [dependency('libutf8proc', include_type: 'system')]
