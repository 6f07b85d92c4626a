#!/usr/bin/env bash
# Cross-builds for 64-bit Arm in build/arm, and tests that under qemu: arm_test.sh STEP. The steps
# are the functions below, and `build` comes first. `mixed_job` needs build/train_app too.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$(readlink -f "$0")")/../common.sh"
# shellcheck source=scripts/deps/arm_sysroot.sh
source "$root/scripts/deps/arm_sysroot.sh"

arm=$build/arm
sysroot=$build/arm-sysroot
# It has nothing beyond the first 64-bit instruction set, like a small board.
qemu=(qemu-aarch64 -cpu cortex-a53 -L "$sysroot")

step_build() {
  local package libraries=()
  for package in "${debian_packages[@]}" "${debian_mpi[@]}"; do
    [[ $package != *-dev ]] || libraries+=("$package")
  done
  make_arm_sysroot "$sysroot" "${libraries[@]}" catch2
  if [[ ! -f $arm/build.ninja ]]; then
    printf "[constants]\nsysroot = '%s'\n" "$sysroot" >"$sysroot/constants.ini"
    meson setup --cross-file "$sysroot/constants.ini" --cross-file "$root/scripts/checks/arm.ini" \
      -Dwerror=true -Dtests=enabled -Dcuda=disabled "$arm" "$root"
  fi
  ninja -C "$arm" -j "$(compilers)" -k 0 train_app test_modules test/cpu/test_cpu
}

step_conformance() {
  export OMP_WAIT_POLICY=passive
  LOCKSTEP_CPU_MODULE=neon "${qemu[@]}" "$arm/test_modules"
  "${qemu[@]}" "$arm/test/cpu/test_cpu" '[cpu]'
}

# train_on_two FIRST SECOND OPTION...: each rank is the name of an array with its command.
train_on_two() {
  local -n first=$1 second=$2
  local run=$scratch/run
  local options=(--data synthetic --batch-size 4 --steps 3 --threads 1 --out "$run" "${@:3}")
  rm -rf "$run"
  # The two kinds of processor lay out the locks of Open MPI's own shared memory differently.
  PMIX_MCA_gds=hash CUDA_VISIBLE_DEVICES='' timeout 900 \
    mpirun --allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca btl self,tcp \
    --mca btl_tcp_if_include lo -np 1 "${first[@]}" "${options[@]}" : \
    -np 1 "${second[@]}" "${options[@]}" | tee "$scratch/output"
  grep -q 'cpu (neon)' "$scratch/output"
  python3 -c 'import json, sys
hashes = json.load(sys.stdin)["replica_hashes"]
print("replica_hashes:", *hashes)
assert len(hashes) == 2 and hashes[0] == hashes[1]' <"$run/summary.json"
}

# shellcheck disable=SC2034 # train_on_two takes it by name.
step_arm_job() {
  local on_arm=("${qemu[@]}" "$arm/train_app")
  train_on_two on_arm on_arm --model mlp --collective shared
}

# shellcheck disable=SC2034 # train_on_two takes them by name.
step_mixed_job() {
  local on_x86=("$build/train_app") on_arm=("${qemu[@]}" "$arm/train_app")
  train_on_two on_x86 on_arm --model resnet20
}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"step_$1"
