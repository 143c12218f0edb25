#!/usr/bin/env bash
# Measures what TLS and a PostgreSQL store cost, and prints the table of docs/deployment.md.
# Usage: benches/sizing.sh ATMIQ [options of `atmiq bench`]. Stores go under TMPDIR.
set -euo pipefail

self=$(realpath "$0")

# Prints one row: a title, `local` or `tls`, and the daemon's store option.
measure() {
    local title=$1 way=$2 port
    port=$(python3 -c 'import socket; s = socket.create_server(("127.0.0.1", 0)); print(s.getsockname()[1])')
    cat >atmiq.toml <<EOF
[network]
listen = "tls://127.0.0.1:$port"
certificate = "tls/server.pem"
key = "tls/server.key"
client_ca = "tls/ca.pem"

[[allow]]
who = ["net:bench"]
all = true
EOF
    export ATMIQ_ADDR=$PWD/socket ATMIQ_LOG=warn
    coproc DAEMON { exec "$atmiq" serve --config atmiq.toml "$3" "$4"; }
    daemon=$DAEMON_PID
    read -r _ <&"${DAEMON[0]}"
    if [[ $way == tls ]]; then
        ATMIQ_ADDR=tls://127.0.0.1:$port
    fi
    ATMIQ_CA_FILE=tls/ca.pem ATMIQ_CERT_FILE=tls/bench.pem ATMIQ_KEY_FILE=tls/bench.key \
        "$atmiq" bench --running QSPACE --json "${options[@]}" | python3 -c '
import itertools, json, sys
results = sorted(json.load(sys.stdin)["results"], key=lambda r: (r["size"], r["clients"]))
for (size, clients), row in itertools.groupby(results, lambda r: (r["size"], r["clients"])):
    cells = ("{per_second:,.0f} ({p99_us:,} µs)".format(**r) for r in row)
    print("|", " | ".join([sys.argv[1], f"{size:,}", str(clients), *cells]), "|")
' "$title"
    kill "$daemon"
    wait "$daemon"
    daemon=
}

# The script calls itself under with-postgres, with the name of the store in SIZING_STORE.
atmiq=$(realpath "$(command -v "${1:?give the path of atmiq}")")
options=("${@:2}")
folder=$(mktemp -d)
daemon=
trap '[[ -z $daemon ]] || kill "$daemon"; rm -rf "$folder"' EXIT
cd "$folder"
"$atmiq" cert tls --client bench >/dev/null

if [[ ${SIZING_STORE-} ]]; then
    measure "$SIZING_STORE, local" local --store "$ATMIQ_TEST_STORE&schema=local"
    measure "$SIZING_STORE, TLS" tls --store "$ATMIQ_TEST_STORE&schema=tls"
    exit
fi
echo "| Store and clients | Bytes | Clients | Enqueues a second (p99) | Dequeues | Transactions |"
echo "|---|---|---|---|---|---|"
measure "SQLite, local" local --data local
measure "SQLite, TLS" tls --data remote
with_postgres=$(dirname "$self")/../packaging/scripts/with-postgres
SIZING_STORE=PostgreSQL "$with_postgres" "$self" "$atmiq" "${options[@]}"
SIZING_STORE="PostgreSQL with standby" "$with_postgres" --standby "$self" "$atmiq" "${options[@]}"
