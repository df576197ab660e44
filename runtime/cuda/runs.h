/* The GPU's half of runtime/kernels/runs.h, which alone includes this. A run lies in registers, so every loop over one
 * is unrolled. The threads of a row are those of one threadIdx.y: a single one, one warp, or the whole block. */
#ifndef DPT_RUNTIME_CUDA_RUNS_H
#define DPT_RUNTIME_CUDA_RUNS_H

enum { DPT_RUN = 8 };
#define DPT_RUN_CODE static __device__ __forceinline__
#define DPT_LANES(i, n, clause)                                                                                        \
    DPT_UNROLLED                                                                                                       \
    for (int i = 0; i < DPT_RUN; i++)                                                                                  \
        if (i < (n))

template <class Element> struct alignas(16) dpt_sixteen_bytes {
    static constexpr int COUNT = 16 / sizeof(Element);
    Element at[COUNT];
};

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

DPT_RUN_CODE const float *dpt_get(float *room, dpt_numbers x, int64_t at, int64_t n)
{
    x = dpt_from(x, at * x.step, x.step);
    if (!dpt_is_whole_run(x, n)) {
        DPT_LANES (i, DPT_RUN, )
            room[i] = i < n ? dpt_number(x, i) : 0;
    } else if (x.type == DPT_FLOAT) {
        using half = dpt_sixteen_bytes<float>;
        const half halves[] = {((const half *)x.data)[0], ((const half *)x.data)[1]};
        DPT_LANES (i, DPT_RUN, )
            room[i] = halves[i / half::COUNT].at[i % half::COUNT];
    } else {
        const auto pairs = *(const dpt_sixteen_bytes<uint32_t> *)x.data;
        DPT_LANES (i, DPT_RUN, )
            room[i] = dpt_widen((dpt_type)x.type, pairs.at[i / 2] >> i % 2 * 16 & 0xffffU);
    }
    return room;
}

DPT_RUN_CODE void dpt_put(dpt_numbers y, int64_t at, const float *values, int64_t n)
{
    y = dpt_from(y, at * y.step, y.step);
    if (!dpt_is_whole_run(y, n)) {
        DPT_LANES (i, n, ) {
            if (y.type == DPT_FLOAT)
                ((float *)y.data)[i * y.step] = values[i];
            else
                ((uint16_t *)y.data)[i * y.step] = dpt_narrow((dpt_type)y.type, values[i]);
        }
    } else if (y.type == DPT_FLOAT) {
        using half = dpt_sixteen_bytes<float>;
        ((half *)y.data)[0] = half{{values[0], values[1], values[2], values[3]}};
        ((half *)y.data)[1] = half{{values[4], values[5], values[6], values[7]}};
    } else {
        dpt_sixteen_bytes<uint32_t> pairs = {};
        DPT_LANES (i, DPT_RUN, )
            pairs.at[i / 2] |= (uint32_t)dpt_narrow((dpt_type)y.type, values[i]) << i % 2 * 16;
        *(dpt_sixteen_bytes<uint32_t> *)y.data = pairs;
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
