/* BatchNorm, by sweeps.cu: three launches each way. Its factors are the companion of saved_inv_std, and y's companion
 * spares the gradient from reading y: it is those same factors, or with an addend a bit for each element. */
#include "runtime/cuda/kernels.h"
#include "runtime/cuda/sweeps.h"

enum { MOST_SUM_BLOCKS = 1584, /* whole waves on an H100 */ TERMS_OF_A_SUM = 16, TERMS_OF_A_MAP = 8 };

/* Plain or channels last, whichever is nearer to the input's layout. */
static int64_t block_for(dpt_node *node)
{
    return dpt_input_block(node, "x") == 1 ? 1 : dpt_input_shape(node, "x").dims[1];
}

/* Without its `parts`. Y is NULL unless the sweep touches it. */
static dpt_sweep sweep_of(const dpt_norm *n, dpt_tensor *y)
{
    const dpt_image_args *image = &n->args.norm.image;
    bool is_last = image->block == image->channels;
    dpt_tensor *const images[] = {n->x, n->addend, y, n->dy, n->dy2, n->dx};
    dpt_sweep s = {dpt_cuda_packed_type(is_last ? image->channels : image->pixels, images, DPT_COUNT(images))};
    if ((!is_last && s.packed != DPT_FLOAT) || (n->dy && n->saved_mean->offset_bytes % DPT_PACK_BYTES))
        s.packed = DPT_HANDLE;
    int64_t width = dpt_cuda_pack_width(s.packed);
    s.channels = (uint32_t)image->channels;
    s.rows = (uint32_t)(is_last ? image->channels / width : image->channels);
    s.run = (uint32_t)(is_last ? 1 : image->pixels / width);
    s.terms = (uint32_t)(dpt_count(n->x) / width / s.rows);
    uint32_t most_rows = !is_last ? 8 : s.packed ? 16 : 32;
    for (s.block_rows = 1; s.block_rows < s.rows && s.block_rows < most_rows;)
        s.block_rows *= 2;
    return s;
}

static uint32_t parts_for(const dpt_sweep *s, uint32_t terms_a_thread)
{
    return (s->terms - 1) / (DPT_SWEEP_THREADS / s->block_rows * terms_a_thread) + 1;
}

static dpt_args map_args(const dpt_norm *n, dpt_sweep s)
{
    s.parts = parts_for(&s, TERMS_OF_A_MAP);
    return DPT_WITH((dpt_args){.relu = n->args.relu}, s);
}

typedef struct {
    dpt_args sweep, finish;
    dpt_tensor *parts;
} sum;

static sum sum_of(dpt_node *node, const dpt_norm *n, dpt_sweep s)
{
    uint32_t most = MOST_SUM_BLOCKS / ((s.rows - 1) / s.block_rows + 1), wanted = parts_for(&s, TERMS_OF_A_SUM);
    s.parts = wanted < most ? wanted : most + !most;
    sum total = {DPT_WITH((dpt_args){0}, s), n->args,
                 dpt_scratch(node, DPT_DOUBLE, DPT_SHAPE(2, s.channels, s.parts), 1)};
    total.finish.groups = s.parts;
    return total;
}

/* A byte for each pack. */
static dpt_shape shape_of_bits(const dpt_sweep *s)
{
    return DPT_SHAPE(s->terms / s->run, s->rows, s->run);
}

/* Writes `stats`, and what follows from them unless FACTORS is NULL. */
static void add_moments(dpt_node *node, const dpt_norm *n, dpt_tensor *factors)
{
    sum total = sum_of(node, n, sweep_of(n, NULL));
    DPT_CUDA_LAUNCH(node, sweep_moments, total.sweep, total.parts, n->x);
    DPT_CUDA_LAUNCH(node, finish_moments, total.finish, factors, n->stats, n->scale, n->bias, n->saved_mean,
                    n->saved_inv_std, n->moments, [DPT_SWEEP_PARTS] = total.parts);
}

