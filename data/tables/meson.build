tables_sources = files(
  'cells.cpp',
  'columns.cpp',
  'csv.cpp',
  'encoding.cpp',
  'layout.cpp',
  'notes.cpp',
  'rows.cpp',
  'scan.cpp',
  'study.cpp',
  'table_source.cpp',
)
tables_needs = []
