# Holds docs/command.md to the command.
. "$(dirname "$0")/common.sh"

page=$fixtures/../../../docs/command.md

# It names every option of every command in the help.
commands=$(normkit --help | sed -n 's/^.\{6\} normkit \([a-z]*\).*/\1/p')
contains "$commands" info
for command in $commands; do
    help=$(normkit $command --help)
    contains "$help" "Usage: normkit $command"
    options=$(echo "$help" | sed -n 's/^  \(-., \)*\(--[a-z-]*\) .*/\2/p')
    contains "$options" --help
    for option in $options; do
        grep -q -e "$option[\` ]" "$page" || die "docs/command.md lacks $option"
    done
done

# Its examples, which are the indented commands after the synopsis, all run.
sed -n '/^## /,$s/^    normkit /normkit /p' "$page" >examples
[ -s examples ] || die "docs/command.md has no examples"
given image.npy f4 1x2x2x3 1 5 2 8 3
for name in x x1 x2 z dy dy1 dy2; do given $name.npy f4 2x3x2x3 1 5 2 8 3; done
given w.npy f4 3x2x1x1 1 2
while read -r example; do
    # An example may write a file whose name another reads as a parameter.
    case $example in *--gamma*) for name in g b m v; do given $name.npy f4 3 1 2 3; done ;; esac
    # The benchmarks run briefly, on a small shape.
    eval "$(echo "$example" | sed 's/--shape [0-9x]*/--shape 2x4x3x3 --seconds 0.001/')" </dev/null
done <examples
