#!/usr/bin/env bash
# Uses an installed Lockstep as its users do: use_install.sh PREFIX USE. The uses are the functions
# below. If PREFIX is a build folder, it installs that first, where it was not configured to be.
set -euo pipefail

project=$(dirname "$(readlink -f "$0")")/project
prefix=$(realpath -- "$1")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset LD_RUN_PATH PKG_CONFIG_PATH CMAKE_PREFIX_PATH
export CUDA_VISIBLE_DEVICES='' OMPI_MCA_pml=ob1

fail() {
  echo "$1" >&2
  exit 1
}

on_two_ranks() {
  timeout 300 mpirun --allow-run-as-root --oversubscribe -np 2 "$@"
}

# learns PROGRAM: what was built from project/ trains, and names no library of MPI's.
learns() {
  on_two_ranks "$1" | tee output
  grep -q '^2 ranks reached a loss of 0\.0' output || fail "It did not learn on two ranks."
  readelf --dynamic "$1" >dynamic
  ! grep 'NEEDED.*mpi' dynamic || fail "It links MPI itself."
}

# libraries_of FILE...: those that the loader finds for them, but for Lockstep's.
libraries_of() {
  ldd "$@" | awk '$2 == "=>" && $1 !~ /^liblockstep/ { print $3 }' | xargs realpath | sort -u
}

use_train_app() {
  on_two_ranks "$bindir/train_app" --model mlp --data synthetic --steps 3 --out run
  grep -Eq '"ranks": *2,' run/summary.json || fail "It did not train on two ranks."
  [[ $(ldd "$bindir/train_app") == *"=> $prefix/"*/liblockstep.so.* ]] ||
    fail "It loads another install's library."
}

use_tools() {
  on_two_ranks "$bindir/bench_allreduce" --bytes 1024 --algorithms ring
  "$bindir/lockstep-restart" true
  "$bindir/lockstep-fetch-fashion-mnist" --help
  # A stand-in for srun shows what the batch script starts.
  ln -s "$(type -P echo)" srun
  PATH=$PWD:$bindir:$PATH SLURM_SUBMIT_DIR=$PWD SLURM_JOB_ID=7 \
    env -u LOCKSTEP -u TRAIN_APP bash "$(find "$prefix" -name cpu.sbatch)" --model cnn | tee output
  grep -qF "$bindir/train_app --model cnn" output || fail "The batch script starts another program."
}

use_pkg_config() {
  # With no other package in sight.
  read -ra flags < <(PKG_CONFIG_LIBDIR=$libdir/pkgconfig pkg-config --cflags --libs lockstep)
  "${CXX:-c++}" -std=c++20 "$project/main.cpp" "${flags[@]}" -o sides
  learns ./sides
}

use_cmake() {
  command -v cmake >/dev/null || { echo "CMake is not installed." && exit 77; }
  cmake -S "$project" -B build -G Ninja -DCMAKE_PREFIX_PATH="$prefix"
  cmake --build build
  learns build/sides

  cat >versions.cmake <<'END'
foreach(version 0.999 999 0...<0.1)
  find_package(lockstep ${version} QUIET PATHS "${libdir}/cmake")
  if(lockstep_FOUND OR NOT lockstep_CONSIDERED_VERSIONS)
    message(FATAL_ERROR "It passes for version ${version}, or was not found.")
  endif()
endforeach()
END
  cmake -Dlibdir="$libdir" -P versions.cmake
}

use_meson() {
  meson setup --pkg-config-path "$libdir/pkgconfig" --prefix "$PWD/own" build "$project"
  meson install -C build
  learns own/bin/sides
}

# project/ was the parent of a subproject, and has installed itself beside Lockstep.
use_parent() {
  learns "$bindir/sides"
}

# Each header compiles alone, with no vendor's on the path. An adapter's vendor is the user's to add.
use_headers() {
  read -ra flags < <(PKG_CONFIG_LIBDIR=$libdir/pkgconfig pkg-config --cflags lockstep)
  find "$prefix" -name '*.hpp' ! -name '*_adapter.hpp' -printf '--include=%p\0' |
    xargs -0 -n 1 -P "$(nproc)" \
      "${CXX:-c++}" -std=c++20 -Wall -Wextra -Werror -fsyntax-only "${flags[@]}" -xc++ /dev/null
}

if [[ -f $prefix/build.ninja ]]; then
  built=$prefix prefix=$scratch/moved
  # Meson has put the build folder first.
  LD_LIBRARY_PATH=$(tr : '\n' <<<"${LD_LIBRARY_PATH-}" | { grep -vF "$1" || true; } | paste -sd:)
  meson install -C "$built" --no-rebuild --quiet --destdir "$scratch/staged"
  mv "$(dirname "$(dirname "$(find staged -name train_app)")")" "$prefix"
fi
bindir=$prefix/bin
libdir=$(dirname "$(find "$prefix" -name liblockstep.so)")
if [[ -v built ]]; then
  diff <(libraries_of "$built/train_app" "$built"/liblockstep-*.so) \
    <(libraries_of "$bindir/train_app" "$libdir"/liblockstep-*.so) ||
    fail "The install finds other libraries than the build. See packaging/meson.build."
fi
"use_${2//-/_}"
