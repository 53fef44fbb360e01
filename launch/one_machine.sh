#!/usr/bin/env bash
# Trains on all of this machine's GPUs, and goes on after you log out. Rerunning resumes.
#
#   launch/one_machine.sh CONFIG WORKDIR [--config.KEY=VALUE ...]
set -euo pipefail

config=${1:?give a config and a workdir}
workdir=${2:?give a workdir}
mkdir -p "$workdir"
nohup "${PYTHON:-python3}" -m bbjax.main train --config="$config" --workdir="$workdir" "${@:3}" \
  >>"$workdir/train.log" 2>&1 &
echo "Training as process $!; 'kill $!' saves and stops. The log is $workdir/train.log."
