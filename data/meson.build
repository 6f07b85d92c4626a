subdir('files')
subdir('images')
subdir('sampling')
subdir('tables')

data_sources = files(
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
)
text_sources = files(
  'text/tokenizer.cpp',
  'text/tokenizer_kind.cpp',
  'text/tokens.cpp',
  'text/vocabulary.cpp',
  'text/windows.cpp',
  'text/word_splitter.cpp',
)
text_needs = [dependency('libpcre2-8', include_type: 'system')]

# Each folder is a library with its sources, dependencies and options. They call each other in both
# directions, which Meson allows by linking static libraries as one group.
data_libraries = []
foreach name, folder : {
  'data': [data_sources, [], []],
  'data_files': [files_sources, files_needs, []],
  'data_images': [images_sources, images_needs, get_variable('images_code', [])],
  'data_sampling': [sampling_sources, [], get_variable('sampling_code', [])],
  'data_tables': [tables_sources, tables_needs, get_variable('tables_code', [])],
  'data_text': [text_sources, text_needs, []],
}
  data_libraries += static_library(
    name,
    folder[0],
    dependencies: [core, io, json, folder[1]],
    override_options: folder[2],
    gnu_symbol_visibility: hidden,
  )
endforeach
data = declare_dependency(link_with: data_libraries, dependencies: [core, io])
