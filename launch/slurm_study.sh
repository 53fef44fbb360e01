#!/usr/bin/env bash
# Runs a study as an array, one run for each task. `bbjax study --dry-run` numbers the runs. Submit
# it again to resume, and run `bbjax study` with the same config and workdir for the report.
#
#   sbatch --array=0-11 launch/slurm_study.sh STUDY WORKDIR [--config.KEY=VALUE ...]
#
#SBATCH --gpus=1
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

exec "${PYTHON:-python3}" -m bbjax.main study --config="${1:?give a study and a workdir}" \
  --workdir="${2:?give a workdir}" --index="${SLURM_ARRAY_TASK_ID:?submit it with --array}" "${@:3}"
