# shellcheck shell=bash
# Chooses where the compiler, the libraries, MPI, CUDA and the sample data come from, and fetches what
# is missing. Whatever a shell needs in order to find them goes into deps/activate.

deps=${root:?}/deps
# shellcheck source=scripts/deps/apt.sh
source "$root/scripts/deps/apt.sh"
# shellcheck source=scripts/deps/cluster.sh
source "$root/scripts/deps/cluster.sh"
# shellcheck source=scripts/deps/conda.sh
source "$root/scripts/deps/conda.sh"

debian_packages=(
  g++ meson ninja-build ccache pkg-config libeigen3-dev libdnnl-dev libfmt-dev libcurl4-openssl-dev
  nlohmann-json3-dev libtomlplusplus-dev libpcre2-dev libxxhash-dev zlib1g-dev
  libarchive-dev libjpeg62-turbo-dev libpng-dev libexif-dev libprotobuf-dev libisal-dev
  libtiff-dev libwebp-dev libfreeimage-dev libutf8proc-dev libhwloc-dev libhdf5-dev
)
debian_mpi=(libopenmpi-dev openmpi-bin)
# CUDA 12 runs on the older drivers that clusters often have. Its nvcc takes GCC up to 14.
conda_cuda=('cuda-version=12.9' cuda-nvcc cuda-cudart-dev libcublas-dev cudnn nccl)

use_deps() {
  # shellcheck disable=SC1091 # scripts/setup writes it.
  [[ ! -f $deps/activate ]] || source "$deps/activate"
}

# say SUBJECT CHOICE
say() {
  printf '%-14s %s\n' "$1:" "$2"
}

# prepend VARIABLE FOLDER: has deps/activate put the folder first.
prepend() {
  activation+=("export $1=$(printf %q "$2")\${$1:+:\$$1}")
}

# has_libraries [EXTRA...]: whether this shell has all but MPI, as in an environment of the user's.
has_libraries() {
  local extra
  for extra in meson ninja "$@"; do
    command -v "$extra" || pkg-config --exists "$extra" || return
  done
  pkg-config --exists eigen3 fmt hwloc libarchive libexif libisal libjpeg libpcre2-8 libpng \
    libxxhash 'libtiff-4 >= 4.5' libutf8proc libwebpdemux nlohmann_json protobuf-lite zlib || return
  pkg-config --exists 'libcurl >= 7.88' || return
  pkg-config --exists hdf5-serial || pkg-config --exists hdf5 ||
    c++ -E -x c++ - <<<'#include <hdf5.h>' || return
  c++ -E -x c++ - <<'END'
#if __GNUC__ < 12 || !__has_include(<oneapi/dnnl/dnnl.h>) || !__has_include(<toml++/toml.h>) || \
    !__has_include(<FreeImage.h>)
#error
#endif
END
} &>/dev/null

# inspect_cuda OPTION: sets `cuda`, a description, and `cuda_missing`, what conda-forge would add.
inspect_cuda() {
  local library home
  if [[ $1 == disabled ]]; then
    cuda="left out"
  elif find_cuda; then
    cuda="$cuda_version, found at $nvcc"
    for library in cudnn nccl; do
      home=$(find_cuda_library "$library") || { cuda_missing+=("$library") && continue; }
      [[ $home != "$cuda_home" && $home != /usr ]] || continue
      prepend CPATH "$home/include"
      home=$(folder_with "lib$library.so" "$home/lib64" "$home/lib") || continue
      prepend LIBRARY_PATH "$home"
      prepend LD_LIBRARY_PATH "$home"
    done
  elif [[ $1 == enabled || -x $deps/conda/bin/nvcc ]] || has_gpu; then
    cuda_missing=("${conda_cuda[@]}") newest_gcc=14
  fi
}

# Has Meson take the loaded Open MPI. Its own ompi-c.pc may name more than pkg-config can find.
use_loaded_mpi() {
  mkdir -p "$deps/pkgconfig"
  cat >"$deps/pkgconfig/ompi-c.pc" <<END
libdir=$mpi_lib
Name: Open MPI
Description: The library of $mpicc
Version: $mpi_version
Cflags: -I$mpi_include -pthread
Libs: -L$mpi_lib -Wl,-rpath,$mpi_lib -Wl,--allow-shlib-undefined -lmpi
END
  activation+=("# Open MPI $mpi_version")
  prepend PKG_CONFIG_PATH "$deps/pkgconfig"
  [[ $mpicc == /usr/bin/mpicc ]] || prepend PATH "${mpicc%/*}"
}

