#!/usr/bin/env bash
# Measures bbjax on one GPU, in parts of under 10 minutes. docs/performance.md explains them.
#
#   launch/gpu_campaign.sh check|benchmark|alternatives|train [RESULTS_FOLDER]
#   REHEARSE=1 launch/gpu_campaign.sh ...    # the same steps with tiny models, for a CPU
set -euo pipefail

part=${1:?give check, benchmark, alternatives or train}
results=$(realpath -m "${2:-results/gpu}")
runs=$(realpath -m "${RUNS:-runs/campaign}")
variant=${REHEARSE:+:smoke}
seconds=${TRAIN_SECONDS:-400} # The rest of the 10 minutes is for scoring.
python=${PYTHON:-python3}
cd "$(dirname "$0")/.."
mkdir -p "$results"

bbjax() { "$python" -m bbjax.main "$@"; }

# Each row is saved as it comes, so a second call goes on where the time limit stopped the first.
benchmark() {
  local status=0 options=(--output="$results/benchmark.json")
  [[ -z $variant ]] || options+=(--models=seq2seq:smoke --tasks=train --rounds=1 --no-compile)
  timeout 570 "$python" -m benchmarks.speed "${options[@]}" || status=$?
  ((status != 124)) || echo "Out of time: run this part again to go on."
  ((status == 0 || status == 124))
}

# The settings whose best value depends on the device, each in the real training loop.
alternatives() {
  local setting
  for setting in train.feed={device,host} precision={bfloat16,highest} train.remat=True; do
    [[ -e $results/$setting.json ]] ||
      "$python" -m benchmarks.overheads --models "seq2seq$variant" --rounds 3 \
        --set data.source=simulate "$setting" --output="$results/$setting.json"
  done
}

train() {
  local name status workdir
  for name in seq2seq convlstm multi_decoder; do
    workdir=$runs/$name${variant/:/-}
    status=0
    if [[ ! -e $workdir/finished ]]; then
      if ((SECONDS >= seconds)); then
        echo "Out of time before $name: run this part again."
        return
      fi
      # Training ends with a short scoring, so that the time limit cannot cut off the full one.
      timeout --foreground $((seconds - SECONDS)) "$python" -m bbjax.main train \
        --config="$name$variant" --workdir="$workdir" --config.data.source=simulate \
        --config.eval.videos=96 --config.eval.long_videos=8 || status=$?
      ((status == 0 || status == 124)) || exit "$status"
      if ((status == 0)); then
        bbjax eval --workdir="$workdir" --full
        touch "$workdir/finished"
      elif compgen -G "$workdir/checkpoints/[0-9]*" >/dev/null; then
        bbjax eval --workdir="$workdir"
      fi
    fi
    if [[ -e $workdir/results.json ]]; then
      cp "$workdir/results.json" "$results/$name.json"
    fi
    if ((status)); then
      echo "$name is not finished: run this part again to go on."
      return
    fi
  done
  echo "All three models are trained and scored: $results"
}

case $part in
check) "$python" -m benchmarks.device_check ${REHEARSE:+seq2seq:smoke} --output="$results/device_check.json" ;;
benchmark) benchmark ;;
alternatives) alternatives ;;
train) train ;;
*)
  echo "error: no part '$part'; give check, benchmark, alternatives or train" >&2
  exit 1
  ;;
esac
