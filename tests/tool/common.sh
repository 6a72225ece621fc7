# Sourced by each test of the command, whose arguments are the command, test_array and any
# emulator. The test runs in an empty folder and stops at its first failure.
set -eu
tool=$1 array=$2 emulator=${3:-}
fixtures=$(cd "$(dirname "$0")/numpy" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

die() {
    echo "FAILED: $*" >&2
    exit 1
}

normkit() {
    last="normkit $*"
    $emulator "$tool" "$@" || die "$last"
}

# given FILE TYPE SHAPE VALUE...: makes a file. `expect` checks one. See array.c.
given() { $emulator "$array" make "$@" || die "cannot make $*"; }
expect() { $emulator "$array" expect "$@" || die "wanted $*, after: ${last:-}"; }

same() { cmp "$1" "$2" || die "$1 and $2 differ, after: ${last:-}"; }
contains() { case $1 in *"$2"*) ;; *) die "no '$2' in: $1" ;; esac }
snapshot() { find . | sort && find . -type f -exec cksum {} + | sort; }

# refused STATUS MESSAGE ARGUMENT...: the command fails in this way, and changes no file.
refused() {
    wanted=$1 cause=$2 status=0 before=$(snapshot)
    shift 2
    message=$($emulator "$tool" "$@" 2>&1) || status=$?
    [ $status -eq "$wanted" ] || die "status $status, not $wanted, from normkit $*: $message"
    contains "$message" "$cause"
    [ "$before" = "$(snapshot)" ] || die "files were changed by normkit $*"
}
