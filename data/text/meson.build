text_sources = files(
  'corpus.cpp',
  'examples.cpp',
  'jsonl.cpp',
  'listing.cpp',
  'open_text.cpp',
  'packing.cpp',
  'pattern.cpp',
  'pieces.cpp',
  'splitter.cpp',
  'tokenizer.cpp',
  'tokenizer_files.cpp',
  'tokenizer_json.cpp',
  'unicode.cpp',
  'vocabulary.cpp',
)
text_needs = [
  dependency('libpcre2-8', include_type: 'system'),
  dependency('libutf8proc', include_type: 'system'),
  dependency('libxxhash'),
]
