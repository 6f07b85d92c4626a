# shellcheck shell=bash
# What the scripts share: the packages, and the build folders.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$root/build
# Marks a build/ whose -Dcuda=disabled was the choice of scripts/run, and not the user's.
cuda_put_off=$build/cuda-put-off
# Has ccache hash relative paths, so that another checkout of the same sources shares its objects.
export CCACHE_BASEDIR=$root

# shellcheck source=scripts/deps/choose.sh
source "$root/scripts/deps/choose.sh"
# Only scripts/setup chooses anew. The other scripts keep to its MPI and CUDA in any shell.
[[ -v choose_anew ]] || use_deps

# install_build_packages [DEBIAN_PACKAGE...]: provides what the build needs, and these if apt is used.
install_build_packages() {
  provide_dependencies "$(cuda_option)" "$@"
}

# configure FOLDER [-Doption=value...]: makes a build folder, or sets these options in it.
configure() {
  local folder=$1
  shift
  if [[ ! -f $folder/build.ninja ]]; then
    meson setup "$@" "$folder" "$root"
  elif [[ $deps/activate -nt $folder/build.ninja ]]; then
    # Meson would keep the compiler and the libraries that it has found before.
    meson setup --wipe "$@" "$folder" "$root"
  elif (($# > 0)); then
    meson configure "$@" "$folder"
  fi
}

# configure_main [-Doption=value...]: configures build/, with CUDA if the toolkit is found.
configure_main() {
  [[ ! -f $cuda_put_off || " $*" == *" -Dcuda="* ]] || set -- -Dcuda=auto "$@"
  configure "$build" "$@" && rm -f "$cuda_put_off"
}

# Prints the -Dcuda that configure_main would leave in build/.
cuda_option() (
  use_deps
  if [[ -f $cuda_put_off ]] || ! option_of "$build" cuda 2>/dev/null; then echo auto; fi
)

# option_of FOLDER NAME: prints the value of a build option.
option_of() {
  python3 -c 'import json, sys
print(*(option["value"] for option in json.load(sys.stdin) if option["name"] == sys.argv[1]))' \
    "$2" <"$1/meson-info/intro-buildoptions.json"
}

# mpi_path NAME: prints one of Open MPI's folders, such as bindir.
mpi_path() {
  ompi_info --parsable --path "$1" | cut -d: -f3-
}

# Prints how many compilers to run: one for each core, up to 16, since a login node is shared. Such a
# node often sets OMP_NUM_THREADS=1, which nproc would obey.
compilers() {
  OMP_NUM_THREADS='' OMP_THREAD_LIMIT=16 nproc
}

# compile [TARGET...]: builds in the main folder.
compile() {
  ninja -C "$build" -j "$(compilers)" "$@"
}
