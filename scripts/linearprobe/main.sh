#!/usr/bin/env bash
# usage: main.sh DATASET [SHOTS...] [KEY VALUE...]
exec bash "$(dirname "$0")/../loop.sh" LinearProbe "$@"
