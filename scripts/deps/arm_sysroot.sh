# shellcheck shell=bash
# Debian's arm64 libraries, unpacked into a folder. Many conflict with the host's if installed.

# make_arm_sysroot FOLDER PACKAGE...: unpacks these and all that they need, unless that is done.
make_arm_sysroot() {
  local folder=$1 state=$1.apt archive link
  shift
  [[ -f $folder/made-from && $(<"$folder/made-from") == "$*" ]] && return
  # This apt has lists of its own, and believes that nothing is installed.
  local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state"
    -o Debug::NoLocking=true -o "APT::Sandbox::User=$(id -un)")
  rm -rf "$folder" "$state"
  mkdir -p "$folder" "$state"/{lists,archives}/partial
  touch "$state/status"
  # One unreachable repository fails the update, though the others may hold all that we need.
  "${apt[@]}" update || true
  "${apt[@]}" install --yes --download-only --no-install-recommends "$@"
  for archive in "$state"/archives/*.deb; do dpkg --extract "$archive" "$folder"; done
  # An absolute link would lead to the host's file.
  while IFS= read -rd '' link; do
    ln -sfn "$folder$(readlink "$link")" "$link"
  done < <(find "$folder" -type l -lname '/*' -print0)
  rm -rf "$state"
  echo "$*" >"$folder/made-from"
}
