project(
  'lockstep', 'cpp',
  version: '0.2.0',
  license: 'Apache-2.0',
  meson_version: '>=1.0.0',
  default_options: ['cpp_std=c++20', 'buildtype=release', 'warning_level=3', 'libdir=lib'],
)

cxx = meson.get_compiler('cpp')
# Designated initializers leave fields at their defaults on purpose.
add_project_arguments('-Wshadow', '-Wno-missing-field-initializers', language: 'cpp')
if cxx.get_id() == 'gcc' and cxx.version().version_compare('<13')
  # GCC 12 reports these inside fmt's and libstdc++'s own inlined code.
  add_project_arguments('-Wno-stringop-overflow', '-Wno-restrict', language: 'cpp')
endif
if meson.is_subproject()
  # A parent's options would win over ours, and Meson's default is a build without optimization.
  add_project_arguments('-std=c++20', '-O3', language: 'cpp')
endif
if meson.version().version_compare('>=1.4') and (meson.is_subproject() or not get_option('debug'))
  # From this version on, Meson checks every index into a standard container, also in a kernel.
  add_project_arguments('-U_GLIBCXX_ASSERTIONS', language: 'cpp')
endif
if host_machine.cpu_family() == 'aarch64'
  # These are x86-64's ways. Ranks of both kinds must make the same data and the same first weights.
  add_project_arguments('-ffp-contract=off', '-fsigned-char', language: 'cpp')
  # GCC would note each place where its calling convention has changed since version 10.
  add_project_arguments('-Wno-psabi', language: 'cpp')
endif

# Public structs gain members in minor versions, so each of those is a library of its own.
version_parts = meson.project_version().split('.')
abi_version = '.'.join(version_parts[0], version_parts[1])

public_headers = include_directories('include')
internal_headers = include_directories('include', 'src', '.')

fmt = dependency('fmt', include_type: 'system')
if fmt.version().version_compare('>=12')
  # Keeps fmt::format in fmt/core.h, which in Debian's fmt compiles much faster than fmt/format.h.
  fmt = declare_dependency(dependencies: fmt, compile_args: '-DFMT_DEPRECATED_HEAVY_CORE')
endif
json = dependency('nlohmann_json', include_type: 'system')
threads = dependency('threads')
toml = dependency('tomlplusplus', include_type: 'system')

# The library exports only what LOCKSTEP_API marks.
hidden = 'inlineshidden'

# Most of a source's compile time goes into the standard headers and their templates. So the sources
# of a target compile as one unit, and their private names must differ. Only kernels, whose speed
# depends on what the compiler inlines, compile alone and at -O3.
one_unit = get_option('unity_targets') ? ['unity=on', 'unity_size=1000'] : []
# These are for code that runs in each step or for each example, and for code that runs once. A
# release build optimizes them less than the kernels, and a build with -Og not at all.
# Nor does a cross build that is only for tests.
level = meson.get_external_property('only_optimize_kernels', false) ? '0' : get_option('optimization')
warm_code = one_unit + ['optimization=' + {'3': '2', 'g': '0'}.get(level, level)]
cold_code = one_unit + ['optimization=' + {'3': '1', 'g': '0'}.get(level, level)]

# Sets `has_cuda` and the CUDA libraries' dependencies.
subdir('src/cuda/toolkit')

# A static library per folder, so that the linker too holds each to its dependencies.
subdir('src/core')
subdir('src/io')
subdir('src/device')
subdir('src/cpu')
subdir('src/cuda')
subdir('src/graph')
subdir('src/nn')
subdir('src/optim')
subdir('collectives')
subdir('data')
subdir('models')
subdir('src/runtime')
subdir('src/step')
subdir('src/checkpoint')
subdir('src/profile')
subdir('src/infer')
subdir('src/train')
subdir('src/app')

# Sets what follows from the folders of an install, and describes the library to build systems.
subdir('packaging')

library_parts = []
foreach part : [
  app, checkpoint, collectives, core, data, graph, host_collectives, infer, io, models,
  module_loader, nn, optim, profile, runtime, step, train,
]
  # A new dependency, since newer Mesons would take the plain copy for one that they have already.
  library_parts += part.as_link_whole().partial_dependency(links: true, link_args: true)
endforeach

# Each back end is a module beside the library. The library holds their build ids, and what each
# needs of the processor.
back_ends = {}
foreach name, back_end : cpu_kernels + (has_cuda ? {'cuda': cuda} : {})
  back_ends += {
    module_prefix + name: {
      'dependencies': back_end.as_link_whole().partial_dependency(links: true, link_args: true),
      'link_args': ['-Wl,--build-id=sha1', '-Wl,--version-script=' + module_map],
      'link_depends': module_map,
      'link_language': 'cpp',
    },
  }
  list_modules += name + '=' + ','.join(cpu_targets.get(name, {'features': []})['features'])
endforeach

# The library's calls to its own functions are direct, as they would be in a program.
library_link_args = ['-Wl,-Bsymbolic-functions', '-Wl,--version-script=' + exports_map]

# Declared here, so that they lie at the top of the build folder.
modules = []
foreach name, settings : back_ends
  modules += shared_library(name, kwargs: settings, install: true, install_rpath: ':'.join(dependency_folders))
endforeach
module_list = custom_target(input: modules, output: 'built_modules.cpp', command: [list_modules, '@INPUT@'])
lockstep_library = shared_library(
  'lockstep',
  module_list,
  include_directories: internal_headers,
  gnu_symbol_visibility: hidden,
  dependencies: library_parts,
  link_args: library_link_args,
  link_depends: exports_map,
  link_language: 'cpp',
  version: meson.project_version(),
  soversion: abi_version,
  # It loads NCCL by name.
  build_rpath: ':'.join(dependency_folders),
  install: true,
  install_rpath: ':'.join(dependency_folders),
)
lockstep = declare_dependency(
  link_with: lockstep_library,
  link_args: consumer_link_flag,
  include_directories: public_headers,
)
meson.override_dependency('lockstep', lockstep)

train_app = executable(
  'train_app',
  'src/app/main.cpp',
  dependencies: lockstep,
  install: true,
  install_rpath: ':'.join([library_from_programs] + dependency_folders),
)
meson.override_find_program('train_app', train_app)

if meson.is_subproject()
  subdir_done()
endif

if get_option('python') != ''
  subdir('src/python/lockstep')
endif

# Tests and benchmarks link the library's parts, and the back ends with them.
train = declare_dependency(dependencies: [train, linked_modules])
app = declare_dependency(dependencies: [app, linked_modules])

# Without the tests, examples and most benchmarks are built only when they are named as targets.
catch2 = dependency('catch2', required: get_option('tests'), include_type: 'system')

subdir('bench')
bench_allreduce = executable(
  'bench_allreduce',
  dependencies: allreduce_benchmark,
  install: true,
  install_rpath: ':'.join(dependency_folders),
)

subdir('docs/examples')
alias_target('examples', example_programs)
if catch2.found()
  subdir('test')

  # The conformance suite on the modules themselves. It lies beside them, as the library does.
  test_modules = executable('test_modules', dependencies: modules_test, override_options: unoptimized)
  foreach name : cpu_targets.keys()
    test(
      'module_' + name,
      test_modules,
      env: {'LOCKSTEP_CPU_MODULE': name, 'OMP_WAIT_POLICY': 'passive'},
      suite: 'modules',
      timeout: 300,
    )
  endforeach
endif
