# Bad input gets status 1 and wrong usage gets 2, each with its cause, and no file changes.
. "$(dirname "$0")/common.sh"

cp "$fixtures/f4.npy" x.npy
echo precious >y.npy
dd if=x.npy of=short.npy bs=200 count=1 2>/dev/null
printf '\223NUMPY\002\000\001\000\020\000' >long.npy
: >empty.npy
mkdir folder

bad_x() { refused 1 "$1: $2" run instance "$1" -o y.npy; }
bad_x short.npy 'truncated: its shape needs 96 bytes but the file has only 72'
bad_x long.npy 'its header of 1048577 bytes is over the limit of 1 MiB'
bad_x empty.npy truncated
bad_x missing.npy 'No such file'
bad_x folder 'Is a directory'
bad_x "$fixtures/complex.npy" "unsupported type '<c8'"
bad_x "$fixtures/scalar.npy" x
cat short.npy | refused 1 'only 72' run instance /dev/stdin -o y.npy

# bad STATUS MESSAGE OP [OPTION...]
bad() {
    code=$1 text=$2 op=$3
    shift 3
    refused "$code" "$text" run "$op" x.npy -o y.npy "$@"
}
given five.npy f4 5 1
given bytes.npy u1 2x3x4 1
given additive.npy f4 2x1x4 0 -inf
bad 1 'short.npy: truncated' instance --beta short.npy
bad 1 'five.npy: gamma' instance --gamma five.npy
bad 1 'in the order N, C' instance --gamma five.npy --layout nhwc
bad 1 'five.npy: dy' instance --dy five.npy --dx dx.npy
bad 1 'dx.npy: No such file' instance --dy x.npy --dx dx.npy --accumulate dx
bad 1 'x.npy: ' group --groups 2
bad 1 'x.npy: ' group --groups 9000000000000000000 --saved-mean m.npy
bad 1 'x.npy: ' layer --axes 3
bad 1 'x.npy: ' layer --axes 2,-1
bad 1 clamp layer --activation clamp:6,0
bad 1 'it holds -inf, but a mask is 1 where' layer --mask additive.npy
given additive.npy i8 2x1x4 0 -10000
bad 1 'it holds -10000, but a mask is 1 where' layer --mask additive.npy
given signed.npy f4 3 1 -2 1
given three.npy f4 3 1
bad 1 'signed.npy: it holds -2, but a variance' batch --mean three.npy --var signed.npy
bad 1 'signed.npy: it holds -2, but a variance' batch --mean three.npy --rstd signed.npy
given table.npy f8 3x6 0.5
bad 1 'table.npy: it holds 0.5, but each row of moments' batch --moments table.npy
refused 1 'each row of moments' merge table.npy -o y.npy
given times.npy i8 1x2 1700000000 1700000001
refused 1 'it holds 1700000001, but f32 would round' run layer times.npy -o y.npy
set -- fold x.npy -o y.npy --folded-bias b.npy --mean five.npy --var five.npy
refused 1 'five.npy: given.mean has shape (5) but the weights call for (2)' "$@"
refused 1 'channel_axis is 3' "$@" --channel-axis 3
bad 1 'needs a file of int8' layer --scale 1
refused 1 'needs --skip-scale' run layer bytes.npy -o y.npy --scale 1 --skip bytes.npy
refused 1 300 run layer bytes.npy -o y.npy --scale 1 --zero-point 300

bad 2 'the choices are batch, instance' nonesuch
bad 2 'batch needs --training' batch
bad 2 'group needs --groups' group
bad 2 'only for mvn' layer --across-channels
bad 2 'take no mean' rms --mean-only
bad 2 'option --nonesuch' layer --nonesuch
bad 2 'unknown option -q' layer -q
bad 2 '--eps needs a value' layer --eps
bad 2 '--gamma needs a value' layer --gamma=
bad 2 '--biased takes no value' layer --biased=1
bad 2 'run has no option --shape' layer --shape 2x2
for option in --eps=-1 --eps=nan --eps=1,5 --momentum=2 --threads=0 --threads=1.5 --groups=0 \
    --axes=1, --axes=8 --axes=0,0,0,0,0,0,0,0,0 --scale=0 --scale=-1 --activation=relu:1 \
    --activation=elu: --activation=elu:1,2 --activation=clamp:0:6 --activation=clamp:0; do
    bad 2 "${option%=*} is '${option#*=}'" layer "$option"
done
for option in --layout --eps-mode --activation --type --output-type --accumulate; do
    bad 2 "'nonesuch' is not a choice for $option" layer $option nonesuch
done
bad 2 '--output is given twice' layer -o z.npy
bad 2 '--axes is given twice' layer --axes 1 --axes 2
bad 2 '--mean needs --var or --rstd' batch --mean three.npy
bad 2 '--rstd needs --mean' batch --rstd three.npy
bad 2 'take no --mean' rms --mean three.npy --var three.npy
bad 2 'takes no --var' mvn --mean-only --mean three.npy --var three.npy
bad 2 '--scale cannot go with --dy' layer --scale 1 --dy x.npy --dx dx.npy
bad 2 '--dx needs --dy' layer --dx dx.npy
bad 2 '--dy needs a gradient' layer --dy x.npy
bad 2 '--new-mean needs --training' layer --new-mean m.npy
bad 2 '--rstd cannot go with --var' batch --rstd five.npy --var five.npy
bad 2 '--moments cannot go with --mean' batch --moments five.npy --mean five.npy
bad 2 '--accumulate dx needs --dx' layer --accumulate dx
bad 2 'only gradients' mvn --from-y --dy x.npy --dx dx.npy
bad 2 'needs --output-scale' layer --output-type u8
bad 2 'needs --output-type' layer --output-scale 1
bad 2 'must be a float type' layer --type s8
refused 2 'needs an output' run layer x.npy
refused 2 'two arguments' run layer -o y.npy
refused 2 'a command is needed'
refused 2 'the choices are run' nonesuch
refused 2 'needs -o' merge x.npy
refused 2 'needs --mean' fold x.npy -o y.npy --folded-bias b.npy
refused 2 'no arguments' info x.npy
