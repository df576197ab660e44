#!/bin/sh
# Trains ResNet-50 on IMAGES, a folder with a subfolder of JPEGs for each class. README.md has the settings.
set -eu

if [ $# -lt 2 ]; then
    echo "usage: $0 IMAGES WORK_FOLDER [FLAG of dpt-run...]" >&2
    exit 2
fi
images=$1 work=$2
shift 2
: "${DEVICES:=1}" "${SHARDS:=1}" "${BATCH:=256}" "${LR:=0.1}" "${CROP:=224}"

mkdir -p "$work"
if [ ! -e "$work/data.txt" ]; then
    dpt-data "$images" --resize $((CROP * 256 / 224)) --overwrite -o "$work/train_lmdb" \
        --test-output "$work/test_lmdb" >"$work/data.tmp"
    mv "$work/data.tmp" "$work/data.txt"
fi
cat "$work/data.txt"
samples=$(sed -n '1{s/,//g; s/.*: \([0-9]*\) .*/\1/p}' "$work/data.txt")
classes=$(wc -l <"$work/train_lmdb/classes.txt")

python3 -B "$(dirname "$0")/../../tools/dev/bench/nets.py" resnet50 "$work" --classes "$classes"

# The rate falls tenfold every 30 epochs, and training ends after 90.
stepsize=$(((30 * samples + BATCH - 1) / BATCH))
dpt-compile "$work/predict_net.pbtxt" -o "$work/plan.pb" --devices "$DEVICES" --shards "$SHARDS" --batch-size "$BATCH" \
    --train-data "$work/train_lmdb" --test-data "$work/test_lmdb" --crop "$CROP" --mirror --mean 128 --std 128 \
    --optimizer nesterov --momentum 0.9 --weight-decay 1e-4 \
    --lr "$LR" --lr-policy step --gamma 0.1 --stepsize $stepsize --max-iter $((3 * stepsize))

exec dpt-run "$work/plan.pb" --shuffle --checkpoint-dir "$work/checkpoints" --resume --log "$work/log.jsonl" \
    --save "$work/trained.pb" "$@"
