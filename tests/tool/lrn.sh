# Local response normalization. With alpha = n, beta = 1/2 and k = 0, y is x over its window's length.
. "$(dirname "$0")/common.sh"

pairs() { normkit lrn x.npy --size 2 --beta 0.5 --k 0 "$@"; }
given x.npy f8 1x3x1 3 4 3
pairs --alpha 2 -o y.npy
expect y.npy f8 1x3x1 1 0.8 0.6
pairs --alpha 2 -o y.npy --extra-after --type f32
expect y.npy f4 1x3x1 0.6 0.8 1

# Only the middle y has a gradient. It is 4 / length(3, 4), whose slopes are -12 / 125 and 9 / 125.
given dy.npy f8 1x3x1 0 125 0
pairs --alpha 2 --dy dy.npy --dx dx.npy
expect dx.npy f8 1x3x1 -12 9 0

given x.npy f4 1x2x2 3 4 4 3
pairs --alpha 2 -o y.npy --layout nhwc
expect y.npy f4 1x2x2 1 0.8 1 0.6
pairs --alpha 2 -o y.npy --layout nhwc --within-channel
expect y.npy f4 1x2x2 1 1 0.8 0.6
pairs --alpha 4 -o y.npy --layout nhwc --axes 0,2
expect y.npy f4 1x2x2 1 0.8 1 0.6

# With the default alpha and beta, 300 is divided by (7 + 9)^0.75.
given x.npy f4 1x2 300 0
normkit lrn x.npy -o y.npy --size 1 --k 7
expect y.npy f4 1x2 37.5 0

refused 2 'lrn needs --size' lrn x.npy -o z.npy
refused 2 "--size is '0'" lrn x.npy -o z.npy --size 0
refused 2 'lrn needs -o' lrn x.npy --size 3
refused 2 '--dy needs --dx' lrn x.npy -o z.npy --size 3 --dy dy.npy
refused 2 'lrn has no option --gamma' lrn x.npy -o z.npy --size 3 --gamma x.npy
refused 2 'run has no option --alpha' run rms x.npy -o z.npy --alpha 3
refused 2 'must be a float type' lrn x.npy -o z.npy --size 3 --type s8
refused 1 'beta is 200 but must be from 0 to 100' lrn x.npy -o z.npy --size 3 --beta 200
refused 1 "spans none of x's 2 axes" lrn x.npy -o z.npy --size 3 --within-channel
refused 1 'dy.npy: dy has shape (1, 3, 1) but x has (1, 2)' \
    lrn x.npy -o z.npy --size 3 --dy dy.npy --dx dz.npy
