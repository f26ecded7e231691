#!/usr/bin/env bash
# The loop behind every scripts/NAME/main.sh: loop.sh TRAINER DATASET [SHOTS...] [KEY VALUE...]
set -euo pipefail
if [ $# -lt 2 ] || [[ $2 == -* ]]; then
    echo "usage: main.sh DATASET [SHOTS...] [KEY VALUE...]" >&2
    echo "environment: DATA (data), OUTPUT (output), SEEDS (1 2 3 4 5), CFG (vit_b16)" >&2
    exit 2
fi
trainer=$1 dataset=$2 shots=()
shift 2
while [[ ${1:-} =~ ^-?[0-9]+$ ]]; do
    shots+=("$1")
    shift
done
source "$(dirname "$0")/environment.sh"
read -ra seeds <<<"${SEEDS:-1 2 3 4 5}"

# One process runs every seed, so the backbone is loaded once. Finished runs are skipped.
decoop sweep --trainers "$trainer" --datasets "$dataset" --shots "${shots[@]:-16}" --seeds "${seeds[@]}" \
    --cfg "${CFG:-}" --root "${DATA:-data}" --output "${OUTPUT:-output}" --download ${1:+--set} "$@"
