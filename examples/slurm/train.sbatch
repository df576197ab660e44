#!/bin/bash
# Trains across as many time limits as it takes. Compile the plan with a shard for each node, then:
#     sbatch --nodes 4 train.sbatch PLAN DIR [more flags for dpt-run]
# DIR is a folder that all nodes see; it gets the checkpoints, the log and the final weights.
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --time=4:00:00
#SBATCH --signal=TERM@300
#SBATCH --requeue
#SBATCH --open-mode=append

plan=${1:?give the plan} dir=${2:?give a shared folder}
shift 2
mkdir -p "$dir" || exit

# Five minutes before the limit Slurm sends SIGTERM to the shards, which save and exit with 128 + 15.
srun --cpu-bind=none dpt-run "$plan" --file-store-path "$dir/rendezvous" \
    --checkpoint-dir "$dir/checkpoints" --checkpoint-every 1000 --resume \
    --log "$dir/log.jsonl" --save "$dir/weights.safetensors" "$@"
status=$?

# Slurm itself requeues a job that is preempted or loses a node. Exit 1 is an error that would only come again.
if [ "$status" -eq 143 ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