static void add_norm(dpt_node *node, const dpt_norm *n, bool has_gradient)
{
    dpt_sweep s = sweep_of(n, n->y);
    bool has_bits = has_gradient && n->args.relu && n->addend && s.packed;
    dpt_tensor *bits = has_bits ? dpt_scratch(node, DPT_UINT8, shape_of_bits(&s), 1) : NULL;
    DPT_CUDA_LAUNCH(node, sweep_norm, map_args(n, s), n->y, n->x, n->factors, n->addend, bits);
    dpt_norm_add_hard_swish(node, n);
    n->y->companion = n->addend ? bits : n->factors;
}

void dpt_cuda_batch_norm(dpt_node *node)
{
    if (dpt_cuda_leaves_large(node, "x"))
        return;
    dpt_norm n = dpt_norm_forward(node, block_for(node));
    if (n.given_stats)
        DPT_LAUNCH(node, norm_factors, n.args, n.factors, n.stats, n.scale, n.bias, n.saved_mean, n.saved_inv_std,
                   n.moments);
    else
        add_moments(node, &n, n.factors);
    add_norm(node, &n, n.saved_inv_std);
    if (n.saved_inv_std)
        n.saved_inv_std->companion = n.factors;
}

void dpt_cuda_batch_norm_again(dpt_node *node)
{
    if (dpt_cuda_leaves_large(node, "x"))
        return;
    dpt_norm n = dpt_norm_again(node, block_for(node));
    add_norm(node, &n, true);
}

/* The gradient's sweep, and the tensor that its mask comes from. */
static dpt_sweep masked_sweep(dpt_node *node, const dpt_norm *n, dpt_tensor *daddend, dpt_tensor **out_mask)
{
    dpt_sweep s = sweep_of(n, daddend);
    dpt_tensor *left = *out_mask = dpt_input_companion(node, "y");
    dpt_shape bits = shape_of_bits(&s);
    if (left && left == dpt_input_companion(node, "saved_inv_std")) {
        s.mask = DPT_MASK_OF_X;
    } else if (left && left->type == DPT_UINT8 && dpt_shape_equal(&left->shape, &bits)) {
        s.mask = DPT_MASK_OF_BITS;
    } else if (n->y) {
        dpt_norm with_y = *n;
        with_y.addend = *out_mask = n->y;
        s = sweep_of(&with_y, daddend);
        s.mask = DPT_MASK_OF_Y;
    }
    return s;
}

/* The masked gradient is written only if it is an output. Otherwise each pass works it out. */
void dpt_cuda_batch_norm_gradient(dpt_node *node)
{
    if (dpt_cuda_leaves_large(node, "x"))
        return;
    dpt_norm n = dpt_norm_backward(node, block_for(node));
    dpt_norm_add_hard_swish_gradient(node, &n);
    dpt_tensor *mask, *daddend = dpt_has_output(node, "daddend") ? n.masked : NULL;
    dpt_sweep s = masked_sweep(node, &n, daddend, &mask);
    if (n.sums) {
        sum total = sum_of(node, &n, s);
        DPT_CUDA_LAUNCH(node, sweep_sums, total.sweep, total.parts, n.x, NULL, n.dy, n.dy2, mask, daddend,
                        n.saved_mean);
        DPT_CUDA_LAUNCH(node, finish_sums, total.finish, n.factors, n.sums, n.scale, n.saved_inv_std, n.dscale,
                        n.dbias, [DPT_SWEEP_PARTS] = total.parts);
    } else {
        DPT_LAUNCH(node, norm_gradient_factors, n.args, n.factors, NULL, n.scale, n.saved_inv_std, n.dscale, n.dbias,
                   n.whole_dscale, n.whole_dbias);
    }
    if (n.sums && daddend) {
        n.dy = daddend;
        n.dy2 = mask = daddend = NULL;
        s.mask = DPT_NO_MASK;
    }
    if (n.dx || daddend)
        DPT_CUDA_LAUNCH(node, sweep_gradient, map_args(&n, s), n.dx, n.x, n.factors, n.dy, n.dy2, mask, daddend,
                        n.saved_mean);
}

void dpt_cuda_channel_moments(dpt_node *node)
{
    if (dpt_cuda_leaves_large(node, "x"))
        return;
    dpt_norm n = dpt_norm_moments(node, block_for(node));
    add_moments(node, &n, NULL);
}
