/* BatchNorm, with its addition and activation, one block of channels at a time: the second pass over those then finds
 * them in the cache. oneDNN has no such kernel. The arithmetic by channel is that of the shared formulas. */
#include "runtime/cpu/images.h"
#include "runtime/kernels/kernels.h"

#define DPT_FORMULAS_ONLY
#include "runtime/kernels/norm.c" // NOLINT(bugprone-suspicious-include)

typedef struct {
    dpt_norm n;
    const dpt_image_code *code;
    int64_t lanes, width; /* of a vector, and of the channels that go through both passes together */
    bool has_bf16, gives_masked, hard_swish;
    dpt_tensor *forward_factors; /* with which the gradient need not read Y */
} norm;

/* Runs CODE on CHANNELS. Where those are last, it takes a few pixels of each vector in turn, so as to keep to the order
 * of memory. */
static void sweep(const norm *s, dpt_range channels, dpt_norm_code *code, dpt_norm_pass pass)
{
    enum { PIXELS_AT_ONCE = 64 };
    const dpt_norm *n = &s->n;
    const dpt_image_args *image = &n->args.norm.image;
    pass.is_narrow = n->x->type == DPT_BF16;
    pass.has_bf16 = s->has_bf16;
    pass.hard_swish = s->hard_swish;
    pass.x = dpt_data(n->x);
    pass.channels = image->channels;
    pass.factors = dpt_data(n->factors);
    int64_t runs = image->block == image->channels ? 1 : n->samples, length = n->samples * image->pixels / runs;
    int64_t most = dpt_even_part(length, image->block == s->lanes ? 2 * PIXELS_AT_ONCE : PIXELS_AT_ONCE, 1);
    for (int64_t run = 0; run < runs; run++) {
        int64_t start = dpt_norm_start(image, run, channels.begin);
        for (int64_t pixel = 0; pixel < length; pixel += most) {
            dpt_column c = {channels.begin, 0, start + pixel * image->block, image->block,
                            dpt_least(length - pixel, most)};
            c.ahead = pixel + most < length ? c.at + most * c.step : start + image->channels * image->pixels;
            for (; c.channel < channels.end; c.channel += s->lanes, c.at += s->lanes, c.ahead += most * s->lanes) {
                c.lanes = dpt_least(channels.end - c.channel, s->lanes);
                code(&pass, &c);
            }
        }
    }
}

static double *cleared(const dpt_tensor *pairs, int64_t all, dpt_range channels)
{
    double *totals = dpt_data(pairs);
    for (int64_t c = channels.begin; totals && c < channels.end; c++)
        totals[c] = totals[all + c] = 0;
    return totals;
}

static void forward(const norm *s, dpt_range channels)
{
    const dpt_norm *n = &s->n;
    if (n->stats && !n->given_stats) {
        double *stats = cleared(n->stats, n->args.columns, channels);
        sweep(s, channels, s->code->measure, (dpt_norm_pass){.totals = stats});
        for (int64_t c = channels.begin; c < channels.end; c++) {
            stats[c] /= (double)n->args.norm.count;
            stats[n->args.columns + c] /= (double)n->args.norm.count;
        }
    }
    if (!n->y)
        return;
    if (n->stats)
        dpt_span_norm_factors(&n->args, 0, channels.begin, channels.end, dpt_data(n->factors), dpt_data(n->stats),
                              dpt_data(n->scale), dpt_data(n->bias), dpt_data(n->saved_mean),
                              dpt_data(n->saved_inv_std), dpt_data(n->moments));
    sweep(s, channels, s->code->normalise,
          (dpt_norm_pass){.relu = n->args.relu, .addend = dpt_data(n->addend), .result = dpt_data(n->y)});
}

