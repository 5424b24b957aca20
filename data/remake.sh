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

baselines() {
  grid ladder.jsonl --lengths 4,8,16,32,64,256,1024,4096 --samples 24
  for rule in chance first-value last-literal slip-0.01; do statebench-lite run baseline/$rule ladder.jsonl; done
  # Resets at a fixed length part sensitivity from length, and a second variable count gives something to control for.
  statebench-lite generate traces --no-prompts --out resets.jsonl --family solvable,periodic \
    --num-variables 4,8 --lengths 256 --resets 0,4,16,64 --samples 24
  statebench-lite run baseline/slip-0.01 resets.jsonl
  grid written-ladder.jsonl --lengths 4,16,64,256,1024,4096 --samples 24
  for rule in last-literal slip-0.01; do statebench-lite run baseline/$rule written-ladder.jsonl --mode generate; done
}

stories() {
  statebench-lite generate stories --no-prompts --out stories.jsonl
  for rule in most-common first-mention last-mention own-mention reality; do statebench-lite run baseline/$rule stories.jsonl; done
  statebench-lite generate stories --no-prompts --out stories-some.jsonl --samples 10
  statebench-lite run $smol-Instruct stories-some.jsonl
}

automata() {
  statebench-lite generate automata --no-prompts --out frozen.jsonl
  statebench-lite generate automata --no-prompts --out holdout.jsonl --seed 43
  for items in frozen.jsonl holdout.jsonl; do
    for rule in chance all-zero all-one unchanged; do statebench-lite run baseline/$rule $items; done
  done
}

trained() { statebench-lite train --seeds 0,1,2; }

for part in ${@:-pretrained instruct baselines stories automata trained}; do $part; done
