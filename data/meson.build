subdir('files')
subdir('images')
subdir('sampling')
subdir('tables')

data = declare_dependency(
  link_with: static_library(
    'data',
    files(
      'array_source.cpp',
      'class_numbers.cpp',
      'distributed.cpp',
      'fashion_mnist.cpp',
      'fields.cpp',
      'labels.cpp',
      'layout.cpp',
      'open.cpp',
      'preprocessor.cpp',
      'storage.cpp',
      'synthetic.cpp',
      'text/tokenizer.cpp',
      'text/tokenizer_kind.cpp',
      'text/tokens.cpp',
      'text/vocabulary.cpp',
      'text/windows.cpp',
      'text/word_splitter.cpp',
    ),
    files_sources,
    images_sources,
    sampling_sources,
    tables_sources,
    dependencies: [
      core,
      io,
      json,
      dependency('libpcre2-8', include_type: 'system'),
      files_needs,
      images_needs,
      tables_needs,
    ],
    gnu_symbol_visibility: hidden,
  ),
  dependencies: [core, io],
)
