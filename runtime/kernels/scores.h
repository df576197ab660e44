/* The softmax of one row and its gradient, for the DPT_ROW formulas of Softmax, its loss and Attention. */
#ifndef DPT_RUNTIME_KERNELS_SCORES_H
#define DPT_RUNTIME_KERNELS_SCORES_H

#include "runtime/kernels/runs.h"
#include "support/curves.h"

/* The scores are scale * x + bias. What is written is gain * their softmax - less, and at `label` also less `peak`. */
typedef struct dpt_softmax {
    dpt_numbers x, bias;
    float scale, gain, less, peak;
    int64_t label;
    bool zeroes_empty_rows; /* whose scores are all -inf, and which would give NaN */
} dpt_softmax;

DPT_RUN_CODE dpt_softmax dpt_plain_softmax(dpt_numbers x)
{
    dpt_softmax s = {x, {NULL}, 1, 1};
    return s;
}

DPT_RUN_CODE const float *dpt_scores(float *room, const dpt_softmax *s, int64_t at, int64_t n)
{
    const float *xs = dpt_get(room, s->x, at, n);
    if (s->scale == 1 && !s->bias.data)
        return xs;
    DPT_GET_OR(biases, s->bias, at, n, 0);
    DPT_LANES (i, n, )
        room[i] = s->scale * xs[i] + biases[i];
    return room;
}

/* Writes P, which may be x. Gives log(sum(exp(scores))) less BASE. A narrow P is written once, to be rounded once. */
DPT_RUN_CODE float dpt_softmax_row(dpt_numbers p, const dpt_softmax *s, float base, int64_t begin, int64_t end,
                                   int64_t stride)
{
    float room[DPT_RUN], top = -INFINITY, total = 0;
    DPT_RUNS (at, n) {
        const float *scores = dpt_scores(room, s, at, n);
        DPT_LANES (i, n, reduction(max : top))
            top = scores[i] > top ? scores[i] : top;
    }
    top = dpt_row_max(top);
    bool keeps_powers = p.type == DPT_FLOAT, is_empty = s->zeroes_empty_rows && top == -INFINITY;
    top = is_empty ? 0 : top;
    DPT_RUNS (at, n) {
        const float *scores = dpt_scores(room, s, at, n);
        DPT_PLACE(powers, p, at);
        float sum = 0;
        DPT_LANES (i, n, reduction(+ : sum)) {
            float power = dpt_exp_of_negative(scores[i] - top);
            powers[i] = power;
            sum += power;
        }
        total += sum;
        if (keeps_powers)
            dpt_put(p, at, powers, n);
    }
    total = dpt_row_sum(total);
    const float share = is_empty && total == 0 ? 0 : s->gain / total, less = s->less, peak = s->peak;
    DPT_RUNS (at, n) {
        const float *known = keeps_powers ? dpt_get(room, p, at, n) : dpt_scores(room, s, at, n);
        DPT_PLACE(ps, p, at);
        if (keeps_powers) {
            DPT_LANES (i, n, )
                ps[i] = known[i] * share - less;
        } else {
            DPT_LANES (i, n, )
                ps[i] = dpt_exp_of_negative(known[i] - top) * share - less;
        }
        if (peak != 0 && s->label >= at && s->label < at + n) {
            DPT_LANES (i, n, )
                ps[i] -= at + i == s->label ? peak : 0;
        }
        dpt_put(p, at, ps, n);
    }
    return logf(total) + (top - base);
}

/* DX, which may be P or DY, is SCALE times the gradient of the scores. Scores that are all -inf give a P of NaN. A net
 * that replaces those sends back zeros, and these must stay. */
DPT_RUN_CODE void dpt_softmax_row_gradient(dpt_numbers dx, dpt_numbers p, dpt_numbers dy, float scale, int64_t begin,
                                           int64_t end, int64_t stride)
{
    float expected = 0, size = 0;
    DPT_RUNS (at, n) {
        DPT_GET(ps, p, at, n);
        DPT_GET(dys, dy, at, n);
        DPT_LANES (i, n, reduction(+ : expected, size)) {
            expected += ps[i] * dys[i];
            size += fabsf(dys[i]);
        }
    }
    expected = dpt_row_sum(expected);
    size = dpt_row_sum(size);
    DPT_RUNS (at, n) {
        DPT_GET(ps, p, at, n);
        DPT_GET(dys, dy, at, n);
        DPT_PLACE(dxs, dx, at);
        DPT_LANES (i, n, ) {
            float slope = scale * ps[i] * (dys[i] - expected);
            dxs[i] = size == 0 ? 0 : slope;
        }
        dpt_put(dx, at, dxs, n);
    }
}

#endif
