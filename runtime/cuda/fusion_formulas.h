/* The formulas that ready operands for cuDNN, and finish its results. Only formulas.cu includes this. */
#ifndef DPT_RUNTIME_CUDA_FUSION_FORMULAS_H
#define DPT_RUNTIME_CUDA_FUSION_FORMULAS_H

/* x is `reorder.to`, plain or channels-last. y is channels-last, with zeros to make a pixel one run. A row is an image.
 */
DPT_WIDE(pad_channels, dpt_numbers y, dpt_numbers x)
{
    const dpt_image_args &image = a->reorder.to;
    DPT_RUNS (at, n) {
        int64_t first = row * image.channels * image.pixels + at / DPT_RUN * image.block;
        DPT_GET(pixel, dpt_from(x, first, image.block > 1 ? 1 : image.pixels), 0, image.channels);
        dpt_put(y, row * a->columns + at, pixel, n);
    }
}

/* The other way, to a plain y. Rows are planes, and columns pixels. */
DPT_WIDE(unpad_channels, dpt_numbers y, dpt_numbers x)
{
    int64_t channels = a->reorder.to.channels;
    x = dpt_from(x, row / channels * a->columns * DPT_RUN + row % channels, DPT_RUN);
    DPT_RUNS (at, n) {
        DPT_GET(xs, x, at, n);
        dpt_put(y, row * a->columns + at, xs, n);
    }
}

/* Beyond any score, and a power of 2, so that cuDNN's scaling of it is exact. */
constexpr float FAR = 0x1p100F;
constexpr float ORDINARY_ROW = 1;

/* Gives a bias of Attention with the same weights, and whose rows have the top 0. If a row's top is so large that in
 * float it swallows the scores, the keys that have it get equal weights: here they get FAR, and so the highest score.
 * A row's fate is ORDINARY_ROW, or else the value of its results: alpha if it is all -inf, and NaN if it has +inf or
 * NaN. The given rows are `copy.from_stride` long, which is 1 if they are stretched. */
DPT_ROW(level_bias, dpt_numbers y, dpt_numbers fates, dpt_numbers bias)
{
    constexpr float SWALLOWS = 0x1p29F, HIDES = 0x1p20F;
    bias = dpt_from(bias, row * a->copy.from_stride, a->copy.from_stride > 1);
    float top = -INFINITY;
    DPT_RUNS (at, n) {
        DPT_GET(biases, bias, at, n);
        DPT_LANES (i, n, )
            top = biases[i] == biases[i] ? fmaxf(top, biases[i]) : INFINITY;
    }
    top = dpt_row_max(top);
    const bool is_finite = fabsf(top) < INFINITY;
    DPT_RUNS (at, n) {
        DPT_GET(biases, bias, at, n);
        DPT_PLACE(ys, y, at);
        DPT_LANES (i, n, ) {
            float below = is_finite ? biases[i] - top : 0;
            ys[i] = below < -HIDES ? -FAR : below == 0 && fabsf(top) >= SWALLOWS ? FAR : below;
        }
        dpt_put(y, row * a->columns + at, ys, n);
    }
    if (DPT_LEADS_ROW)
        ((float *)fates.data)[row] = is_finite ? ORDINARY_ROW : top < 0 ? a->alpha : NAN;
}

/* Columns are the rows of the scores. One that is not ordinary gets its results, and a log-sum from which the gradient
 * finds weights of 0. y is packed, [samples, queries, heads, depth]. */
DPT_MAP(settle_empty_rows, float *stats, void *y, const float *fates)
{
    const dpt_empty_rows *s = DPT_SETTINGS(dpt_empty_rows);
    int64_t query = begin % s->queries, head = begin / s->queries % s->heads, sample = begin / s->queries / s->heads;
    float fate = fates[(sample % s->fates[0] * s->fates[1] + head % s->fates[1]) * s->fates[2] + query % s->fates[2]];
    if (fate == ORDINARY_ROW)
        return;
    stats[begin] = FAR;
    for (int64_t d = 0; d < s->depth; d++)
        dpt_store(y, a->types[1], ((sample * s->queries + query) * s->heads + head) * s->depth + d, fate);
}

#endif
