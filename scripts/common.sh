# shellcheck shell=bash
# What the scripts share: the packages, and the build folders.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$root/build
# Marks a build/ whose -Dcuda=disabled was the choice of scripts/run, and not the user's.
cuda_put_off=$build/cuda-put-off

build_packages=(
  g++ meson ninja-build ccache pkg-config
  libopenmpi-dev openmpi-bin libeigen3-dev libdnnl-dev libcli11-dev libfmt-dev
  nlohmann-json3-dev libtomlplusplus-dev libpcre2-dev libxxhash-dev zlib1g-dev
  libarchive-dev libjpeg62-turbo-dev libpng-dev libexif-dev libprotobuf-dev
  libisal-dev dataset-fashion-mnist
)

is_installed() {
  [[ $(dpkg-query --show --showformat='${db:Status-Status}\n' "$1" 2>/dev/null) == installed* ]]
}

# Succeeds if sudo works. It asks for a password only at a terminal.
may_sudo() {
  sudo -n true 2>/dev/null || { [[ -t 0 ]] && sudo -v 2>/dev/null; }
}

# install_packages PACKAGE...: installs the missing ones, or prints how to and exits.
install_packages() {
  local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q)
  for package in "$@"; do
    is_installed "$package" || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  if ! command -v apt-get >/dev/null; then
    echo "This system has no apt-get. Install its equivalents of these Debian packages:"
    echo "  ${missing[*]}"
    echo "Then build with: meson setup build && ninja -C build"
    exit 1
  fi >&2
  if ((EUID != 0)); then
    if ! may_sudo; then
      echo "Packages are missing, and only root can install them. Have root run this, and try again:"
      echo "  apt-get update && apt-get install --no-install-recommends ${missing[*]}"
      exit 1
    fi >&2
    apt=(sudo "${apt[@]}")
  fi
  echo "Installing ${missing[*]}"
  # One unreachable repository fails the update, though the others may hold all that we need.
  "${apt[@]}" update || true
  "${apt[@]}" install --yes --no-install-recommends -o DPkg::Lock::Timeout=300 "${missing[@]}" || exit
}

# install_idle_daemons PACKAGE...: the same for root, but Debian does not start what it installs.
install_idle_daemons() (
  policy=/usr/sbin/policy-rc.d
  if [[ ! -e $policy ]]; then
    trap 'rm -f "$policy"' EXIT
    printf '#!/bin/sh\nexit 101\n' >"$policy" && chmod +x "$policy" || exit
  fi
  install_packages "$@"
)

install_build_packages() {
  install_packages "${build_packages[@]}" "$@"
}

# configure FOLDER [-Doption=value...]: makes a build folder, or sets these options in it.
configure() {
  local folder=$1
  shift
  if [[ ! -f $folder/build.ninja ]]; then
    meson setup "$@" "$folder" "$root"
  elif (($# > 0)); then
    meson configure "$@" "$folder"
  fi
}

# configure_main [-Doption=value...]: configures build/, with CUDA if the toolkit is found.
configure_main() {
  [[ ! -f $cuda_put_off ]] || set -- -Dcuda=auto "$@"
  configure "$build" "$@" && rm -f "$cuda_put_off"
}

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

# compile [TARGET...]: builds in the main folder, one compiler per core.
compile() {
  ninja -C "$build" -j "$(nproc)" "$@"
}
