# Outputs are written whole, and all or none, whatever goes wrong on the way.
. "$(dirname "$0")/common.sh"

no_drafts() { [ -z "$(find . -name '.normkit-*')" ] || die 'a draft was left behind'; }

given x.npy f4 1x2 1 3
cp x.npy 'over -the $input.npy'
chmod 640 over*
normkit run layer over* -o over* --eps 0
expect over* f4 1x2 -1 1
contains "$(ls -l over*)" -rw-r-----
(umask 022 && normkit run layer x.npy -o new.npy)
contains "$(ls -l new.npy)" -rw-r--r--

ln -s new.npy link.npy
normkit run rms x.npy -o link.npy --saved-var var.npy
[ -L link.npy ] || die 'the link was replaced'
normkit run rms x.npy -o y.npy
same new.npy y.npy
no_drafts

mkdir links
ln -s ../later.npy links/inner.npy
ln -s links/inner.npy dangling.npy
normkit run rms x.npy -o dangling.npy
[ -L dangling.npy ] && [ -L links/inner.npy ] || die 'a dangling link was replaced'
same later.npy y.npy
ln -s circle.npy circle.npy
refused 1 'circle.npy: cannot write' run rms x.npy -o circle.npy

echo earlier | tee log >wanted
cat y.npy y.npy y.npy >>wanted
normkit run rms x.npy -o /dev/stdout >>log
normkit run rms x.npy -o /dev/stderr 2>>log
normkit run rms x.npy -o /dev/fd/3 3>>log
same log wanted

# Arrays follow one another in a stream, in the order of the help.
normkit run rms - -o - --saved-var - <x.npy >both.npy
cat y.npy var.npy | same - both.npy
cat x.npy x.npy | normkit run layer - --residual - --sum sum.npy
expect sum.npy f4 1x2 2 6

mkdir folder
set -- run layer x.npy -o x.npy --saved-mean mean.npy
refused 1 'missing/var.npy: cannot write: No such file' "$@" --saved-var missing/var.npy
refused 1 'missing/: cannot write' "$@" --saved-var missing/
refused 1 'folder: cannot write: Is a directory' "$@" --saved-var folder
refused 2 'are one file' "$@" --saved-var folder/../mean.npy
refused 2 'are one file' "$@" --saved-var link.npy --saved-rstd new.npy

# The first output fits under the limit on file size, and the second does not.
given wide.npy f4 1x4000 1 2
(ulimit -f 2 && refused 1 'dx.npy: cannot write: File too large' \
    run layer wide.npy --saved-mean x.npy --dy wide.npy --dx dx.npy)

mkfifo pipe
cat pipe >piped.npy &
normkit run rms x.npy -o pipe
wait
[ -p pipe ] || die 'the pipe was replaced'
same piped.npy y.npy

# A pipe with no reader holds the command between writing its three drafts and renaming them.
start_and_hold() {
    $emulator "$tool" run layer x.npy -o x.npy --saved-mean mean.npy --saved-var pipe \
        --saved-rstd last.npy 2>message &
    until [ "$(find . -name '.normkit-*' | wc -l)" -eq 3 ]; do sleep 0.1; done
}
finishes_untouched() {
    status=0
    exec 3<>pipe
    wait $! || status=$?
    exec 3<&-
    [ $status -eq "$1" ] || die "status $status, not $1"
    expect x.npy f4 1x2 1 3
    [ ! -e mean.npy ] || die 'one output was kept without the others'
    no_drafts
}

start_and_hold
kill -TERM $!
finishes_untouched 143

start_and_hold
mkdir last.npy
finishes_untouched 1
contains "$(cat message)" 'last.npy: cannot write'
