/* A matrix product and a convolution as plain loops over row-major floats, summed in double. They use nothing of the
 * runtime, so that its kernels can be judged by them. Every result is overwritten, and overlaps no other operand. */
#ifndef DPT_TEST_SUPPORT_NAIVE_H
#define DPT_TEST_SUPPORT_NAIVE_H

#include <stdbool.h>
#include <stdint.h>

/* C [m, n] = A [m, k] B [k, n]. A transposed operand is stored the other way round. */
void naive_gemm(float *c, const float *a, const float *b, int64_t m, int64_t n, int64_t k, bool transpose_a,
                bool transpose_b);

/* X is [N, C, H, W], W is [M, C / groups, kh, kw] and Y is [N, M, OH, OW]. The bottom and right pads only decide Y's
 * size, which is given. */
typedef struct naive_conv {
    int64_t x[4], w[4], y[4];
    int64_t groups, stride[2], dilation[2], pad[4]; /* pad: top, left, bottom, right */
} naive_conv;

/* BIAS and DBIAS, each [M], may be NULL. */
void naive_conv_y(const naive_conv *conv, float *y, const float *x, const float *w, const float *bias);
void naive_conv_dx(const naive_conv *conv, float *dx, const float *w, const float *dy);
void naive_conv_dw(const naive_conv *conv, float *dw, float *dbias, const float *x, const float *dy);

#endif