/* The masked gradient is stored only if it is an output, which may then have taken the place of dY. */
static void backward(const norm *s, dpt_range channels)
{
    const dpt_norm *n = &s->n;
    dpt_norm_pass pass = {.y = s->forward_factors ? NULL : dpt_data(n->y),
                          .forward_factors = dpt_data(s->forward_factors),
                          .dy = dpt_data(n->dy),
                          .dy2 = dpt_data(n->dy2),
                          .result = s->gives_masked ? dpt_data(n->masked) : NULL,
                          .mean = dpt_data(n->saved_mean),
                          .totals = cleared(n->sums, n->args.columns, channels)};
    if (pass.totals || pass.result)
        sweep(s, channels, s->code->sum_gradient, pass);
    dpt_span_norm_gradient_factors(&n->args, 0, channels.begin, channels.end, dpt_data(n->factors), dpt_data(n->sums),
                                   dpt_data(n->scale), dpt_data(n->saved_inv_std), dpt_data(n->dscale),
                                   dpt_data(n->dbias), dpt_data(n->whole_dscale), dpt_data(n->whole_dbias));
    if (s->gives_masked)
        pass = (dpt_norm_pass){.dy = pass.result, .mean = pass.mean};
    pass.result = dpt_data(n->dx);
    if (pass.result)
        sweep(s, channels, s->code->norm_gradient, pass);
}

static dpt_status run(void *state, dpt_device *device)
{
    const norm *s = state;
    int64_t channels = s->n.args.columns;
#pragma omp parallel for schedule(static) if (dpt_cpu_of(device)->threads > 1)
    for (int64_t first = 0; first < channels; first += s->width)
        (s->n.dy ? backward : forward)(s, (dpt_range){first, dpt_least(first + s->width, channels)});
    return DPT_OK;
}

static bool has_only_narrow_images(dpt_node *node)
{
    static const char images[] = "x y addend dx dy dy2 daddend";
    bool all = true;
    DPT_FOR (slot, node->signature->inputs)
        if (dpt_has_word(images, slot.name) && dpt_has_input(node, slot.name))
            all &= dpt_input_type(node, slot.name) == DPT_BF16;
    DPT_FOR (slot, node->signature->outputs)
        if (dpt_has_word(images, slot.name) && dpt_has_output(node, slot.name))
            all &= dpt_output_type(node, slot.name) == DPT_BF16;
    return all;
}

static void add(dpt_node *node, dpt_norm (*describe)(dpt_node *, int64_t))
{
    const dpt_cpu *cpu = dpt_cpu_of(node->device);
    norm s = {.code = dpt_image_code_of(node->device), .lanes = cpu->lanes, .has_bf16 = cpu->bf16 == DPT_BF16_NATIVE};
    if (!s.code) {
        dpt_kernel shared = dpt_kernel_find(NULL, node->signature->kind);
        node->takes_narrow = shared.takes_narrow;
        shared.prepare(node);
        return;
    }
    node->takes_narrow = has_only_narrow_images(node);
    int64_t channels = dpt_input_shape(node, "x").dims[1];
    s.n = describe(node, dpt_input_block(node, "x") == channels ? channels : dpt_cpu_block(node, channels));
    s.width = dpt_parts(s.n.args.norm.image.block, cpu->threads * s.lanes) * s.lanes;
    s.hard_swish = (s.n.y || s.n.dy) && dpt_plan_int(node->op, "hard_swish");
    if (s.n.dy) {
        s.gives_masked = dpt_has_output(node, "daddend");
        s.forward_factors = s.hard_swish ? dpt_norm_forward_factors(node, &s.n) : dpt_input_companion(node, "y");
    } else if (s.n.y && s.n.args.relu && !s.n.addend) {
        s.n.y->companion = s.n.factors;
    }
    dpt_add_task(node, (dpt_task){run, .state = dpt_arena_copy(node->arena, &s, sizeof s)});
}

void dpt_cpu_batch_norm(dpt_node *node)
{
    add(node, dpt_norm_forward);
}

void dpt_cpu_batch_norm_gradient(dpt_node *node)
{
    add(node, dpt_norm_backward);
}

void dpt_cpu_batch_norm_again(dpt_node *node)
{
    add(node, dpt_norm_again);
}

void dpt_cpu_channel_moments(dpt_node *node)
{
    add(node, dpt_norm_moments);
}
