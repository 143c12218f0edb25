#!/usr/bin/env bash
# Usage: payments.sh PROGRAM
# Runs a sender and four workers of payments.rs, kills them and the daemon at random, and checks
# the ledger.
set -euo pipefail
program=$(realpath "$1") config=$(realpath "$(dirname "$0")/payments.toml") count=300
work=$(mktemp -d)
trap 'jobs -p | xargs --no-run-if-empty kill 2>/dev/null || true; wait; rm -rf "$work"' EXIT
cd "$work"
export ATMIQ_ADDR=$work/socket
pids=()

# Starts whichever of the daemon, the sender and the workers is not running.
revive() {
    for role in 0 1 2 3 4 5; do
        kill -0 "${pids[role]-none}" 2>/dev/null && continue
        case $role in
        0) atmiq serve --data data --config "$config" >/dev/null 2>>log & ;;
        1) "$program" send "$count" 2>>log & ;;
        *) "$program" work 2>>log & ;;
        esac
        pids[role]=$!
    done
}

kills=0 deadline=$((SECONDS + 120))
until [ "$(atmiq export BANK/LEDGER 2>/dev/null | wc -l)" -ge $((count - 2)) ] || ((SECONDS > deadline)); do
    revive
    sleep 0.05
    if ((kills < 30)); then
        victim=${pids[RANDOM % 6]} kills=$((kills + 1))
        { kill -KILL "$victim" && wait "$victim"; } 2>/dev/null || true
    fi
done 2>>log
"$program" send "$count"

# Each account's payments, in the order in which they were booked, and as they were sent.
atmiq export BANK/LEDGER | sed 's/.*"body":"\([^"]*\)".*/\1/' | sort --stable -k1,1 >booked
seq "$count" | grep -vx -e 13 -e 21 | awk '{ print $1 % 5, $1, 10 }' | sort --stable -k1,1 >sent
diff sent booked || { cat log >&2 && exit 1; }
[ -z "$(atmiq export BANK/PAYMENTS)" ] && [ "$(atmiq get BANK/ERRORQ)" = ten ] || exit 1
echo "After $kills kills, $(wc -l <booked) payments were booked once and in order; one is parked, and one was cancelled."
