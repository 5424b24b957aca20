#!/usr/bin/env bash
# The commands behind the committed runs. Each one resumes, so on the committed store they add nothing.
# To repeat them: STATEBENCH_LITE_DATA=fresh bash data/remake.sh [pretrained|instruct|baselines|stories|automata|trained]
set -euo pipefail
export STATEBENCH_LITE_DATA="$(realpath -m "${STATEBENCH_LITE_DATA:-data}")"
cd "$(mktemp -d)"
smol=hf/HuggingFaceTB/SmolLM2-135M
pythia=hf/EleutherAI/pythia-160m

grid() { statebench-lite generate traces --no-prompts --num-variables 4 --out "$@"; }

pretrained() {
  grid code.jsonl --lengths 4,8,16,32,64 --samples 24
  grid code-half.jsonl --lengths 4,8,16,32,64 --samples 12
  grid formats.jsonl --lengths 4,16,64 --samples 8 --format spreadsheet-cells,ruler
  grid filler.jsonl --lengths 8 --samples 6 --family r-trivial,aperiodic,periodic \
    --filler-proportion 0.25,0.75 --filler-distraction easy,medium,hard
  statebench-lite run $smol code.jsonl
  statebench-lite run $pythia code-half.jsonl
  for items in formats.jsonl filler.jsonl; do
    for model in $smol $pythia; do statebench-lite run $model $items; done
  done
}

instruct() {
  grid written.jsonl --lengths 4,16,64 --samples 8
  statebench-lite run $smol-Instruct written.jsonl --mode generate --max-tokens 64
}

for part in ${@:-pretrained instruct baselines stories automata trained}; do $part; done
