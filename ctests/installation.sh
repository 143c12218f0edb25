#!/usr/bin/env bash
# Usage: installation.sh PREFIX
# Checks the installed headers and libraries as a linker and a compiler see them.
set -euo pipefail
prefix=$1
abi=$(dirname "$0")/../crates/capi/abi
strict=(-fsyntax-only -pedantic -Wall -Wextra -Werror -I"$prefix/include/atmiq")

for header in "$prefix"/include/atmiq/*.h; do
    source="#include <$(basename "$header")>"
    for dialect in -UATMIQ_TUXEDO -DATMIQ_TUXEDO; do
        "${CC:-cc}" -x c -std=c89 "$dialect" "${strict[@]}" - <<<"$source"
        "${CC:-cc}" -x c -std=c99 "$dialect" "${strict[@]}" - <<<"$source"
        "${CXX:-c++}" -x c++ -std=c++11 "$dialect" "${strict[@]}" - <<<"$source"
    done
done

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"${CXX:-c++}" -x c++ -o "$work/linked" -I"$prefix/include/atmiq" - -L"$prefix/lib" -latmiq <<'END'
#include <atmi.h>
int main() { return tpgetlev() + tperrno + userlog("%s", "C linkage"); }
END

# Each library exports its list and nothing else, and carries no SQLite of its own.
exports_exactly() {
    local library=$prefix/lib/$1
    shift
    diff <(sort "$@") <(nm -D --defined-only --format=just-symbols "$library.so" | sort)
    diff <(sort "$@") <(nm -g --defined-only --format=just-symbols "$library.a" | sort)
    if grep sqlite3 < <(nm "$library.a" "$library.so"); then
        return 1
    fi
}
exports_exactly libatmiq "$abi"/*.symbols
exports_exactly libatmiq-embed "$abi/native.symbols"
if grep -v '^atmiq_' "$abi/native.symbols" || grep libpq < <(ldd "$prefix/lib/libatmiq.so"); then
    exit 1
fi
"$abi/record.py"
echo "installation: headers and exports are in order"
