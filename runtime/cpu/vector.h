/* The inner loops of dpt's own convolution and pooling, compiled once for each vector width from vector_body.h. */
#ifndef DPT_RUNTIME_CPU_VECTOR_H
#define DPT_RUNTIME_CPU_VECTOR_H

#include "runtime/kernels/formulas.h"

/* C [m, n] = A [m, k] B [k, n], where n is one vector or two. Nothing is packed or copied. A is read an element at a
 * time, so it may lie either way round. Strides are in floats. */
typedef struct dpt_product {
    float *c;
    const float *a, *b;
    int64_t m, n, k;
    int64_t c_row, a_row, a_step, b_step;
    bool adds; /* to what C holds */
} dpt_product;

/* A square of one block of channels, which may hang over the edges of its image; what does is 0. */
typedef struct dpt_patch {
    float *image; /* [height, width, lanes] */
    int64_t height, width, top, left;
} dpt_patch;

/* Winograd's F(4x4, 3x3) has 36 points. Those of one vector lie STRIDE apart. A filter is nine floats for each lane,
 * LANE_STRIDE apart. */
typedef struct dpt_vector_code {
    int64_t lanes;
    void (*multiply)(const dpt_product *product);
    void (*input_to_points)(float *points, int64_t stride, dpt_patch six_by_six);
    void (*gradient_to_points)(float *points, int64_t stride, dpt_patch four_by_four);
    void (*output_from_points)(const float *points, int64_t stride, dpt_patch four_by_four, const float *bias,
                               bool relu);
    void (*filter_to_points)(float *points, int64_t stride, const float *filter, int64_t lane_stride, bool flipped);
    void (*filter_from_points)(const float *points, int64_t stride, float *filter, int64_t lane_stride);
    /* As the formulas max_pool and max_pool_gradient, for one image of one block, of at least a vector. */
    void (*max_pool)(const dpt_args *args, int64_t image);
    void (*max_pool_gradient)(const dpt_args *args, int64_t image);
} dpt_vector_code;

extern const dpt_vector_code dpt_vector_code_8, dpt_vector_code_16;

#endif