use_conda() {
  local package packages=()
  while read -r package; do
    [[ $package != openmpi* || -z $mpi_lib ]] || continue
    [[ $package != gxx=* ]] || ((${package#*=} <= ${newest_gcc:-99})) || package=gxx=$newest_gcc
    packages+=("$package")
  done < <(environment_packages)
  [[ -z $cuda_home || ${#cuda_missing[@]} == 0 ]] || packages+=("cuda-version=$cuda_version")
  make_environment "$deps/conda" "${packages[@]}" "${cuda_missing[@]}"
  # A compiler's module sets CXX. Without it, Meson takes the first on PATH, and ccache.
  activation+=("unset CXX")
  prepend PATH "$deps/conda/bin"
  prepend PKG_CONFIG_PATH "$deps/conda/lib/pkgconfig:$deps/conda/share/pkgconfig"
  prepend CMAKE_PREFIX_PATH "$deps/conda"
}

# Leaves an unchanged file alone, since a newer one makes `configure` start afresh.
write_activation() {
  local text
  [[ ${#activation[@]} != 0 || -f $deps/activate ]] || return 0
  text=$(printf '%s\n' "# Written by scripts/setup. Use it as: source deps/activate" "${activation[@]}")
  [[ -f $deps/activate && $(<"$deps/activate") == "$text" ]] ||
    { mkdir -p "$deps" && echo "$text" >"$deps/activate"; } || exit
  use_deps
}

# The build does without it.
provide_fashion_mnist() {
  local folder=/usr/share/datasets/fashion-mnist
  if [[ -d $folder ]] || { can_install dataset-fashion-mnist && (install_packages dataset-fashion-mnist); } ||
    folder=$("$root/scripts/fetch-fashion-mnist"); then
    say Fashion-MNIST "$folder"
  else
    say Fashion-MNIST "absent. Run scripts/fetch-fashion-mnist later, or train on other data"
  fi
}

# choose_origin CUDA_OPTION [EXTRA...]: sets `from`. Libraries of two origins do not mix.
choose_origin() {
  from="conda-forge"
  [[ ! -f $deps/conda/made-from ]] || return 0
  # Debian has no CUDA. NVIDIA's own packages put cuDNN and NCCL into /usr, where Meson finds them.
  if [[ $1 == enabled && ${#cuda_missing[@]} != 0 ]]; then
    [[ -n $cuda_home && -f /usr/include/nccl.h ]] || return 0
  fi
  if [[ -z ${CONDA_PREFIX-} ]] && is_installed "${wanted[@]}"; then
    from=Debian
  elif [[ -n $mpi_lib ]] && has_libraries "${@:2}"; then
    from="this shell's paths"
  elif can_install "${wanted[@]}"; then
    from=Debian
  fi
}

print_choices() {
  local mpi="Open MPI from $from"
  [[ -z $mpi_lib ]] || mpi="Open MPI $mpi_version, found at $mpicc"
  if [[ $from == conda-forge && ${#cuda_missing[@]} != 0 ]]; then
    cuda="${cuda:+$cuda, and }from conda-forge: ${cuda_missing[*]}"
  fi
  say Libraries "from $from"
  say MPI "$mpi"
  say CUDA "${cuda:-none. For GPU nodes, load CUDA 12 or later, or run scripts/setup -Dcuda=enabled}"
}

# provide_dependencies CUDA_OPTION [DEBIAN_PACKAGE...]: the functions above share its variables.
provide_dependencies() {
  local from activation=() wanted=("${debian_packages[@]}" "${@:2}")
  local mpicc mpi_version mpi_include mpi_lib=''
  local cuda='' cuda_missing=() nvcc cuda_version cuda_home='' newest_gcc=''
  find_mpi || wanted+=("${debian_mpi[@]}")
  inspect_cuda "$1"
  choose_origin "$@"
  print_choices

  # A system or an environment that brings the libraries knows its own MPI.
  if [[ $from == conda-forge || ($mpicc != /usr/bin/mpicc && $mpicc != "${CONDA_PREFIX-}/bin/mpicc") ]]; then
    [[ -z $mpi_lib ]] || use_loaded_mpi
  fi
  if [[ -n $cuda_home && $nvcc != /usr/bin/nvcc ]] &&
    [[ $from == conda-forge || -d $deps || ${#activation[@]} != 0 || $nvcc != "$(type -P nvcc)" ]]; then
    prepend PATH "${nvcc%/*}"
  fi
  case $from in
    conda-forge) use_conda ;;
    Debian) install_packages "${wanted[@]}" ;;
  esac
  write_activation
  provide_fashion_mnist
}
