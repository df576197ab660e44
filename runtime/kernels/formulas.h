/* Every kernel that is not a library call, written once for all back ends: C for the CPU, and CUDA C++ for the GPU.
 *
 * A formula works on a span of one row of a grid of rows x columns, and the back end chooses the spans: long ones on a
 * CPU, single elements on a GPU. The items of a grid are independent, and operand 0 is the result.
 *   DPT_MAP  writes its span.
 *   DPT_SUM  returns the sum of its span's terms in one group. The back end adds those of all groups and columns, and
 *            stores `scale` times the total at index `row` of operand 0, as a float or, if `wide`, a double. */
#ifndef DPT_RUNTIME_KERNELS_FORMULAS_H
#define DPT_RUNTIME_KERNELS_FORMULAS_H

#include "support/random.h"

#include <stdbool.h>

/* X(name) for each formula, in the order of their ids. */
/* clang-format off */
#define DPT_MAP_FORMULAS(X) \
    X(copy) X(cast) X(reorder) X(scale) X(power) X(relu) X(relu_gradient) X(elu) X(elu_gradient) X(sigmoid) \
    X(sigmoid_gradient) X(tanh) X(tanh_gradient) X(weighted_sum) X(max_gradient) X(binary) X(add_bias) X(sum_columns) \
    X(accumulate) X(dropout) X(dropout_gradient) X(fill_constant) X(fill_random) \
    X(max_pool) X(max_pool_gradient) X(average_pool) X(average_pool_gradient) X(lrn_scale) X(lrn) X(lrn_gradient) \
    X(stored_moments) X(running_moments) X(norm_factors) X(saved_factors) X(norm) X(norm_mask) X(norm_gradient_factors) \
    X(norm_gradient) \
    X(softmax) X(softmax_gradient) X(softmax_loss_gradient) X(cross_entropy) X(cross_entropy_gradient) \
    X(sigmoid_loss_gradient) X(hinge_gradient) X(contrastive) X(contrastive_gradient) X(hits) X(label_mask) \
    X(spread) X(round_to_bf16) X(narrow) X(widen) X(loss_scale) \
    X(count) X(learning_rate) X(stop_request) X(update) X(momentum_sgd) X(rms_prop) X(lars)
#define DPT_SUM_FORMULAS(X) X(sum_axes) X(sum_powers) X(channel_moments) X(norm_sums) X(sigmoid_loss) X(distance) X(hinge)

#define DPT_FORMULA_ID(name) DPT_F_##name,
typedef enum { DPT_MAP_FORMULAS(DPT_FORMULA_ID) DPT_SUM_FORMULAS(DPT_FORMULA_ID) DPT_FORMULA_COUNT } dpt_formula;
/* clang-format on */

/* What changes from one run of a program to the next. It is in device memory, so no launch's arguments ever change. */
typedef struct dpt_run_info {
    uint64_t seed;
    int64_t batch;      /* how many global batches came before this one */
    int32_t is_first;   /* batch of its update */
    int32_t wants_stop; /* this shard does */
    /* A kernel that finds a label out of range writes these: one more than its op's index, and the label. */
    int32_t faulty_op, faulty_label, faulty_classes;
} dpt_run_info;

enum { DPT_MAX_OPERANDS = 10, DPT_SUM_TERMS = 4, DPT_GRID_RANK = 5, DPT_MAX_STEPS = 64 };

/* Images are [N, C / block, pixels, block]. A block of 1 is NCHW, and one of C is NHWC. */
typedef struct dpt_image_args {
    int64_t channels, pixels, block;
} dpt_image_args;

typedef struct dpt_window {
    int64_t kernel[2], stride[2], dilation[2], pad[4]; /* pad: top, left, bottom, right */
} dpt_window;

