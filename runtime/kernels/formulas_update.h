/* Counters, learning rates and optimisers. */
#ifndef DPT_RUNTIME_KERNELS_FORMULAS_UPDATE_H
#define DPT_RUNTIME_KERNELS_FORMULAS_UPDATE_H

#include "runtime/kernels/formulas.h"

DPT_MAP(count)
{
    *(int64_t *)a->p[0] = *(const int64_t *)a->p[1] + 1;
}

DPT_MAP(stop_request)
{
    *DPT_FLOATS_AT(0) = (float)a->run->wants_stop;
}

DPT_PORTABLE double dpt_rate_factor(const dpt_args *a, int64_t at)
{
    double i = (double)at, gamma = a->rate.gamma, size = (double)a->rate.size, done = i < size ? i / size : 1,
           passed = 0;
    switch (a->rate.policy) {
    case DPT_FIXED:
        break;
    case DPT_STEP:
        return pow(gamma, floor(i / size));
    case DPT_MULTISTEP:
        for (int s = 0; s < a->rate.step_count; s++)
            passed += at >= a->rate.steps[s];
        return pow(gamma, passed);
    case DPT_EXP:
        return pow(gamma, i);
    case DPT_INV:
        return pow(1 + gamma * i, -a->rate.power);
    case DPT_POLY:
        return pow(1 - done, a->rate.power);
    case DPT_SIGMOID:
        return 1 / (1 + exp(-gamma * (i - size)));
    case DPT_COSINE:
        return (1 + cos(3.14159265358979323846 * done)) / 2;
    case DPT_LINEAR_WARMUP:
        return a->alpha + (1 - a->alpha) * done;
    }
    return 1;
}

/* rate, counter. `scale` is the base rate, and alpha where linearWarmup starts. */
DPT_MAP(learning_rate)
{
    int64_t i = *(const int64_t *)a->p[1] + a->rate.offset;
    double warmth = i < a->rate.warmup ? (double)(i + 1) / (double)a->rate.warmup : 1;
    *DPT_FLOATS_AT(0) = (float)(a->scale * warmth * dpt_rate_factor(a, i));
}

/* A GPU thread has one element; a CPU works through its span in tiles that stay in the first-level cache. */
#ifdef __CUDACC__
enum { DPT_UPDATE_TILE = 1 };
#define DPT_UPDATE_PREFETCH(floats, first)
#else
enum { DPT_UPDATE_TILE = 64, DPT_UPDATE_AHEAD = 512 };
/* A CPU follows so many streams, each read in bursts, too slowly by itself. */
#define DPT_UPDATE_PREFETCH(floats, first)                                                                             \
    for (int64_t at = 0; (floats) && at < DPT_UPDATE_TILE; at += 16)                                                   \
    __builtin_prefetch((floats) + (first) + DPT_UPDATE_AHEAD + at)
#endif

/* Applies the rule to [begin, end), given G, the gradients from `begin` on. RATE includes lr_mult. */
DPT_PORTABLE void dpt_update_apply(const dpt_args *a, const float *g, float rate, int64_t begin, int64_t end)
{
    float *w = DPT_FLOATS_AT(0), *h = DPT_FLOATS_AT(1), *v = DPT_FLOATS_AT(2);
    float m = a->update.momentum, m2 = a->update.momentum2, epsilon = a->update.epsilon;
    dpt_update_rule rule = a->update.rule;
    switch (rule) {
    case DPT_PLAIN:
        DPT_EACH (i)
            w[i] -= rate * g[i - begin];
        break;
    case DPT_SGD:
    case DPT_NESTEROV:
        DPT_EACH (i) {
            float step = rate * g[i - begin], history = m * h[i] + step;
            h[i] = history;
            w[i] -= rule == DPT_NESTEROV ? m * history + step : history;
        }
        break;
    case DPT_ADAGRAD:
    case DPT_RMSPROP:
    case DPT_RMSPROP_CAFFE2:
        DPT_EACH (i) {
            float x = g[i - begin], squares = m2 * h[i] + (rule == DPT_ADAGRAD ? 1 : 1 - m2) * x * x;
            h[i] = squares;
            w[i] -= rate * x / (rule == DPT_RMSPROP_CAFFE2 ? sqrtf(squares + epsilon) : sqrtf(squares) + epsilon);
        }
        break;
    case DPT_ADADELTA:
        DPT_EACH (i) {
            float x = g[i - begin], squares = m * h[i] + (1 - m) * x * x;
            float step = x * sqrtf((v[i] + epsilon) / (squares + epsilon));
            h[i] = squares;
            v[i] = m * v[i] + (1 - m) * step * step;
            w[i] -= rate * step;
        }
        break;
    case DPT_ADAM:
        DPT_EACH (i) {
            float x = g[i - begin], mean = m * h[i] + (1 - m) * x, squares = m2 * v[i] + (1 - m2) * x * x;
            h[i] = mean;
            v[i] = squares;
            w[i] -= rate * mean / (sqrtf(squares) + epsilon);
        }
        break;
    }
}

