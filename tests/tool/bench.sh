# What bench, info and the help print. No time is judged.
. "$(dirname "$0")/common.sh"

# moves BYTES ARGUMENT...: the report counts these bytes, and its figures agree with one another.
moves() {
    bytes=$1
    shift
    report=$(normkit bench "$@" --shape 2x4x8x16 --seconds 0.001)
    contains "$report" " $bytes bytes moved"
    echo "$report" | awk -v bytes="$bytes" '
        function near(a, b) { return a - b <= 0.01 + b / 10 && b - a <= 0.01 + b / 10 }
        $1 == "normkit" { time = $2; speed = $4 }
        $1 == "copy" { copy = $2 }
        $1 == "ratio" { ratio = $2 }
        END { exit !(near(speed, bytes / time / 1000) && near(ratio, time / copy)) }' ||
        die "figures disagree: $report"
}

for layer in batch instance mvn 'group --groups 2' layer rms l2; do
    moves 8192 $layer
    moves 4096 $layer --training --layout nhwc --type bf16 --threads 2
    moves 24576 $layer --backward --type f64 --with mask --activation silu
done
moves 5120 batch --type u8 --output-type f32 --mean-only
moves 12288 rms --type f16 --with residual,sum,skip --sum-type f32
for short in --w --wi --wit; do moves 12288 rms --type f16 $short residual,sum,skip --sum-type f32; done
moves 24576 layer --backward --with sum,skip --activation relu --threads 1
contains "$report" 'layer backward, 2x4x8x16 nchw f32'
contains "$report" '1 thread,'

(export OMP_NUM_THREADS=1 && moves 8192 layer --threads 64 && contains "$report" '1 thread,')

refused 2 'needs --shape' bench layer
refused 2 "--shape is '2x0'" bench layer --shape 2x0
refused 2 'bench has no option --mean' bench layer --shape 2x2 --mean m.npy
refused 1 'a tenth of the memory' bench layer --shape 4000000000x4000000000x4000000000
refused 1 3 bench group --shape 2x4 --groups 3

contains "$(export NORMKIT_ISA=portable && normkit info)" 'instruction set: portable'
contains "$(normkit info)" 'hard_swish'
contains "$(normkit --help)" 'normkit run OP X.npy'
