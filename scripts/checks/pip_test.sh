#!/usr/bin/env bash
# Installs the last commit with pip into new environments, from a git URL and as the wheel that pip
# has built from it, and trains on two ranks with each: pip_test.sh PYTHON [PIP_OPTION...]
# PYTHON has PyTorch.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$(readlink -f "$0")")/../common.sh"

python=$1
shift
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH

cat >train.py <<'END'
import torch
import torch.distributed as dist

dist.init_process_group("lockstep")
ranks = torch.ones(1)
dist.all_reduce(ranks)
assert ranks == 2

import lockstep

torch.manual_seed(0)
inputs = torch.randn(256, 4)
data = inputs, (inputs[:, 0] > 0).long()
model = torch.nn.Linear(4, 2)
lockstep.fit(model, data, epochs=20, batch_size=32, lr=0.05)
assert (model(inputs).argmax(1) == data[1]).float().mean() > 0.9
END

# install_and_use NAME PIP_ARGUMENT...
install_and_use() (
  "$python" -m venv --system-site-packages "$1"
  export PATH=$scratch/$1/bin:$PATH
  python -m pip install --cache-dir cache "${@:2}"
  local on_two_ranks=(timeout 300 mpirun --allow-run-as-root --oversubscribe -np 2)
  "${on_two_ranks[@]}" python train.py
  "${on_two_ranks[@]}" train_app --model mlp --data synthetic --steps 3 --out "$1/run"
  grep -Eq '"ranks": *2,' "$1/run/summary.json"
  [[ $(uname -m) != x86_64 ]] || LOCKSTEP_CPU_MODULE=generic train_app doctor | grep 'cpu (generic)'
)

# pip keeps the wheel of a commit in its cache.
install_and_use from-git --config-settings=setup-args=-Dcuda=disabled "$@" \
  "git+file://$root@$(git -C "$root" rev-parse HEAD)"
install_and_use from-wheel "$(find cache -name 'lockstep-*.whl')"
