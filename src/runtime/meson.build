runtime_needs = [collectives, data, graph]
runtime = declare_dependency(
  link_with: static_library(
    'runtime',
    files(
      'agreement.cpp',
      'backends.cpp',
      'build_id.cpp',
      'console.cpp',
      'context.cpp',
      'cores.cpp',
      'cpu_choice.cpp',
      'process.cpp',
      'settings.cpp',
      'timeline.cpp',
    ),
    dependencies: [runtime_needs, dependency('hwloc', version: '>=2.5', include_type: 'system')],
    override_options: cold_code,
    gnu_symbol_visibility: hidden,
  ),
  dependencies: runtime_needs,
)

# Whatever links the runtime takes one of the next two, as modules.hpp says. The loader also needs a
# list of the modules.
module_prefix = 'lockstep-@0@-'.format(abi_version)
module_loader = declare_dependency(
  link_with: static_library(
    'module_loader',
    files('module_loader.cpp'),
    cpp_args: '-DLOCKSTEP_MODULE_PREFIX="@0@"'.format(module_prefix),
    dependencies: [device, dependency('dl')],
    override_options: cold_code,
    gnu_symbol_visibility: hidden,
  ),
  dependencies: device,
)
linked_modules = declare_dependency(
  link_with: static_library(
    'linked_modules',
    files('linked_modules.cpp'),
    cpp_args: '-DLOCKSTEP_LINKED_MODULE="@0@"'.format(linked_cpu),
    dependencies: device,
    override_options: cold_code,
    build_by_default: false,
  ),
  dependencies: [cpu, cuda],
)
