#!/bin/bash
# Starts a service on a job's first node, runs the job's tasks against it, and stops it.
#
#     sbatch --nodes 2 --gpus-per-node 4 deploy/slurm.sh python train.py
#
# Submit it from an environment that has `batchwell`, with BATCHWELL_HOME naming your store.
#SBATCH --job-name=train
set -euo pipefail

unset BATCHWELL_TOKENS
BATCHWELL_TOKEN=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
export BATCHWELL_TOKEN

# Port 0 takes a free one, since the node may be shared. `--device auto` would take a trainer's GPU.
announcement=$(mktemp)
batchwell serve --host 0.0.0.0 --port 0 --device cpu >"$announcement" &
service=$!
trap 'kill $service 2>/dev/null || true; wait; rm -f "$announcement"' EXIT

until port=$(sed -nE 's/^batchwell is serving .*:([0-9]+)$/\1/p' "$announcement" | grep .); do
    if ! kill -0 $service 2>/dev/null; then
        echo "batchwell did not start" >&2
        exit 1
    fi
    sleep 1
done

export BATCHWELL_URL=http://$SLURMD_NODENAME:$port
export no_proxy=$SLURMD_NODENAME${no_proxy:+,$no_proxy}
srun "$@"
