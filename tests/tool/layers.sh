# Every layer, and every option that shapes one, on numbers that can be checked by eye.
. "$(dirname "$0")/common.sh"

# run OP [OPTION...]: x.npy to y.npy, with no eps to blur the result.
run() {
    op=$1
    shift
    normkit run "$op" x.npy -o y.npy --eps 0 "$@"
}

given x.npy f4 2x2x2 1 3 10 30 3 1 30 10
given gamma.npy f4 2 2 3
given beta.npy f4 2 10 20
run instance --gamma gamma.npy --beta beta.npy --threads 2
expect y.npy f4 2x2x2 8 12 17 23 12 8 23 17
given one.npy f4 1 5
run instance --gamma one.npy --beta one.npy
expect y.npy f4 2x2x2 0 10 0 10 10 0 10 0
run instance --gamma gamma.npy --gamma-plus-one
expect y.npy f4 2x2x2 -3 3 -4 4 3 -3 4 -4
run instance --gamma gamma.npy --parameter-axes 0
expect y.npy f4 2x2x2 -2 2 -2 2 3 -3 3 -3
run layer --gamma gamma.npy
expect y.npy f4 2x2x2 -2 3 -2 3 2 -3 2 -3
run layer --axes 1 --gamma gamma.npy
expect y.npy f4 2x2x2 -2 -2 3 3
run mvn --mean-only
expect y.npy f4 2x2x2 -1 1 -10 10 1 -1 10 -10
run mvn --mean-only --across-channels
expect y.npy f4 2x2x2 -10 -8 -1 19 -8 -10 19 -1
run mvn --axes 0,-1 --saved-mean m.npy --saved-var v.npy --saved-rstd r.npy
expect m.npy f4 2 2 20
expect v.npy f4 2 1 100
expect r.npy f4 2 1 0.1

given mean.npy f4 2 1 10
given var.npy f4 2 4 100
run batch --mean mean.npy --var var.npy
expect y.npy f4 2x2x2 0 1 0 2 1 0 2 0
run batch --mean mean.npy --rstd gamma.npy
expect y.npy f4 2x2x2 0 4 0 60 4 0 60 0

given x.npy f4 1x4x1 1 3 10 30
run group --groups 2 --gamma gamma.npy --parameters-per-group --saved-mean m.npy
expect y.npy f4 1x4x1 -2 2 -3 3
expect m.npy f4 1x2 2 20
run group --groups 1 --mean-only --saved-mean m.npy
expect y.npy f4 1x4x1 -10 -8 -1 19
expect m.npy f4 1x1 11

given x.npy f4 1x2 1 -7
run rms
expect y.npy f4 1x2 0.2 -1.4
given x.npy f4 1x2 3 4
run l2
expect y.npy f4 1x2 0.6 0.8

# The standard deviation is 3.
given x.npy f4 1x1x2 -3 3
normkit run layer x.npy -o y.npy --eps 16
expect y.npy f4 1x1x2 -0.6 0.6
normkit run mvn x.npy -o y.npy --eps 1
expect y.npy f4 1x1x2 -0.75 0.75
normkit run mvn x.npy -o y.npy --eps 16 --eps-mode inside
expect y.npy f4 1x1x2 -0.6 0.6
normkit run layer x.npy -o y.npy --eps 6 --eps-mode floor
expect y.npy f4 1x1x2 -0.5 0.5

for case in 'none -1 1' 'relu 0 1' 'leaky_relu -0.01 1' 'leaky_relu:0.2 -0.2 1' 'clamp -1 1' \
    'clamp:0,0.5 0 0.5' 'clamp:-inf,0 -1 0' 'elu:2 -1.2642411 1' 'selu:1,3 -1.8963617 3' \
    'tanh -0.7615942 0.7615942' 'sigmoid 0.2689414 0.7310586' 'silu -0.2689414 0.7310586' \
    'gelu -0.1586553 0.8413447' 'gelu_tanh -0.158808 0.841192' 'hard_swish -0.3333333 0.6666667'; do
    set -- $case
    run layer --activation "$1"
    expect y.npy f4 1x1x2 "$2" "$3"
done

given residual.npy f4 1x1x2 10 0
given skip.npy f4 1x1x2 5 0.5
run layer --residual residual.npy --sum sum.npy --skip skip.npy --activation relu
expect sum.npy f4 1x1x2 7 3
expect y.npy f4 1x1x2 6 0

given x.npy f4 1x1x3 1 nan 3
for mask in 'b1 1' 'u1 255' 'i8 1' 'f4 1'; do
    given mask.npy "${mask% *}" 1x1x3 "${mask#* }" 0 "${mask#* }"
    run instance --mask mask.npy
    expect y.npy f4 1x1x3 -1 0 1
done

# Channels last: every axis number and every file is in the stored order, here (N, W, C).
given x.npy f4 1x2x3 1 10 100 3 30 300
given gamma.npy f4 3 1 2 3
run instance --layout nhwc --gamma gamma.npy --saved-mean m.npy
expect y.npy f4 1x2x3 -1 -2 -3 1 2 3
expect m.npy f4 1x3 2 20 200
run layer --layout nhwc --mean-only --gamma gamma.npy
expect y.npy f4 1x2x3 -36 -54 189 -108 -162 567
run layer --layout nhwc --axes 1 --mean-only
expect y.npy f4 1x2x3 -1 -10 -100 1 10 100
for shape in 2x3 1x2x3; do
    given beta.npy f4 $shape 1 2 3 4 5 6
    run layer --layout nhwc --axes 1,2 --mean-only --beta beta.npy
    expect y.npy f4 1x2x3 -72 -62 29 -67 -39 232
done
given mask.npy b1 1x2x1 1 0
run instance --layout nhwc --mask mask.npy --saved-mean m.npy
expect m.npy f4 1x3 1 10 100
run batch --layout nhwc --training --axes 0 --saved-mean m.npy
expect m.npy f4 2x3 1 10 100 3 30 300
given x.npy f4 1x1x2x4 1 1 10 10 3 3 30 30
run group --layout nhwc --groups 2
expect y.npy f4 1x1x2x4 -1 -1 -1 -1 1 1 1 1

given x.npy f4 0x3x4 0
run instance
same y.npy "$fixtures/empty.npy"

given w.npy f4 2x2 1 2 3 4
given bias.npy f4 2 5 0
given gamma.npy f4 2 2 30
set -- w.npy -o w2.npy --folded-bias b2.npy --mean mean.npy --var var.npy --eps 0 --gamma gamma.npy
normkit fold "$@" --bias bias.npy --beta gamma.npy
expect w2.npy f4 2x2 1 2 9 12
expect b2.npy f4 2 6 0
normkit fold "$@" --channel-axis -1
expect w2.npy f4 2x2 1 6 3 12
expect b2.npy f4 2 -1 -30
