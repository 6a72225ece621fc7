# Running statistics and gradients. x has mean 5, variance 4 and xhat -1 -1 1 1.
. "$(dirname "$0")/common.sh"

given x.npy f4 4x1 3 3 7 7
given mean.npy f8 1 1
given var.npy f8 1 16
given gamma.npy f8 - 2
given dy.npy f4 4x1 4 0 0 0
train() { normkit run batch x.npy --training --eps 0 "$@"; }

train -o y.npy --new-mean m.npy --new-var v.npy
expect y.npy f4 4x1 -1 -1 1 1
expect m.npy f4 1 0.5
expect v.npy f4 1 1.4333333
set -- --mean mean.npy --var var.npy --new-mean m.npy --new-var v.npy
train "$@" --momentum 0.25 --biased
expect m.npy f8 1 2
expect v.npy f8 1 13
given bad.npy f4 4x1 3 inf 7 7
normkit run batch bad.npy --training "$@" --skip-nonfinite
same m.npy mean.npy
same v.npy var.npy

# The running statistics of instance norm are per channel, averaged over the samples.
given instances.npy f4 2x1x2 1 3 5 7
normkit run instance instances.npy --training --new-mean m.npy --momentum 1
expect m.npy f4 1 4

set -- --gamma gamma.npy --dy dy.npy --dx dx.npy --dgamma dgamma.npy --dbeta dbeta.npy
train "$@" -o y.npy --mean mean.npy --var var.npy
expect dx.npy f4 4x1 2 -2 0 0
expect dgamma.npy f8 - -4
expect dbeta.npy f4 1 4
for short in --dg --dga; do
    train --gamma gamma.npy --dy dy.npy $short "short$short.npy"
    same "short$short.npy" dgamma.npy
done
train "$@" --accumulate dx,dbeta
expect dx.npy f4 4x1 4 -4 0 0
expect dgamma.npy f8 - -4
expect dbeta.npy f4 1 8
train "$@" --accumulate dgamma --frozen-statistics
expect dx.npy f4 4x1 4 0 0 0
expect dgamma.npy f8 - -8
normkit run batch x.npy --eps 0 --mean mean.npy --var var.npy "$@"
expect dx.npy f4 4x1 2 0 0 0
expect dgamma.npy f8 - 2

# The skip takes the last three elements below 0, where relu stops their gradients.
given half.npy f4 4x1 1.5 1.5 3.5 3.5
given skip.npy f4 4x1 5 -5 -5 -5
given fours.npy f4 4x1 4
set -- run batch half.npy --training --eps 0 --residual half.npy --skip skip.npy \
    --activation relu --dy fours.npy --dsum fours.npy --dx dx.npy --dskip dskip.npy
for stored in '' '--sum sum.npy'; do
    normkit "$@" $stored
    expect dx.npy f4 4x1 5 3 4 4
    expect dskip.npy f4 4x1 4 0 0 0
done
train --skip skip.npy --dy dy.npy --dskip dskip.npy --accumulate dskip
expect dskip.npy f4 4x1 8 0 0 0

given x.npy f4 1x1x5 3 3 7 7 nan
given dy.npy f4 1x1x5 4 0 0 0 9
given mask.npy b1 1x1x5 1 1 1 1 0
train --mask mask.npy --dy dy.npy --dx dx.npy
expect dx.npy f4 1x1x5 1 -1 0 0 0

given x.npy f4 1x1x4 3 3 7 7
given dy.npy f4 1x1x4 4 0 0 0
normkit run mvn x.npy -o x.npy --saved-moments moments.npy --saved-mean m.npy --saved-rstd r.npy
for saved in '--moments moments.npy' '--mean m.npy --rstd r.npy'; do
    normkit run mvn x.npy --from-y $saved --dy dy.npy --dx dx.npy
    expect dx.npy f4 1x1x4 1 -1 0 0
done

given x.npy f4 1x2x4 1 1 10 10 3 3 30 30
normkit run group x.npy --layout nhwc --groups 2 --parameters-per-group --dy x.npy --dbeta dbeta.npy
expect dbeta.npy f4 2 8 80
normkit run layer x.npy --layout nhwc --axes 1,2 --dy x.npy --dbeta dbeta.npy
expect dbeta.npy f4 2x4 1 1 10 10 3 3 30 30
