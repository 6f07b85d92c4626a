#!/usr/bin/env bash
# Rehearses gpu-check from a bundle of BUILD_FOLDER as on a bare host, with the system's Open MPI and
# oneDNN hidden. With --net there is also no network, and the loopback interface is down.
# Run it as: unshare --mount [--net] bundle_test.sh BUILD_FOLDER
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$(readlink -f "$0")")/../common.sh"

if [[ $(readlink /proc/self/ns/mnt) == "$(readlink "/proc/$PPID/ns/mnt")" ]]; then
  echo "This hides system files, so it needs mounts of its own: run it under unshare --mount." >&2
  exit 2
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"$root/scripts/bundle" --build "$1" "$scratch/bundle.tar.gz"
# A tool that takes a checkout to another host may allow 64 MiB for it and the bundle together.
sources=$(cd "$root" && git ls-files -z | du -cb --files0-from=- | tail -1 | cut -f1)
if (($(stat -c %s "$scratch/bundle.tar.gz") + sources >= 64 << 20)); then
  echo "The bundle and the $((sources >> 20)) MiB of sources have grown to 64 MiB or more." >&2
  exit 1
fi
mkdir "$scratch/another host"
tar -C "$scratch/another host" -xf "$scratch/bundle.tar.gz"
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
"$bundle/scripts/gpu-check" ranks imported cnn language --device cpu --patience 2 \
  --out "$scratch/logs" || { cat "$scratch"/logs/* && exit 1; }
grep -q ' ranks/cnn/mpi  *passed ' "$scratch/logs/summary.txt"
grep -q ' imported/language/fp32  *passed ' "$scratch/logs/summary.txt"
