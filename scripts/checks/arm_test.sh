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

# trains_alike TEXT COMMAND...: the job must say the text, and end with two equal replicas.
trains_alike() {
  CUDA_VISIBLE_DEVICES='' timeout 900 "${@:2}" | tee "$scratch/output"
  grep -qF "$1" "$scratch/output"
  python3 -c 'import json, sys
hashes = json.load(sys.stdin)["replica_hashes"]
print("replica_hashes:", *hashes)
assert len(hashes) == 2 and hashes[0] == hashes[1]' <"$scratch/run/summary.json"
}

# The ranks are threads, since qemu cannot map the window of two processes a second time.
step_arm_job() {
  OMPI_MCA_ess_singleton_isolated=1 trains_alike 'cpu (neon), collective shared memory' \
    "${qemu[@]}" "$arm/train_app" "${options[@]}" --model cnn --replicas 2
}

# The two kinds of processor lay out the locks of Open MPI's own shared memory differently.
step_mixed_job() {
  PMIX_MCA_gds='hash' trains_alike 'cpu (neon)' mpirun --allow-run-as-root --oversubscribe \
    --bind-to none --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include lo \
    -np 1 "$build/train_app" "${options[@]}" --model resnet20 : \
    -np 1 "${qemu[@]}" "$arm/train_app" "${options[@]}" --model resnet20
}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
options=(--data synthetic --batch-size 4 --steps 3 --threads 1 --out "$scratch/run")
"step_$1"
