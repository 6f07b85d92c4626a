#!/usr/bin/env bash
# Trains on two ranks from a bundle of BUILD_FOLDER, with the system's Open MPI and oneDNN hidden.
# Run it as: unshare --mount bundle_test.sh BUILD_FOLDER
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$(readlink -f "$0")")/../common.sh"

if [[ $(readlink /proc/self/ns/mnt) == "$(readlink "/proc/$PPID/ns/mnt")" ]]; then
  echo "This hides system files, so it needs mounts of its own: run it under unshare --mount." >&2
  exit 2
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"$root/scripts/bundle" --build "$1" "$scratch/bundle.tar"
mkdir "$scratch/another host"
tar -C "$scratch/another host" -xf "$scratch/bundle.tar"
bundle="$scratch/another host/lockstep"

folders=("$(mpi_path pkglibdir)" "$(mpi_path pkgdatadir)" "$(mpi_path sysconfdir)"
  "$(pkg-config --variable=libdir pmix)")
mapfile -t files < <(ldd "$1/train_app" "$1"/liblockstep-*.so |
  awk '/lib(mpi|open-|hwloc|event|dnnl)/ { print $3 }' | sort -u)
for file in "${files[@]}" "$(mpi_path bindir)"/{orterun,orted}; do mount --bind /dev/null "$file"; done
for folder in "${folders[@]}"; do mount -t tmpfs hidden "$folder"; done

if "$1/train_app" --version &>/dev/null; then
  echo "The build's own train_app still starts, so the system's libraries are not hidden." >&2
  exit 1
fi
"$bundle/scripts/gpu-check" ranks --device cpu --models cnn --patience 10 --out "$scratch/logs" ||
  { cat "$scratch"/logs/*.log && exit 1; }
grep -q '^ranks .* passed ' "$scratch/logs/summary.txt"
