#!/usr/bin/env bash
# Runs in scripts/slurm-sandbox, beside x.npy and y.npy. Prints how each of several jobs has ended.
set -euo pipefail

# submit NAME OPTION...
submit() {
  sbatch --quiet --job-name "$1" --output "$1.log" "$LOCKSTEP/scripts/slurm/cpu.sbatch" \
    --model mlp --data x.npy --labels y.npy --batch-size 8 --threads 1 "${@:2}"
}

await_training() {
  until [[ -s $1/metrics.jsonl ]]; do sleep 0.01; done
}

submit unbroken --steps 1000
submit signalled --steps 1000 --out overridden --out "a \$(run)"
await_training "a \$(run)"
# Rank 0 is held until the signal is pending, or a slow SLURM would let the run finish first.
[[ $(<"a \$(run)/.lock") =~ pid\ ([0-9]+) ]]
first=${BASH_REMATCH[1]}
kill -STOP "$first"
scancel --signal USR1 --name signalled
until grep -q '^ShdPnd:.*200$' "/proc/$first/status"; do sleep 0.01; done
kill -CONT "$first"

submit cancelled --steps 1000000 --out cancelled
submit asked --steps 1000000 --out=asked
submit at-step --steps 10 --stop-at-step 3
submit refused --steps none
await_training cancelled
scancel --name cancelled
await_training asked
"$TRAIN_APP" stop asked
srun --mpi=none --ntasks 2 --job-name apart "$TRAIN_APP" doctor 2>&1 || true

while [[ -n $(squeue --noheader) ]]; do sleep 0.1; done
scontrol --oneliner show jobs |
  sed -E 's/.*JobName=(\S+).*JobState=(\S+).*Restarts=(\S+).* ExitCode=([0-9]+).*/\1: \2 \3 restarts, exit \4/'
tail -n 5 ./*.log
