# The types of files, conversions and quantization.
. "$(dirname "$0")/common.sh"

# However NumPy saved an array, the result has the same bytes.
for twins in 'f4 f4_big_endian f4_fortran f4_version_2 f4_version_3 i1 i2 i4 i8 i4_big_endian' \
    'f8 f8_big_endian f8_big_endian_fortran' 'f2 f2_big_endian' 'u1 u2 u4 u8'; do
    for name in $twins; do
        normkit run instance "$fixtures/$name.npy" -o "$name.npy"
        same "$name.npy" "${twins%% *}.npy"
    done
done
cat "$fixtures/f4.npy" | normkit run instance /dev/stdin -o piped.npy
same piped.npy f4.npy

for case in 'f2 f2' 'bf16 V2' 'f4 f4' 'f8 f8' 'u1 f4' 'i8 f4'; do
    normkit run mvn "$fixtures/${case% *}.npy" -o y.npy --mean-only
    expect y.npy "${case#* }" 2x3x4 -7.5 -2.5 2.5 7.5
done

# 257 is a tie in bf16, and rounds to 256.
given x.npy i8 1x2 1 257
center() { normkit run layer x.npy -o y.npy --mean-only "$@"; }
center --type bf16
expect y.npy V2 1x2 -127.5 127.5
center --type f16 --output-type f64
expect y.npy f8 1x2 -128 128
center --type bf16 --residual x.npy --sum sum.npy --sum-type f32
expect sum.npy f4 1x2 2 512
given x.npy i8 1x2 16777217 16777219
center --type f64
expect y.npy f8 1x2 -1 1
center --type f32
expect y.npy f4 1x2 -2 2
given gamma.npy i8 2 2 3
center --type f64 --gamma gamma.npy
expect y.npy f8 1x2 -2 3

given x.npy u1 1x2 10 30
center --scale 0.5 --zero-point 10 --saved-mean mean.npy
expect y.npy f4 1x2 -5 5
expect mean.npy f4 1 5
center --scale 0.5 --output-scale 2 --output-zero-point 100
expect y.npy u1 1x2 98 102
center --output-type s8 --output-scale 0.01
expect y.npy i1 1x2 -128 127
center --output-type s16 --output-scale 0.01
expect y.npy i2 1x2 -1000 1000
given q.npy i1 1x2 -1 3
center --scale 1 --residual q.npy --residual-scale 2 --residual-zero-point -1 --sum sum.npy \
    --skip q.npy --skip-scale 10 --skip-zero-point 3
expect sum.npy f4 1x2 10 38
expect y.npy f4 1x2 -54 14
