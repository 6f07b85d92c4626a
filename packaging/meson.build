exports_map = meson.current_source_dir() / 'exports.map'
module_map = meson.current_source_dir() / 'module.map'
list_modules = [find_program('python3'), files('list_modules.py'), '@OUTPUT@']

# Installed files name one another by relative paths, so that an install can be moved.
prefix = get_option('prefix')
bindir = prefix / get_option('bindir')
libdir = prefix / get_option('libdir')
includedir = prefix / get_option('includedir')
path_between = ['realpath', '--canonicalize-missing', '--no-symlinks', '--relative-to']
bin_to_lib = run_command(path_between, bindir, libdir, check: true).stdout().strip()
lib_to_include = run_command(path_between, libdir, includedir, check: true).stdout().strip()
library_from_programs = '$ORIGIN' / bin_to_lib

# On installing, Meson forgets where the other libraries were found. A cluster's MPI and CUDA come
# before an environment that may hold them too.
candidates = [dependency('ompi-c').get_variable('libdir', default_value: '')]
if has_cuda
  candidates += [toolkit / 'lib64', toolkit / 'lib']
endif
foreach name : [
  'fmt',
  'hwloc',
  'libarchive',
  'libcurl',
  'libexif',
  'libisal',
  'libjpeg',
  'libpcre2-8',
  'libpng',
  'libtiff-4',
  'libutf8proc',
  'libwebp',
  'libxxhash',
  'protobuf-lite',
  'tomlplusplus',
  'zlib',
]
  candidates += dependency(name).get_variable('libdir', default_value: '')
endforeach
if hdf5.type_name() == 'pkgconfig'
  candidates += hdf5.get_variable('libdir', default_value: '')
endif
# Naming one of the system's own folders would put all its libraries before the later ones.
system_folders = ['/usr/lib', '/usr/lib64', '/usr/lib' / host_machine.cpu_family() + '-linux-gnu']
dependency_folders = []
foreach folder : candidates
  if folder != '' and folder not in system_folders + dependency_folders
    dependency_folders += folder
  endif
endforeach

# The library's own link has checked its symbols. A program's link would check those of MPI and CUDA
# too, against a C library that may be older, as conda-forge's is.
consumer_link_flag = '-Wl,--allow-shlib-undefined'

# Meson's own generators would make users install the headers of all that the library links.
facts = {
  'version': meson.project_version(),
  'major': version_parts[0],
  'abi_version': abi_version,
  'lib_to_include': lib_to_include,
  'link_flag': consumer_link_flag,
}
foreach name, folder : {
  'lockstep.pc': 'pkgconfig',
  'lockstep-config.cmake': 'cmake/lockstep',
  'lockstep-config-version.cmake': 'cmake/lockstep',
}
  configure_file(
    input: name + '.in',
    output: name,
    configuration: facts,
    install_dir: get_option('libdir') / folder,
  )
endforeach

install_subdir('../include/lockstep', install_dir: get_option('includedir'))
install_data(
  '../scripts/fetch-fashion-mnist',
  '../scripts/restart',
  '../scripts/slurm/job',
  rename: ['lockstep-fetch-fashion-mnist', 'lockstep-restart', 'lockstep-slurm-job'],
  install_dir: get_option('bindir'),
)
# The two scripts find these from their own folder.
install_subdir('../scripts/restarting', install_dir: import('fs').parent(bindir) / 'share/lockstep')
install_data(
  '../LICENSE',
  '../scripts/slurm/cpu.sbatch',
  '../scripts/slurm/gpu.sbatch',
  install_dir: get_option('datadir') / 'lockstep',
)
