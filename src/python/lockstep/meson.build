# The build folder mirrors the package, so PYTHONPATH=build/src/python imports it.
python = import('python').find_installation(get_option('python'), pure: false)
pybind11_headers = run_command(
  python, '-c', 'import pybind11; print(pybind11.get_include())',
  check: true,
).stdout().strip()

in_package = {
  'install': true,
  'install_dir': python.get_install_dir() / 'lockstep',
  'install_tag': 'python-runtime',
  'install_rpath': ':'.join(['$ORIGIN'] + dependency_folders),
}

package_modules = []
foreach name, settings : back_ends
  package_modules += shared_library(name, kwargs: settings + in_package)
endforeach

# A wheel holds no symbolic links, so it has the same objects in a library without a version.
package_library = shared_library(
  'lockstep_python',
  custom_target(input: package_modules, output: 'built_modules.cpp', command: [list_modules, '@INPUT@']),
  include_directories: internal_headers,
  gnu_symbol_visibility: hidden,
  dependencies: library_parts,
  build_rpath: ':'.join(dependency_folders),
  link_args: library_link_args,
  link_depends: exports_map,
  link_language: 'cpp',
  kwargs: in_package,
)
with_package_library = declare_dependency(
  link_with: package_library,
  link_args: consumer_link_flag,
  include_directories: public_headers,
)

package_parts = [
  executable('train_app', '../../app/main.cpp', dependencies: with_package_library, kwargs: in_package),
  python.extension_module(
    '_native',
    '../native.cpp',
    cpp_args: ['-isystem', pybind11_headers],
    dependencies: [with_package_library, python.dependency(include_type: 'system'), mpi],
    override_options: cold_code,
    gnu_symbol_visibility: hidden,
    subdir: 'lockstep',
    install: true,
    install_tag: in_package['install_tag'],
    install_rpath: in_package['install_rpath'],
  ),
]

package_sources = [
  '__init__.py',
  '__main__.py',
  '_backend.py',
  '_checks.py',
  '_commands.py',
  '_data.py',
  '_export.py',
  '_job.py',
  '_losses.py',
  '_native.pyi',
  '_plugin.py',
  '_workers.py',
  'py.typed',
]
python.install_sources(package_sources, subdir: 'lockstep')
foreach source : package_sources
  package_parts += import('fs').copyfile(source)
endforeach
alias_target('python_package', package_parts)
