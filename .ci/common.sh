# Sourced by each step. A step runs from the repository root and stops at its first failure.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Installs those of the named Debian packages that are missing. Steps take turns, since a second
# apt-get update fails rather than wait.
need() { (flock 9; install_missing "$@" 9<&-) 9</var/lib/dpkg; }
install_missing() {
    local missing=() package
    for package in "$@"; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
            missing+=("$package")
    done
    [ ${#missing[@]} -eq 0 ] && return
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
    [ "$(id -u)" -eq 0 ] || apt=(sudo "${apt[@]}")
    "${apt[@]}" update
    "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >/dev/null
}

# build DIRECTORY [CMAKE FLAG...]: configures and builds, with warnings as errors.
build() {
    cmake -S . -B "$1" -DNORMKIT_WERROR=ON "${@:2}" >/dev/null
    cmake --build "$1" --parallel "$(nproc)" >/dev/null
}

# run_tests DIRECTORY [CTEST FLAG...]
run_tests() {
    ctest --test-dir "$1" --parallel "$(nproc)" --output-on-failure --no-tests=error "${@:2}"
}

# tidy DIRECTORY FILE...: clang-tidy, with the compile commands of a configured build.
tidy() {
    printf '%s\n' "${@:2}" | xargs -P "$(nproc)" -n 1 clang-tidy --quiet ${TIDY_FLAGS:-} -p "$1"
}

# quick_build DIRECTORY 'TARGET...' [CMAKE FLAG...]: for checks that are not of the optimizer's work.
quick_flags="-O1 -DNDEBUG -DNORMKIT_NO_FORCED_INLINING"
quick_build() {
    cmake -S . -B "$1" -G Ninja -DNORMKIT_WERROR=ON -DCMAKE_BUILD_TYPE=None \
        -DCMAKE_C_FLAGS="$quick_flags" "${@:3}" >/dev/null
    quietly cmake --build "$1" --target $2
}

# lean_build DIRECTORY 'TARGET...' [CMAKE FLAG...]: the engine and kernels as in a release, and the
# rest at -O1.
lean_build() {
    cmake -S . -B "$1" -G Ninja -DNORMKIT_WERROR=ON -DCMAKE_C_FLAGS_RELEASE="-O1 -DNDEBUG" \
        "${@:3}" >/dev/null
    quietly cmake --build "$1" --parallel "$(nproc)" --target $2
}

# For builds in which one vector instruction set can stand for all. AVX-512's would double the time.
if [ "$(uname -m)" = x86_64 ]; then one_vector_set=-DNORMKIT_HIGHEST_ISA=avx2; else one_vector_set=; fi

# Runs a command, and shows its output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || { tail -n 60 <<<"$output" && return 1; }
}

# cross_flags TRIPLET ARCHITECTURE CPU: sets `cross` to CMake's flags for tests under qemu-user.
cross_flags() {
    cross=(-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR="$2" -DCMAKE_C_COMPILER="$1-gcc"
        -DCMAKE_CROSSCOMPILING_EMULATOR="qemu-$2;-cpu;$3;-L;/usr/$1")
}

manual=(README.md docs/*.md)

# Prints the block of the manual whose opening fence ends with this name.
example() {
    sed -n '/^```[a-z]* '"$1"'$/,/^```$/{/^```/!p}' "${manual[@]}" | grep .
}
