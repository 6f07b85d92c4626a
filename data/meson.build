subdir('files')
subdir('images')
subdir('sampling')
subdir('tables')
subdir('text')

data_sources = files(
  'array_labels.cpp',
  'array_source.cpp',
  'arrays/array.cpp',
  'arrays/stack.cpp',
  'arrays/windows.cpp',
  'distributed.cpp',
  'fashion_mnist.cpp',
  'fields.cpp',
  'layout.cpp',
  'masks.cpp',
  'open.cpp',
  'preprocessor.cpp',
  'standardize.cpp',
  'storage.cpp',
  'tensor_sources.cpp',
)

# Each folder is a library with its sources, dependencies and options. They call each other in both
# directions, which Meson allows by linking static libraries as one group.
data_libraries = []
foreach name, folder : {
  'data': [data_sources, [], warm_code],
  'data_files': [files_sources, files_needs, warm_code],
  'data_images': [images_sources, images_needs, images_code],
  'data_sampling': [sampling_sources, [], sampling_code],
  'data_tables': [tables_sources, tables_needs, tables_code],
  'data_text': [text_sources, text_needs, warm_code],
}
  data_libraries += static_library(
    name,
    folder[0],
    dependencies: [core, io, json, folder[1]],
    # At -O2, GCC would not vectorize the loops that convert an example's pixels.
    cpp_args: '-ftree-vectorize',
    override_options: folder[2],
    gnu_symbol_visibility: hidden,
  )
endforeach
data = declare_dependency(link_with: data_libraries, dependencies: [core, io])
