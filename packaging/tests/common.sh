# shellcheck shell=bash
# What the tests in this folder share.

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# Usage: prints TEXT COMMAND...
prints() {
    local output
    output=$("${@:2}") || fail "\`${*:2}\` failed: $output"
    [[ $output = *"$1"* ]] || fail "\`${*:2}\` printed \"$output\", without \"$1\""
}

# Usage: refuses TEXT COMMAND...
refuses() {
    local output
    if output=$("${@:2}" 2>&1); then fail "\`${*:2}\` should have failed: $output"; fi
    [[ $output = *"$1"* ]] || fail "\`${*:2}\` printed \"$output\", without \"$1\""
}

eventually() {
    local deadline=$((SECONDS + 60))
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || fail "\`$*\` never succeeded"
        sleep 0.05
    done
}

# Moves to a folder that goes when the script ends, as do its jobs, and points ATMIQ_ADDR there.
enter_scratch() {
    scratch=$(mktemp -d)
    trap 'stop_jobs; rm -rf "$scratch"' EXIT
    export ATMIQ_ADDR=$scratch/socket ATMIQ_LOG=warn
    cd "$scratch" || exit
}

stop_jobs() {
    jobs -p | xargs --no-run-if-empty kill 2>/dev/null || true
    wait
}

start_daemon() {
    atmiq serve "$@" >/dev/null &
    eventually atmiq ls
}

# Usage: code_block MARKDOWN-FILE TEXT
# Prints the first block of code that has TEXT in it.
code_block() {
    awk -v text="$2" '
        /^```/ && is_inside && index(block, text) { printf "%s", block; found = 1; exit }
        /^```/ { is_inside = !is_inside; block = ""; next }
        { block = block $0 "\n" }
        END { exit !found }' "$1" || fail "$1 has no block with \"$2\""
}

# Usage: follow_readme README
# Does in the current folder what it says to do once a daemon runs.
follow_readme() {
    code_block "$1" "atmiq put" >shell.sh
    prints hello bash -e shell.sh
    code_block "$1" "int main" >hello.c
    code_block "$1" "cc hello.c" >build.sh
    bash -e build.sh
    prints hello atmiq get QSPACE/GREETINGS
}
