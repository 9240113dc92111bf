#!/usr/bin/env bash
# All that needs a GPU, for `make gpu-check`. Arguments name the steps to run; by default all.
set -uo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3} weights=${WEIGHTS:-random} out=${OUT:-build/gpu-check}
mkdir -p "$out" && out=$(cd "$out" && pwd) || exit 2
export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1
steps=(self-test tests feeding compile segment segment-compiled) marks=gpu
if [ "$weights" = random ]; then
    export HF_HUB_OFFLINE=1
    marks="gpu and not weights"
else
    steps+=(track)
fi
[ $# -eq 0 ] || steps=("$@")

# Without this, the tests would all be skipped, and pass.
"$python" -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "torch finds no CUDA device.")' || exit 3

step() {
    local large=(-m benchmarks.segment_precision --device cuda --model facebook/sam2.1-hiera-large --weights "$weights")
    case $1 in
        self-test) "$python" -m segtui self-test --device cuda ;;
        tests) "$python" -m pytest -m "$marks" ;;
        feeding) "$python" -m benchmarks.gpu_feeding --weights "$weights" ;;
        compile) "$python" -m segtui self-test --device cuda --set only=compile ;;
        segment) "$python" "${large[@]}" ;;
        segment-compiled) "$python" "${large[@]}" --compile ;;
        track) "$python" -m benchmarks.track_speed --device cuda ;;
        *) echo "There is no step $1." && return 2 ;;
    esac
}

failed=()
for name in "${steps[@]}"; do
    echo "== $name"
    step "$name" 2>&1 | tee "$out/$name.log" || failed+=("$name")
done
echo "Failed: ${failed[*]:-none}. The logs are in $out."
[ ${#failed[@]} -eq 0 ]
