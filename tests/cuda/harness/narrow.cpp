/* The 16-bit types, converted by the test suite's own element access. */
#include "narrow.h"

extern "C" {
#include "element.h"
}

#include <vector>

uint16_t narrow_bits(normkit_dtype dtype, double value) {
    uint16_t bits = 0;
    normkit_view view = normkit_scalar(&bits, dtype);
    store(&view, 0, value);
    return bits;
}

static std::vector<float> every_value(normkit_dtype dtype) {
    std::vector<float> values(UINT16_MAX + 1);
    for (size_t i = 0; i < values.size(); i++) {
        auto bits = static_cast<uint16_t>(i);
        normkit_view view = normkit_scalar(&bits, dtype);
        values[i] = static_cast<float>(load(&view, 0));
    }
    return values;
}

float narrow_value(normkit_dtype dtype, uint16_t bits) {
    static const std::vector<float> f16 = every_value(NORMKIT_F16);
    static const std::vector<float> bf16 = every_value(NORMKIT_BF16);
    return (dtype == NORMKIT_F16 ? f16 : bf16)[bits];
}
