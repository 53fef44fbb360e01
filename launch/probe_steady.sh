#!/usr/bin/env bash
# Makes the studies in docs/steady.md. Rerunning skips what is done.
#
#   launch/probe_steady.sh ablation|unroll|limits [RESULTS_FOLDER]
set -euo pipefail

part=${1:?give ablation, unroll or limits}
results=${2:-results}/steady_$part
runs=${RUNS:-runs}/steady-$part

bbjax() { "${PYTHON:-python3}" -m bbjax.main "$@"; }

keep() { "${PYTHON:-python3}" -m benchmarks.summary "$runs/$1"/results*.json "$results/$1.json"; }

on_validation=(--config.eval.{split=validation,videos=192,window_stride=14})
long_run=(--config.eval.{long_videos=16,long_steps=500})

# Trains briefly with one setting changed.
ablate() {
  bbjax train --config=steady:quick --workdir="$runs/$1" "--config.$1" \
    --config.train.{steps,checkpoint_every}=1000 "${on_validation[@]}" "${long_run[@]}"
  keep "$1"
}

# The shipped weights, or their whole second stage from runs/steady without unrolling. Both have 48
# target frames in each update.
unroll() {
  local command=(eval --model=steady)
  [[ $1 == shipped ]] ||
    command=(train --config=steady_unrolled "--config.$1" --config.train.batch_size=48)
  bbjax "${command[@]}" --workdir="$runs/$1" \
    "${on_validation[@]}" --config.eval.videos=0 "${long_run[@]}"
  keep "$1"
}

# Scores the shipped weights with one setting changed.
probe() {
  bbjax eval --model=steady --workdir="$runs/$1" "--config.$1" \
    --config.eval.videos=96 --config.eval.window_stride=7 "${long_run[@]}"
  keep "$1"
}

case $part in
ablation)
  action=ablate
  changes=(seed=0 seed=1 model.symmetric=False model.loss_power=1 model.noise=0 model.window=2
    model.coarse_blocks=0 train.optimizer=adam train.average=0 precision=bfloat16)
  ;;
unroll)
  action=unroll
  changes=(shipped train.horizon=1)
  ;;
limits)
  action=probe
  changes=(data.balls={3,2,4} data.speed={0.25,0.75} data.radius={1.0,1.4} data.noise={0.02,0.1}
    model.governor=0 precision=bfloat16)
  ;;
*)
  echo "error: no part '$part'; give ablation, unroll or limits" >&2
  exit 1
  ;;
esac

mkdir -p "$results"
for change in "${changes[@]}"; do
  [[ -e $results/$change.json ]] || "$action" "$change"
done
