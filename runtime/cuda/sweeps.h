/* How norm.c tells sweeps.cu to go through BatchNorm's images. This header is also CUDA C++. */
#ifndef DPT_RUNTIME_CUDA_SWEEPS_H
#define DPT_RUNTIME_CUDA_SWEEPS_H

#include "runtime/cuda/launch.h"

/* Where a gradient learns which outputs the ReLU let through: from y, from a byte for each pack of y with a bit for
 * each number, or from x and the forward pass's factors. */
typedef enum { DPT_NO_MASK, DPT_MASK_OF_Y, DPT_MASK_OF_BITS, DPT_MASK_OF_X } dpt_mask;

/* An image is [terms / run, rows, run] packs. With a run of 1 a row is the channels of one pack, and otherwise it is
 * one channel. A thread keeps to one row, and `parts` blocks share a row's terms. */
typedef struct dpt_sweep {
    dpt_type packed; /* the type of every image, or DPT_HANDLE for one number at a time */
    uint32_t channels, rows, terms, run, block_rows, parts;
    dpt_mask mask;
} dpt_sweep;

enum {
    DPT_SWEEP_THREADS = 256,
    DPT_SWEEP_PARTS = DPT_MAX_OPERANDS - 1 /* the operand from which a finishing launch takes [2, C, groups] doubles */
};

#endif
