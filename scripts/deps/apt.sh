# shellcheck shell=bash
# Debian's packages.

# is_installed PACKAGE...
is_installed() {
  local package
  for package in "$@"; do
    [[ $(dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null) == installed* ]] ||
      return
  done
}

# Succeeds if sudo works. It asks for a password only at a terminal, and only an administrator.
may_sudo() {
  sudo -n true 2>/dev/null || { [[ -t 0 && " $(id -nG) " == *" sudo "* ]] && sudo -v 2>/dev/null; }
}

# can_install PACKAGE...: succeeds if they are installed, or if apt has them and may be used.
can_install() {
  local as_root=()
  is_installed "$@" && return
  ! on_compute_node && command -v apt-get >/dev/null || return
  ((EUID == 0)) || { may_sudo && as_root=(sudo); } || return
  # Other systems with apt, such as Ubuntu, lack some of Debian's names.
  apt-get --simulate install "$@" &>/dev/null && return
  "${as_root[@]}" apt-get -qq update || true
  apt-get --simulate install "$@" &>/dev/null
}

# install_packages PACKAGE...: installs the missing ones, or prints how to and exits.
install_packages() {
  local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q)
  for package in "$@"; do
    is_installed "$package" || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  refuse_on_compute_node "${missing[*]}"
  if ! command -v apt-get >/dev/null; then
    echo "This system has no apt-get. Install its equivalents of these Debian packages:"
    echo "  ${missing[*]}"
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