typedef enum {
    DPT_ADD,
    DPT_SUB,
    DPT_MUL,
    DPT_DIV,
    DPT_DIV_OR_ZERO,
    DPT_MAX,
    DPT_PRELU,
    DPT_PRELU_SLOPE,
    DPT_MUL_NEGATIVE
} dpt_binary_kind;
typedef enum { DPT_COUNT_INSIDE, DPT_COUNT_WINDOW, DPT_COUNT_PADDED } dpt_pool_divisor;
typedef enum {
    DPT_PLAIN,
    DPT_SGD,
    DPT_NESTEROV,
    DPT_ADAGRAD,
    DPT_RMSPROP,
    DPT_RMSPROP_CAFFE2,
    DPT_ADADELTA,
    DPT_ADAM
} dpt_update_rule;
typedef enum {
    DPT_FIXED,
    DPT_STEP,
    DPT_MULTISTEP,
    DPT_EXP,
    DPT_INV,
    DPT_POLY,
    DPT_SIGMOID,
    DPT_COSINE,
    DPT_LINEAR_WARMUP
} dpt_rate_policy;

/* What the operands of a product are rounded to. */
typedef enum { DPT_IN_FLOAT, DPT_IN_BF16, DPT_IN_FLOAT16 } dpt_precision;

typedef struct dpt_args {
    int64_t rows, groups, columns; /* 0 stands for 1 */
    double scale;
    float alpha, beta; /* as the formula says */
    bool wide, relu;
    union {
        struct {
            int64_t to, from;
        } stride; /* from one row to the next */
        struct {
            int to, from; /* dpt_type */
        } cast;
        dpt_precision precision;
        struct {
            dpt_image_args to;
            int64_t from_block;
        } reorder;
        struct {
            dpt_binary_kind kind;
            int64_t dims[DPT_GRID_RANK], strides[2][DPT_GRID_RANK];
        } binary;
        int64_t axes[DPT_GRID_RANK]; /* kept, summed, kept, summed, kept */
        struct {
            int64_t stream, first; /* `first` is the index of element 0 in the whole batch's tensor */
            float keep;
            int type; /* dpt_type */
            bool normal;
            int64_t low, high;
        } random;
        struct {
            dpt_window window;
            int64_t in[2], out[2], run; /* a row of the grid is `run` pixels of one line; its columns are a block */
            dpt_pool_divisor divisor;
        } pool;
        struct {
            int64_t channels, size;
            float bias;
        } lrn;
        struct {
            dpt_image_args image;
            int64_t count; /* the values behind each statistic */
            bool frozen;
        } norm;
        struct {
            int64_t classes, inner; /* scores are [outer, classes, inner] */
            int32_t op, ignored, top_k;
            bool ignores, soft, ties_high;
        } label;
        struct {
            dpt_update_rule rule;
            float decay, momentum, momentum2, epsilon;
            bool l1;
            int64_t offset, parts, part_stride;
        } update;
        struct {
            dpt_rate_policy policy;
            double gamma, power;
            int64_t offset, warmup, size; /* `size` is the policy's stepsize, max_iter or num_iter */
            int32_t step_count, steps[DPT_MAX_STEPS];
        } rate;
    };
    /* The runtime fills these in. An absent operand is NULL. */
    void *p[DPT_MAX_OPERANDS];
    dpt_run_info *run;
} dpt_args;

#define DPT_MAP(name) DPT_PORTABLE void dpt_formula_##name(const dpt_args *a, int64_t row, int64_t begin, int64_t end)
#define DPT_SUM(name)                                                                                                  \
    DPT_PORTABLE double dpt_formula_##name(const dpt_args *a, int64_t row, int64_t group, int64_t begin, int64_t end)
#define DPT_FLOATS_AT(index) ((float *)a->p[index])

/* DPT_EACH(i) visits the span; DPT_EACH_INTO(i, total) does so while the body adds to `total`. */
#define DPT_PRAGMA(text) _Pragma(#text)
#ifdef _OPENMP
#define DPT_SIMD(clause) DPT_PRAGMA(omp simd clause)
#else
#define DPT_SIMD(clause)
#endif
#define DPT_EACH(i) DPT_SIMD() for (int64_t i = begin; i < end; i++)
#define DPT_EACH_INTO(i, total) DPT_SIMD(reduction(+ : total)) for (int64_t i = begin; i < end; i++)

#endif
