#!/bin/sh
# Writes 1,000 records to a target in four checkpointed parts. Run again after a crash, it carries on
# from the last checkpoint.
#
# Usage: lakesweep hold --resume TARGET -- examples/write.sh
set -eu

done=$(wc -l <"$LAKESWEEP_FILE")
while [ "$done" -lt 1000 ]; do
    seq -f 'record %04g' "$done" $((done + 249)) >>"$LAKESWEEP_FILE"
    lakesweep lease checkpoint
    done=$((done + 250))
done
