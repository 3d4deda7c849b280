#!/usr/bin/env bash
# Usage: headers.sh INCLUDE-DIR COMPILER
#
# Each public header compiles alone, and included twice, as C99, C11 and C++11 under a strict user's
# warnings. No struct has padding, in which a later field would find the caller's garbage, and no
# macro is outside the library's prefix.
set -euo pipefail

readonly include=$1 compiler=$2
readonly warnings=(-pedantic-errors -Werror -Wall -Wextra -Wconversion -Wcast-qual -Wundef -Wshadow
    -Wpadded)
status=0

for path in "$include"/rdmx/*.h; do
    header=rdmx/${path##*/}
    for standard in c99 c11 c++11; do
        printf '#include <%s>\n' "$header" "$header" |
            "$compiler" -x "${standard%??}" -std=$standard "${warnings[@]}" -I"$include" \
                -fsyntax-only - || { echo "$header does not compile as $standard" && status=1; }
    done
    if grep -HnP '^#\s*define\s+(?!RDMX_)' "$path"; then
        echo "$header defines a macro that does not start with RDMX_" && status=1
    fi
done
exit $status
