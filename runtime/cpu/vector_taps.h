/* Convolutions as sums over a list of taps, from a band of the image that has its padding. */
#ifndef DPT_RUNTIME_CPU_VECTOR_TAPS_H
#define DPT_RUNTIME_CPU_VECTOR_TAPS_H

#include "runtime/cpu/vector_elements.h"

#ifdef __SANITIZE_ADDRESS__
#define IN_REGISTERS
#else
#define IN_REGISTERS _Pragma("GCC unroll 16")
#endif

TARGET static void copy_to_band(float *band, int64_t row_step, const dpt_pixels *from)
{
    const dpt_pixels p = *from;
    for (int64_t i = 0; i < p.rows; i++)
        for (int64_t j = 0; j < p.columns; j++)
            *(vector *)(band + i * row_step + j * LANES) =
                load((form){p.is_narrow, p.lanes}, p.data, p.at + i * p.row_step + j * p.step);
}

INLINE vector tap_at(bool broadcasts, const float *place)
{
    if (broadcasts)
        return *place - (vector){0};
    return *(const vector *)place;
}

INLINE void convolve_by(int pixels, bool broadcasts, dpt_taps t, dpt_pixels y)
{
    for (int64_t i = 0; i < y.rows; i++) {
        for (int64_t j = 0; j < y.columns; j += pixels) {
            const float *first = t.band + i * t.row_step + j * t.step;
            vector sums[DPT_PIXELS_AT_ONCE];
            IN_REGISTERS
            for (int p = 0; p < pixels; p++)
                sums[p] = *(const vector *)t.bias;
            for (int64_t tap = 0; tap < t.count; tap++) {
                vector weight = ((const vector *)t.weights)[tap];
                IN_REGISTERS
                for (int p = 0; p < pixels; p++)
                    sums[p] += weight * tap_at(broadcasts, first + t.offsets[tap] + p * t.step);
            }
            IN_REGISTERS
            for (int p = 0; p < pixels; p++)
                if (j + p < y.columns)
                    store((form){y.is_narrow, y.lanes, y.has_bf16}, y.data, y.at + i * y.row_step + (j + p) * y.step,
                          t.relu ? rectified(sums[p]) : sums[p]);
        }
    }
}

/* The widths of most nets are multiples of 7 or of 8. */
TARGET static void convolve(const dpt_taps *taps, const dpt_pixels *y)
{
    enum { MANY = DPT_PIXELS_AT_ONCE, FEWER = MANY - 1 };
    bool by_fewer = dpt_parts(y->columns, FEWER) * FEWER < dpt_parts(y->columns, MANY) * MANY;
    if (taps->broadcasts && by_fewer)
        convolve_by(FEWER, true, *taps, *y);
    else if (taps->broadcasts)
        convolve_by(MANY, true, *taps, *y);
    else if (by_fewer)
        convolve_by(FEWER, false, *taps, *y);
    else
        convolve_by(MANY, false, *taps, *y);
}

INLINE void add_gradients_of(int64_t first_tap, bool broadcasts, dpt_taps t, dpt_pixels dy)
{
    vector sums[DPT_TAPS_AT_ONCE], total = {0};
    const float *taps[DPT_TAPS_AT_ONCE];
    IN_REGISTERS
    for (int k = 0; k < DPT_TAPS_AT_ONCE; k++) {
        sums[k] = (vector){0};
        taps[k] = t.band + t.offsets[first_tap + k];
    }
    for (int64_t i = 0; i < dy.rows; i++) {
        int64_t at = dy.at + i * dy.row_step, place = i * t.row_step;
        for (int64_t end = place + dy.columns * t.step; place < end; place += t.step, at += dy.step) {
            vector g = load((form){dy.is_narrow, dy.lanes}, dy.data, at);
            total += g;
            IN_REGISTERS
            for (int k = 0; k < DPT_TAPS_AT_ONCE; k++)
                sums[k] += g * tap_at(broadcasts, taps[k] + place);
        }
    }
    IN_REGISTERS
    for (int k = 0; k < DPT_TAPS_AT_ONCE; k++)
        ((vector *)t.weights)[first_tap + k] += sums[k];
    if (first_tap == 0)
        *(vector *)t.bias += total;
}

TARGET static void add_weight_gradients(const dpt_taps *taps, const dpt_pixels *dy)
{
    for (int64_t first = 0; first < taps->count; first += DPT_TAPS_AT_ONCE) {
        if (taps->broadcasts)
            add_gradients_of(first, true, *taps, *dy);
        else
            add_gradients_of(first, false, *taps, *dy);
    }
}

#endif
