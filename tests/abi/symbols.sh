#!/bin/sh
# symbols.sh NM OBJDUMP LIBRARY [LIST]
#
# A shared library must export exactly the symbols in LIST. An archive's global symbols must all
# start with normkit_, and it must make no library that holds it export any.
set -eu
nm=$1 objdump=$2 library=$3 list=${4:-}
export LC_ALL=C

# Names that start with _ or . are the compiler's own, as for a sanitizer.
names() { awk 'NF == 3 && $3 !~ /^[_.]/ { print $3 }'; }

case $library in
*.a)
    globals=$("$nm" --extern-only --defined-only "$library" | names)
    echo "$globals" | grep -q -x normkit_forward
    if echo "$globals" | grep -v '^normkit_'; then exit 1; fi
    # ELF marks what is hidden, and PE asks for each export in a .drectve section.
    if "$objdump" --syms "$library" | grep -E '^[0-9a-f]+ g .* normkit_' | grep -v -F .hidden; then
        exit 1
    fi
    if grep -q -a -e '-export:' "$library"; then exit 1; fi
    ;;
*.dll)
    "$objdump" -p "$library" | sed -n '/Name Pointer. Table/,/^$/s/^\t\[.*\] //p' | sort |
        diff "$list" -
    ;;
*) "$nm" --dynamic --defined-only "$library" | names | sort | diff "$list" - ;;
esac