/* w, [h], [v], all in place; [g], rate, [counter], [gradient scale], [skip]. alpha multiplies the rate. The gradient is
 * the sum of `parts` tensors, in order: devices that share memory leave the reduce to this pass. */
DPT_MAP(update)
{
    if (a->p[7] && *DPT_FLOATS_AT(7) != 0)
        return;
    float rate = a->alpha * *DPT_FLOATS_AT(4), factor = a->p[6] ? *DPT_FLOATS_AT(6) : 1, decay = a->update.decay;
    if (a->update.rule == DPT_ADAM) {
        double t = (double)(*(const int64_t *)a->p[5] + a->update.offset);
        rate *= (float)(sqrt(1 - pow((double)a->update.momentum2, t)) / (1 - pow((double)a->update.momentum, t)));
    }
    for (int64_t last = end; begin < last; begin = end) {
        float g[DPT_UPDATE_TILE];
        end = begin + DPT_UPDATE_TILE < last ? begin + DPT_UPDATE_TILE : last;
        for (int operand = 0; operand < 4; operand++) {
            DPT_UPDATE_PREFETCH(DPT_FLOATS_AT(operand), begin);
        }
        DPT_EACH (i)
            g[i - begin] = a->p[3] ? DPT_FLOATS_AT(3)[i] : 0;
        for (int64_t part = 1; part < a->update.parts; part++) {
            DPT_UPDATE_PREFETCH(DPT_FLOATS_AT(3), part * a->update.part_stride + begin);
            DPT_EACH (i)
                g[i - begin] += DPT_FLOATS_AT(3)[part * a->update.part_stride + i];
        }
        DPT_EACH (i) {
            float w = DPT_FLOATS_AT(0)[i];
            g[i - begin] = factor * g[i - begin] + decay * (a->update.l1 ? (float)(w > 0) - (float)(w < 0) : w);
        }
        dpt_update_apply(a, g, rate, begin, end);
    }
}

/* new g, new m, new w, g, m, rate, w */
DPT_MAP(momentum_sgd)
{
    float rate = *DPT_FLOATS_AT(5), momentum = a->update.momentum;
    DPT_EACH (i) {
        float step = rate * DPT_FLOATS_AT(3)[i], history = momentum * DPT_FLOATS_AT(4)[i] + step,
              w = DPT_FLOATS_AT(6)[i];
        step = a->update.rule == DPT_NESTEROV ? momentum * history + step : history;
        DPT_FLOATS_AT(0)[i] = step;
        DPT_FLOATS_AT(1)[i] = history;
        DPT_FLOATS_AT(2)[i] = w - step;
    }
}

/* new g, new s, new m, g, s, m, rate */
DPT_MAP(rms_prop)
{
    float rate = *DPT_FLOATS_AT(6);
    DPT_EACH (i) {
        float g = DPT_FLOATS_AT(3)[i], s = DPT_FLOATS_AT(4)[i];
        s += (1 - a->update.momentum2) * (g * g - s);
        float step = a->update.momentum * DPT_FLOATS_AT(5)[i] + rate * g / sqrtf(s + a->update.epsilon);
        DPT_FLOATS_AT(0)[i] = step;
        DPT_FLOATS_AT(1)[i] = s;
        DPT_FLOATS_AT(2)[i] = step;
    }
}

/* factor, the squared norms of w and of g, decay, trust, most. alpha is the offset, and beta the least. */
DPT_MAP(lars)
{
    float w = sqrtf(*DPT_FLOATS_AT(1)), g = sqrtf(*DPT_FLOATS_AT(2));
    float factor = w > 0 ? *DPT_FLOATS_AT(4) / (g / w + *DPT_FLOATS_AT(3) + a->alpha) : 1;
    *DPT_FLOATS_AT(0) = fmaxf(fminf(factor, *DPT_FLOATS_AT(5)), a->beta);
}

#endif
