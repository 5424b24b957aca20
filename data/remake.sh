#!/usr/bin/env bash
# The commands behind the committed runs. Each one resumes, so it adds only what the store lacks.
# To repeat them: STATEBENCH_LITE_DATA=fresh bash data/remake.sh [PART...], with parts from the last line.
set -euo pipefail
export STATEBENCH_LITE_DATA="$(realpath -m "${STATEBENCH_LITE_DATA:-data}")"
notebooks="$(dirname "$(realpath "$0")")/../notebooks"
cd "$(mktemp -d)"
three=r-trivial,aperiodic,periodic
four=8,16,32,64

grid() { statebench-lite generate traces --no-prompts --num-variables 4 --out "$@"; }
released() { statebench-lite generate release --no-prompts --filler-proportion 0 --samples 12 --lengths "$1" --out "${@:2}"; }
smol() { statebench-lite run hf/HuggingFaceTB/SmolLM2-135M "$@"; }
instruct() { statebench-lite run hf/HuggingFaceTB/SmolLM2-360M-Instruct "$@"; }

# About five CPU hours. Twelve rows for each of the four sizes make 48 for a point.
pretrained() {
  released $four code.jsonl --family $three
  released $four sums.jsonl --family solvable
  released $four two.jsonl --family $three --format ruler,spreadsheet-cells
  released $four others.jsonl --family $three --format cube-painting,status-lights,people-in-rooms
  for items in code sums two others; do smol $items.jsonl; done
  statebench-lite run hf/HuggingFaceTB/SmolLM2-360M two.jsonl
  statebench-lite run hf/EleutherAI/pythia-160m code.jsonl
}

filler() {
  grid filler.jsonl --lengths 4 --samples 48 --family r-trivial \
    --filler-proportion 0.25,0.75 --filler-distraction easy,medium,hard
  smol filler.jsonl
}

written() {
  statebench-lite generate traces --no-prompts --num-variables 2 --lengths 4,8,32 --samples 48 --out written.jsonl
  instruct written.jsonl --prefill --batch-size 16 --dtype bfloat16
}

story_model() { statebench-lite generate stories --no-prompts --out stories.jsonl && instruct stories.jsonl; }

ring() {
  statebench-lite generate automata --family ECA90 --size 6 --lengths 1,2,3,4 --samples 48 --out ring.jsonl
  instruct ring.jsonl --prefill --batch-size 16
  statebench-lite run baseline/unchanged ring.jsonl
}

baselines() {
  grid ladder.jsonl --lengths 4,8,16,32,64,256,1024,4096 --samples 96
  for rule in chance first-value last-literal slip-0.01; do statebench-lite run baseline/$rule ladder.jsonl; done
  # Resets at a fixed length part sensitivity from length, and a second variable count gives something to control for.
  statebench-lite generate traces --no-prompts --out resets.jsonl --family solvable,periodic \
    --num-variables 4,8 --lengths 256 --resets 0,4,16,64 --samples 24
  statebench-lite run baseline/slip-0.01 resets.jsonl
  statebench-lite generate traces --no-prompts --num-variables 2 --lengths 4,8,32,128,512 --samples 48 --out pairs.jsonl
  for rule in last-literal slip-0.01; do statebench-lite run baseline/$rule pairs.jsonl --mode generate; done
  grid slips.jsonl --lengths 64,256 --samples 200 --family periodic
  statebench-lite run baseline/slip-0.003 slips.jsonl --mode generate
  grid aloud.jsonl --lengths 256 --samples 96 --family periodic
  statebench-lite run baseline/slip-aloud-0.01 aloud.jsonl --mode generate
}

stories() {
  statebench-lite generate stories --no-prompts --out stories.jsonl
  for rule in most-common first-mention last-mention own-mention reality; do statebench-lite run baseline/$rule stories.jsonl; done
}

automata() {
  statebench-lite generate automata --no-prompts --out frozen.jsonl
  statebench-lite generate automata --no-prompts --out holdout.jsonl --seed 43
  for items in frozen.jsonl holdout.jsonl; do
    for rule in chance all-zero all-one unchanged; do statebench-lite run baseline/$rule $items; done
  done
}

# Three to five CPU hours. Add --shard I/N to each line to split them between machines.
report() {
  statebench-lite train
  statebench-lite train --family solvable,periodic,periodic-curriculum --seeds 1,2
}

slots() {
  statebench-lite train --architecture slots --seeds 0,1,2 --family periodic,aperiodic,r-trivial
  statebench-lite train --architecture slots --family solvable --test-length 1024
  statebench-lite train --architecture slots --seeds 0,1,2 --task parity,even-pairs,cycle,flip-flop,S3,A5,S5-swaps
  statebench-lite train --architecture slots --task S5,arithmetic
}

# About an hour of CPU time.
machines() {
  statebench-lite train --seeds 0,1,2 --task parity,even-pairs,cycle,flip-flop,S3
  statebench-lite train --task A5,S5-swaps
  for count in 1 4; do
    statebench-lite train --seeds 0,1,2 --task S3 --architecture deltaproduct --option reflections=$count
  done
}

layers() { papermill "$notebooks/10-your-layer.ipynb" layers.ipynb -p train True; }

for part in ${@:-pretrained filler written story_model ring baselines stories automata slots machines layers report}; do $part; done
