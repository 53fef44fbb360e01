#!/usr/bin/env bash
# Trains one run on several nodes. Before the time limit it saves, and it requeues itself to resume.
# The workdir must be on a disk that all nodes share. Run `bbjax generate` first.
#
#   sbatch launch/slurm_job.sh CONFIG WORKDIR [--config.KEY=VALUE ...]
#
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=TERM@180
#SBATCH --requeue
#SBATCH --open-mode=append
set -uo pipefail

config=${1:?give a config and a workdir}
workdir=${2:?give a workdir}
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)

# Each task has its own SLURM_PROCID, so the inner shell has to expand it.
srun bash -c 'exec "$@" --process-id="$SLURM_PROCID"' bash \
  "${PYTHON:-python3}" -m bbjax.main train --config="$config" --workdir="$workdir" "${@:3}" \
  --coordinator="$first_node:$((20000 + SLURM_JOB_ID % 10000))" --processes="$SLURM_NTASKS"
status=$?

# 143 is how bbjax ends once SIGTERM has made it save.
if ((status == 143)); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
