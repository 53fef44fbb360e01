#!/usr/bin/env bash
# Trains one run on several nodes. Before the time limit it saves, and it requeues itself to resume.
# The workdir must be on a disk that all nodes share. Run `bbjax generate` first.
#
#   sbatch launch/slurm_job.sh CONFIG WORKDIR [--config.KEY=VALUE ...]
#   sbatch --ntasks-per-node=4 launch/slurm_job.sh ...    # one GPU for each task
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

# Runs in each task, which has numbers of its own. Tasks that share a node divide its GPUs.
as_task() {
  local tasks=$((SLURM_NTASKS / ${SLURM_JOB_NUM_NODES:-$SLURM_NTASKS})) gpus share first
  IFS=, read -ra gpus <<<"${CUDA_VISIBLE_DEVICES:-}"
  share=$((${#gpus[@]} / tasks))
  if ((tasks > 1 && share > 0)); then
    first=$((SLURM_LOCALID * share))
    JAX_LOCAL_DEVICE_IDS=$(seq -s, "$first" $((first + share - 1)))
    export JAX_LOCAL_DEVICE_IDS
  fi
  exec "$@" --process-id="$SLURM_PROCID"
}

# From Slurm 22.05 to 23.02, srun would give each task one core, whatever the job has.
export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1}

# NCCL cannot reach a neighbour's GPU if Slurm hides it.
SLURM_GPU_BIND=none srun bash -c "$(declare -f as_task)"'; as_task "$@"' bash \
  "${PYTHON:-python3}" -m bbjax.main train --config="$config" --workdir="$workdir" "${@:3}" \
  --coordinator="$first_node:$((20000 + SLURM_JOB_ID % 10000))" --processes="$SLURM_NTASKS"
status=$?

# 143 is how bbjax ends once SIGTERM has made it save.
if ((status == 143)); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
