# The gate, a scale for each row, and backward from y with parameters.
. "$(dirname "$0")/common.sh"

# sigmoid(ln 3) is 3/4, and sigmoid(0) is 1/2.
given x.npy f8 1x2 1 -1
given gate.npy f8 1x2 1.0986122886681098 0
given dy.npy f8 1x2 1 1
gated() { normkit run rms x.npy --eps 0 --gate gate.npy -o y.npy "$@"; }
gated
expect y.npy f8 1x2 0.8239592165010823 0
gated --gate-first
expect y.npy f8 1x2 1.4142135623730951 0
gated --gate-sigmoid --dy dy.npy --dx dx.npy --dgate dgate.npy
expect y.npy f8 1x2 0.75 -0.5
expect dx.npy f8 1x2 0.625 0.625
expect dgate.npy f8 1x2 0.1875 -0.25
gated --gate-sigmoid --dy dy.npy --dgate dgate.npy --accumulate dgate
expect dgate.npy f8 1x2 0.375 -0.5
given q.npy i1 1x2 5 5
normkit run rms x.npy --eps 0 --gate q.npy --gate-scale 1 --gate-zero-point 5 --gate-sigmoid -o y.npy
expect y.npy f8 1x2 0.5 -0.5
given wide.npy f8 1x3 0
refused 1 'wide.npy: gate has shape (1, 3) but x has (1, 2)' run rms x.npy --gate wide.npy -o y.npy
refused 2 'needs --gate' run rms x.npy --gate-first -o y.npy

given x.npy f4 2x4 254 -254 128 -128 0 0 0 0
scaled() { normkit run layer x.npy --mean-only -o q.npy --y-scale scale.npy "$@"; }
scaled --output-type s8
expect q.npy i1 2x4 127 -127 64 -64 0 0 0 0
expect scale.npy f4 2 2 0
given x.npy f4 1x4 896 -896 2 -2
bytes() { tail -c 4 q.npy | od -An -tx1 | tr -d ' '; }
scaled --output-type f8_e4m3fn
expect scale.npy f4 1 2
contains "$(head -c 64 q.npy | tail -c 54)" "V1'"
[ "$(bytes)" = 7efe38b8 ] || die "f8_e4m3fn has the bytes $(bytes)"
normkit run layer x.npy --mean-only -o q.npy --output-type f8_e5m2 --output-scale 2
[ "$(bytes)" = 5fdf3cbc ] || die "f8_e5m2 has the bytes $(bytes)"
refused 1 'y has the type u8, but y_scale needs s8' run rms x.npy -o q.npy --output-type u8 \
    --y-scale scale.npy
refused 2 'needs --output-type' run rms x.npy -o q.npy --y-scale scale.npy

# xhat is (-1, -1, 1, 1), and rstd 1/2.
given y.npy f8 1x4 -1 -1 3 3
given gamma.npy f8 4 2
given beta.npy f8 4 1
given rstd.npy f8 1 0.5
given dy.npy f8 1x4 2 0 0 0
normkit run layer y.npy --from-y --gamma gamma.npy --beta beta.npy --rstd rstd.npy --dy dy.npy \
    --dx dx.npy --dgamma dgamma.npy
expect dx.npy f8 1x4 1 -1 0 0
expect dgamma.npy f8 4 -2 0 0 0

timed() { normkit bench rms --shape 4x64 --seconds 0.001 "$@"; }
contains "$(timed --with gate,y-scale --output-type f8_e4m3fn)" '2304 bytes moved'
contains "$(timed --with gate --gate-first --backward)" '5120 bytes moved'
