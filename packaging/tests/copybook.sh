#!/usr/bin/env bash
# Usage: copybook.sh PREFIX
# Has the C compiler check each offset and value of the installed copybook against <atmiq.h>.
set -euo pipefail
awk '
    function claim(condition) { printf "_Static_assert(%s, \"%s\");\n", condition, $2 }
    BEGIN { print "#include <atmiq.h>" }
    { sub(/\.$/, ""); name = $2; gsub(/-/, "_", name) }
    $1 == "78" || $1 == "88" { claim(name " == " $4) }
    $1 == "05" {
        claim("offsetof(struct atmiq_message, " tolower(substr(name, 7)) ") == " at + 0)
        at += $3 == "PIC" ? substr($4, 3) + 0 : $3 == "BINARY-LONG" ? 4 : 8
    }
    END { claim("sizeof(struct atmiq_message) == " at) }
' "$1/share/atmiq/cobol/atmiq.cpy" | "${CC:-cc}" -fsyntax-only -x c -I"$1/include/atmiq" -
