# A batch in two parts gives the results of the whole: 3 3 7 7, with dy 4 0 0 0.
. "$(dirname "$0")/common.sh"

given x1.npy f4 1x1 3
given x2.npy f4 3x1 3 7 7
given dy1.npy f4 1x1 4
given dy2.npy f4 3x1 0
for i in 1 2; do normkit run batch x$i.npy --saved-moments moments$i.npy; done
normkit merge moments1.npy moments2.npy -o moments.npy

part() {
    x=$1
    shift
    normkit run batch "$x" --eps 0 --moments moments.npy "$@"
}
part x1.npy -o y.npy --training --new-var var.npy --momentum 1 --biased
expect y.npy f4 1x1 -1
expect var.npy f4 1 4
part x2.npy -o y.npy
expect y.npy f4 3x1 -1 1 1

for i in 1 2; do part x$i.npy --dy dy$i.npy --partial-sums sums$i.npy; done
normkit merge sums2.npy sums1.npy -o sums.npy
for i in 1 2; do part x$i.npy --dy dy$i.npy --total-sums sums.npy --dx dx$i.npy; done
expect dx1.npy f4 1x1 1
expect dx2.npy f4 3x1 -1 0 0

refused 1 'moments of 4 elements and x2.npy has 3' \
    run batch x2.npy --moments moments.npy --dy dy2.npy --dx dx.npy
refused 1 'sums1.npy: its shape is' merge moments1.npy sums1.npy -o total.npy
refused 1 'x1.npy: not moments or sums' merge moments1.npy x1.npy -o total.npy
