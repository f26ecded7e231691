#!/usr/bin/env bash
# The paper's whole grid, then its tables and figures. Arguments go to `decoop sweep`: --gpus 0 1, say.
# environment: DATA, OUTPUT and SEEDS as for main.sh; DATASETS (all eleven)
source "$(dirname "$0")/environment.sh"
all="imagenet caltech101 oxford_pets stanford_cars oxford_flowers food101 fgvc_aircraft sun397 dtd eurosat ucf101"
read -ra datasets <<<"${DATASETS:-$all}"
read -ra seeds <<<"${SEEDS:-1 2 3 4 5}"
output=${OUTPUT:-output}
grid=(--datasets "${datasets[@]}" --seeds "${seeds[@]}" --root "${DATA:-data}" --output "$output" --download "$@")

# A dataset that cannot be had fails its own runs only.
status=0
decoop sweep --trainers CLIP PromptEnsemble CoOp CoCoOp SHIP DePt DeCoOp --cfg vit_b16 "${grid[@]}" || status=$?
decoop sweep --trainers CLIP CoOp DePt --cfg vit_b32 "${grid[@]}" || status=$?
decoop report "$output" --table all --paper --seeds "${seeds[@]}"
decoop plot "$output" --output "$output/figures"
exit $status
