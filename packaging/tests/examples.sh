#!/usr/bin/env bash
# Usage: with-postgres examples.sh PREFIX FOLDER-OF-RUST-EXAMPLES
# Runs the examples against real daemons.
set -euo pipefail
prefix=$1 rust=$2
project=$(realpath "$(dirname "$0")/../..")
examples=$project/examples
# shellcheck source=packaging/tests/common.sh
source "$project/packaging/tests/common.sh"
export PATH=$prefix/bin:$PATH PKG_CONFIG_PATH=$prefix/lib/pkgconfig
strict=(-Wall -Wextra -Werror)
unset MAKEFLAGS
enter_scratch

# A new file fails here until some test runs it.
declare -A run_elsewhere=(
    [adapter.adl]=ctests/broker_adapter.c [adapter.c]=ctests/broker_adapter.c
    [mover.c]=ctests/mover.c
)
ran=(README.md)

passed() {
    ran+=("$@")
    echo "examples: $* ... ok"
}

prints "100 of 100 accounts" "$examples/demo.sh" "$prefix" "$ATMIQ_TEST_STORE"
passed demo.sh demo.c

prints "298 payments were booked once" "$examples/payments.sh" "$rust/payments"
passed payments.sh payments.rs payments.toml

cmake -S "$examples" -B build -DCMAKE_PREFIX_PATH="$prefix" -DCMAKE_C_FLAGS="${strict[*]}" >/dev/null
cmake --build build >/dev/null
passed CMakeLists.txt

start_daemon --data data --config "$examples/server.toml"

makes_one_invoice() {
    prints "committed: invoice for order 17" "$@"
    [ "$(atmiq get QSPACE/INVOICES)" = "invoice for order 17" ] || fail "$* left another invoice"
    refuses "" atmiq get QSPACE/INVOICES
    refuses "" atmiq get QSPACE/ORDERS
    ATMIQ_ADDR=$PWD/nobody refuses "no atmiq daemon" "$@"
}

prints "committed, in one sync" build/queues
atmiq purge QSPACE/INVOICES --yes >/dev/null
passed queues.c

makes_one_invoice "$rust/orders"
passed orders.rs

LD_LIBRARY_PATH=$(pkg-config --variable=libdir atmiq) makes_one_invoice python3 "$examples/orders.py"
passed orders.py

cobc -x -fstatic-call -Wall -Werror "$examples/orders.cob" \
    -I "$(pkg-config --variable=copydir atmiq)" -Q "$(pkg-config --libs atmiq)"
makes_one_invoice ./orders
"$project/packaging/tests/copybook.sh" "$prefix"
passed orders.cob

build/server &
printf 'order 17' | atmiq put QSPACE/TO_BILL >/dev/null
prints "invoice for order 17" atmiq get QSPACE/INVOICES --wait 60s
passed server.c server.toml

printf 'one\ntwo\n' | atmiq publish news --type string >/dev/null
prints one build/subscriber news bookmarks 1
prints two build/subscriber news bookmarks 1
if readelf --dynamic build/subscriber | grep libatmiq; then fail "it is not linked statically"; fi
passed subscriber.c
stop_jobs

[[ $ATMIQ_TEST_STORE =~ //(.*)@(.*):([0-9]+)/ ]]
export PGUSER=${BASH_REMATCH[1]} PGHOST=${BASH_REMATCH[2]} PGPORT=${BASH_REMATCH[3]}
createdb bank
psql -Xq -v ON_ERROR_STOP=1 bank -f "$examples/bank.sql"
start_daemon --data bank --config "$examples/bank.toml"
printf '1 ann bob 25' | atmiq put QSPACE/TRANSFERS --type string >/dev/null
build/bank
prints "1 paid" atmiq get QSPACE/RECEIPTS
prints 1025 psql -XAt bank -c "SELECT balance FROM account WHERE name = 'bob'"
passed bank.c bank.sql bank.toml

for path in "$examples"/*; do
    name=${path##*/}
    [ -f "$path" ] || continue
    [ "$name" = README.md ] || grep -qF "\`$name\`" "$examples/README.md" ||
        fail "examples/README.md does not list $name"
    [[ " ${ran[*]} " = *" $name "* ]] || grep -qsF "$name" "$project/${run_elsewhere[$name]-}" ||
        fail "no test runs examples/$name"
done
