#!/usr/bin/env bash
# Trains on CPU nodes, saves before the time limit, and requeues itself until the run is finished.
# If a node is lost, it goes on with the others.
#
#   sbatch --nodes 4 --cpus-per-task 32 scripts/slurm/cpu.sbatch --model resnet20 --out runs/a ...
#
# The arguments are train_app's, and may start with another of its commands, such as eval.
# sbatch's own options win over those below; a rank for each socket, with all of its cores, suits
# most nodes. Submit it from Lockstep's folder, or export LOCKSTEP, or have an installed Lockstep on
# PATH.
#SBATCH --job-name=lockstep
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=2
#SBATCH --time=4:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --no-kill
#SBATCH --open-mode=append

job=${LOCKSTEP:-$SLURM_SUBMIT_DIR}/scripts/slurm/job
[[ -x $job || -v LOCKSTEP ]] || job=$(command -v lockstep-slurm-job || echo "$job")
[[ -x $job ]] || { echo "There is no $job. Export LOCKSTEP, as Lockstep's folder." >&2 && exit 2; }
exec "$job" cpu "$@"
