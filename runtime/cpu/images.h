/* The inner loops that pass over images a vector of channels at a time, compiled once for each vector width from
 * vector_images.h. An image is floats or bf16, in blocks of a vector or with its channels last. Places and steps in it
 * are in elements. `has_bf16` says that the CPU has instructions for that. */
#ifndef DPT_RUNTIME_CPU_IMAGES_H
#define DPT_RUNTIME_CPU_IMAGES_H

#include "runtime/cpu/cpu.h"

/* COUNT pixels of up to a vector of channels. As many whole vectors from AHEAD on are fetched meanwhile. */
typedef struct dpt_column {
    int64_t channel, lanes, at, step, count, ahead;
} dpt_column;

/* One pass of BatchNorm, in the terms of runtime/kernels/norm.c. The images are alike in type and layout, and all but X
 * may be NULL. The gradient is dY + dY2 where Y is positive; or with `forward_factors`, which give the input of
 * the Relu or the hard-swish, times its slope. */
typedef struct dpt_norm_pass {
    bool is_narrow, has_bf16, relu, hard_swish;
    const void *x, *addend, *y, *dy, *dy2;
    void *result;
    int64_t channels;
    const float *factors, *forward_factors, *mean;
    double *totals; /* [2, channels], which are added to */
} dpt_norm_pass;

typedef void dpt_norm_code(const dpt_norm_pass *pass, const dpt_column *column);

/* A rectangle of pixels, of up to a vector of channels. */
typedef struct dpt_pixels {
    void *data;
    bool is_narrow, has_bf16;
    int64_t lanes, at, rows, row_step, columns, step;
} dpt_pixels;

enum { DPT_PIXELS_AT_ONCE = 8, DPT_TAPS_AT_ONCE = 9 };

/* Tap t of pixel [i, j] is at i * row_step + j * step + offsets[t] in BAND: a vector, or if it `broadcasts` one float.
 * The band has room for DPT_PIXELS_AT_ONCE more pixels in a row, and the taps for DPT_TAPS_AT_ONCE more. */
typedef struct dpt_taps {
    const float *band;
    int64_t row_step, step, count;
    const int64_t *offsets;
    float *weights, *bias; /* a whole vector for each tap, and one */
    bool broadcasts, relu;
} dpt_taps;

typedef struct dpt_image_code {
    dpt_norm_code *measure;       /* totals of x and of its square */
    dpt_norm_code *normalise;     /* the result is y */
    dpt_norm_code *sum_gradient;  /* totals, if any, of the gradient times x - mean and of itself; it is the result */
    dpt_norm_code *norm_gradient; /* the result is dx */
    void (*copy_to_band)(float *band, int64_t row_step, const dpt_pixels *from);
    void (*convolve)(const dpt_taps *taps, const dpt_pixels *y);
    void (*add_weight_gradients)(const dpt_taps *taps, const dpt_pixels *dy);
    /* As the formulas of these names, for one image of one block. */
    void (*max_pool)(const dpt_args *args, int64_t image);
    void (*max_pool_gradient)(const dpt_args *args, int64_t image);
} dpt_image_code;

extern const dpt_image_code dpt_image_code_8, dpt_image_code_16;

/* For vectors of the CPU's `lanes`. NULL if it lacks the instructions. */
static inline const dpt_image_code *dpt_image_code_of(const dpt_device *device)
{
#ifdef __x86_64__
    if (!dpt_cpu_of(device)->code)
        return NULL;
#endif
    return dpt_cpu_of(device)->lanes == 16 ? &dpt_image_code_16 : &dpt_image_code_8;
}

/* Whether it is depthwise, and dpt_cpu_add_direct_conv takes it. Each image may then have either layout. */
bool dpt_cpu_is_depthwise(const dpt_node *node, const dpt_conv *conv);
/* False, having added nothing, if the shapes do not suit it. */
bool dpt_cpu_add_direct_conv(dpt_node *node, const dpt_conv *conv);
/* The kernel of MaxPool and its gradient, and what does their formulas; false for any other. */
void dpt_cpu_max_pool(dpt_node *node);
bool dpt_cpu_launch_max_pool(dpt_device *device, dpt_formula formula, const dpt_args *args);
/* Does the formula `reorder`, if it is between blocks of a vector and channels last. */
bool dpt_cpu_reorder_blocks(dpt_device *device, const dpt_args *args);

#endif
