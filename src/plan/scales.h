/* The scalar arithmetic of y_scale, which every back end shares. */
#ifndef NORMKIT_PLAN_SCALES_H
#define NORMKIT_PLAN_SCALES_H

#include "plan/statistics.h"

/* Of s8 or an 8-bit float. */
FORMULA float largest_value(normkit_dtype type) {
    return type == NORMKIT_S8 ? 127.0F : type == NORMKIT_F8_E4M3FN ? 448.0F : 57344.0F;
}

/* For a group's largest magnitude. A subnormal scale would be coarse, and have no reciprocal. */
FORMULA float scale_for(double largest, normkit_dtype type) {
    double scale = largest / largest_value(type);
    if (!(scale <= FLT_MAX)) return NAN;
    return largest > 0 && scale < FLT_MIN ? FLT_MIN : (float)scale;
}

/* What takes y to q. */
FORMULA double factor_for(float scale) { return scale == 0 ? 0 : 1 / (double)scale; }

#endif
