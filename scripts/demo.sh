#!/usr/bin/env bash
# DeCoOp beside zero-shot CLIP on generated charts. It downloads nothing but CLIP's weights.
source "$(dirname "$0")/environment.sh"
decoop sweep --trainers CLIP DeCoOp SoftDePt --datasets demo --cfg vit_b32 --seeds 1 --output "${OUTPUT:-output}"
