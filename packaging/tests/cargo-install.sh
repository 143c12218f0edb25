#!/usr/bin/env bash
# Usage: cargo-install.sh TARGET
# Installs the program with cargo, from the packaged crates and from the last commit, and tries it.
set -euo pipefail
export CARGO_TARGET_DIR=$1
project=$(realpath "$(dirname "$0")/../..")
# shellcheck source=packaging/tests/common.sh
source "$project/packaging/tests/common.sh"
version=$("$project/packaging/scripts/version")
unset MAKEFLAGS
enter_scratch

try() {
    local root=$scratch/$1
    shift
    cargo install --quiet --locked --debug --root "$root" "$@"
    PATH=$root/bin:$PATH
    start_daemon --data "$root/data"
    prints hello bash -ec "$(code_block "$project/README.md" "atmiq put")"
    stop_jobs
    echo "cargo install $* ... ok"
}

cargo package --quiet --locked --no-verify --allow-dirty --manifest-path "$project/Cargo.toml" \
    --workspace --exclude atmiq-capi --exclude atmiq-headers --exclude atmiq-testing
# The unpacked crates stand in for a registry.
mkdir .cargo
for crate in atmiq{,-client,-engine,-proto,-server,-store}; do
    tar -xf "$CARGO_TARGET_DIR/package/$crate-$version.crate"
    [ "$crate" = atmiq ] || echo "patch.crates-io.$crate.path = '$crate-$version'" >>.cargo/config.toml
done
cargo update --quiet --workspace --manifest-path "atmiq-$version/Cargo.toml"
try from-crates --path "atmiq-$version"
rm -r .cargo
try from-git --git "file://$project" --rev "$(git -C "$project" rev-parse HEAD)" atmiq
