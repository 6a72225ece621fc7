# Sourced by each step. A step runs from the repository root and stops at its first failure.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Installs those of the named Debian packages that are missing.
need() {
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
    printf '%s\n' "${@:2}" | xargs -P "$(nproc)" -n 1 clang-tidy --quiet -p "$1"
}
