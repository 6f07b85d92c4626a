tables_sources = files(
  'cells.cpp',
  'columns.cpp',
  'csv.cpp',
  'encoding.cpp',
  'fine_tuning.cpp',
  'notes.cpp',
  'positional.cpp',
  'problems.cpp',
  'rows.cpp',
  'scan.cpp',
  'scan_notes.cpp',
  'schema.cpp',
  'sniffer.cpp',
  'statistics.cpp',
  'table_source.cpp',
)
tables_needs = [dependency('libutf8proc', include_type: 'system')]
tables_code = warm_code
