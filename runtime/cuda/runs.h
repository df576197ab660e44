/* The GPU's half of runtime/kernels/runs.h, which alone includes this. A run lies in registers, so every loop over one
 * is unrolled. The threads of a row are those of one threadIdx.y: a single one, one warp, or the whole block. */
#ifndef DPT_RUNTIME_CUDA_RUNS_H
#define DPT_RUNTIME_CUDA_RUNS_H

#include "runtime/cuda/packs.h"

enum { DPT_RUN = 8 };
#define DPT_RUN_CODE static __device__ __forceinline__
#define DPT_LANES(i, n, clause)                                                                                        \
    DPT_EACH_OF (i, DPT_RUN)                                                                                           \
        if (i < (n))

#define DPT_FILLED(n) DPT_RUN

DPT_RUN_CODE bool dpt_is_whole_run(dpt_numbers x, int64_t n)
{
    return n == DPT_RUN && x.step == 1 && (uintptr_t)x.data % 16 == 0;
}

DPT_RUN_CODE float *dpt_place(float *room, dpt_numbers y, int64_t at)
{
    return room;
}

DPT_RUN_CODE const float *dpt_same(float *room, const float *values)
{
    DPT_LANES (i, DPT_RUN, )
        room[i] = values[i];
    return room;
}

/* The lanes from N on get 0. */
DPT_RUN_CODE void dpt_read_singles(float *room, dpt_numbers x, int n)
{
    const char *from = (const char *)x.data;
    if (x.type == DPT_FLOAT) {
        DPT_EACH_OF (i, DPT_RUN) {
            room[i] = i < n ? *(const float *)from : 0;
            from += x.step * (int)sizeof(float);
        }
        return;
    }
    DPT_EACH_OF (i, DPT_RUN) {
        room[i] = dpt_widen((dpt_type)x.type, i < n ? *(const uint16_t *)from : 0);
        from += x.step * (int)sizeof(uint16_t);
    }
}

template <class Pack> DPT_RUN_CODE void dpt_read_packs(float *room, dpt_numbers x)
{
    DPT_EACH_OF (k, DPT_RUN / Pack::N)
        unpack_into(room + k * Pack::N, Pack::load(x.data, x.type, k));
}

template <class Pack> DPT_RUN_CODE void dpt_write_packs(dpt_numbers y, const float *values)
{
    DPT_EACH_OF (k, DPT_RUN / Pack::N)
        Pack::store(y.data, y.type, k, values + k * Pack::N);
}

DPT_RUN_CODE const float *dpt_get(float *room, dpt_numbers x, int64_t at, int64_t n)
{
    x = dpt_from(x, at * x.step, x.step);
    if (!dpt_is_whole_run(x, n)) {
        dpt_read_singles(room, x, (int)n);
    } else if (x.type == DPT_FLOAT) {
        dpt_read_packs<pack<DPT_FLOAT>>(room, x);
    } else if (x.type == DPT_BF16) {
        dpt_read_packs<pack<DPT_BF16>>(room, x);
    } else {
        dpt_read_packs<pack<DPT_FLOAT16>>(room, x);
    }
    return room;
}

DPT_RUN_CODE void dpt_put(dpt_numbers y, int64_t at, const float *values, int64_t n)
{
    y = dpt_from(y, at * y.step, y.step);
    if (!dpt_is_whole_run(y, n)) {
        DPT_LANES (i, n, )
            single::store(dpt_from(y, i * y.step, 1).data, y.type, 0, values + i);
    } else if (y.type == DPT_FLOAT) {
        dpt_write_packs<pack<DPT_FLOAT>>(y, values);
    } else if (y.type == DPT_BF16) {
        dpt_write_packs<pack<DPT_BF16>>(y, values);
    } else {
        dpt_write_packs<pack<DPT_FLOAT16>>(y, values);
    }
}

/* Every thread gets the same bits. */
template <bool IS_MAX> DPT_RUN_CODE float dpt_row_reduce(float value)
{
    __shared__ float by_warp[WARP];
    if (blockDim.x == 1)
        return value;
    for (int distance = WARP / 2; distance; distance /= 2) {
        float other = __shfl_xor_sync(~0U, value, distance);
        value = IS_MAX ? fmaxf(value, other) : value + other;
    }
    if (blockDim.x == WARP)
        return value;
    __syncthreads(); /* all have read what the last call left */
    if (threadIdx.x % WARP == 0)
        by_warp[threadIdx.x / WARP] = value;
    __syncthreads();
    value = by_warp[0];
    for (unsigned warp = 1; warp < blockDim.x / WARP; warp++)
        value = IS_MAX ? fmaxf(value, by_warp[warp]) : value + by_warp[warp];
    return value;
}

#define dpt_row_sum dpt_row_reduce<false>
#define dpt_row_max dpt_row_reduce<true>

#endif
