# Sourced by the two scripts here. They work in a directory outside the checkout.
source "$(dirname "${BASH_SOURCE[0]}")/../../.ci/common.sh"
export OMP_WAIT_POLICY=passive
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# absent PATTERN: fails, showing the lines, if its input has any that match.
absent() { ! grep -E -e "$1"; }
# only PATTERN: likewise if it has any that do not, or has none.
only() { awk -v pattern="^($1)$" '$0 !~ pattern { print; bad = 1 } END { exit bad || !NR }'; }

# consume LANGUAGE [CMAKE FLAG...]: builds and checks the project here, with its input as use.cmake.
consume() {
    local source=$work/consumer build
    build=$(mktemp -d -p "$work")
    mkdir -p "$source"
    cp tests/consumers/{CMakeLists.txt,leaks.cmake,*.c} "$source"
    cat >"$source/use.cmake"
    local flags="-Wall -Wextra -Wpedantic -Werror -ffast-math -DNORMKIT_NO_FORCED_INLINING"
    quietly env CFLAGS="$flags" CXXFLAGS="$flags" \
        cmake -S "$source" -B "$build" -G Ninja -DLANGUAGE="$1" "${@:2}"
    quietly cmake --build "$build"
    quietly ctest --test-dir "$build" --output-on-failure --no-tests=error

    # The parent gains no test and no installed file, and of flags only the public header's path.
    ctest --test-dir "$build" -N | sed -n 's/.*Test *#[0-9]*: //p' | only 'app(_static)?|mpi|cuda'
    quietly cmake --install "$build" --prefix "$build/installed"
    find "$build/installed" -type f -printf '%P\n' | only bin/app_static
    sed -n 's|^ *"command": "[^ ]* *\(.*\) -o CMakeFiles/app[a-z_]*.dir/.*|\1|p' \
        "$build/compile_commands.json" | tr -s ' ' '\n' |
        only "${flags// /|}|-x|c|c[+][+]|-isystem|.*/include"

    # Despite the parent's settings, a call that overruns its stack must meet the guard page.
    sed -n '/"command".*src\/cpu\//p' "$build/compile_commands.json" |
        sed '/-fstack-clash-protection/d' | absent .

    readelf -d "$build/app" | grep 'NEEDED.*libnormkit.so.0' >/dev/null
    cc -Iinclude tests/consumers/host.c -ldl -o "$build/host"
    OMP_NUM_THREADS=2 OMP_WAIT_POLICY=active "$build/host" \
        "$(ldd "$build/app" | awk '$1 == "libnormkit.so.0" { print $3 }')"
    readelf -d "$build/app_static" | absent libnormkit
    nm --dynamic "$build/libplugin.so" | absent normkit_
}
