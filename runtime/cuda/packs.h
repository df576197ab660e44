/* What a thread loads or stores with one instruction. A pack's numbers stay as they lie in memory until they are used,
 * so a thread can have several loads under way. */
#ifndef DPT_RUNTIME_CUDA_PACKS_H
#define DPT_RUNTIME_CUDA_PACKS_H

#include "runtime/cuda/grids.h"
#include "runtime/kernels/elements.h"

#define DPT_MEMBER __device__ __forceinline__
#define DPT_EACH_OF(k, count)                                                                                          \
    DPT_UNROLLED                                                                                                       \
    for (int k = 0; k < (count); k++)

namespace
{

DPT_DEVICE uint32_t narrow_pair(dpt_type type, float low, float high)
{
#if defined __CUDA_ARCH__ && __CUDA_ARCH__ >= 800
    uint32_t pair;
    if (type == DPT_BF16)
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
#else
    return dpt_narrow(type, low) | (uint32_t)dpt_narrow(type, high) << 16;
#endif
}

/* 16 bytes, aligned, of that TYPE. An index counts packs. */
template <dpt_type TYPE> struct pack {
    static constexpr int N = TYPE == DPT_FLOAT ? 4 : 8;
    uint4 words;

    DPT_DEVICE pack load(const void *data, int type, uint32_t index)
    {
        return {((const uint4 *)data)[index]};
    }

    DPT_MEMBER float operator[](int k) const
    {
        int place = k * 4 / N;
        uint32_t word = place == 0 ? words.x : place == 1 ? words.y : place == 2 ? words.z : words.w;
        return TYPE == DPT_FLOAT ? dpt_float_of(word) : dpt_widen(TYPE, k % 2 ? word >> 16 : word & 0xffffU);
    }

    DPT_DEVICE void store(void *data, int type, uint32_t index, const float *values)
    {
        uint32_t word[4];
        DPT_EACH_OF (k, 4)
            word[k] = TYPE == DPT_FLOAT ? dpt_bits_of(values[k])
                                        : narrow_pair(TYPE, values[k * N / 4], values[k * N / 4 + N / 8]);
        ((uint4 *)data)[index] = make_uint4(word[0], word[1], word[2], word[3]);
    }
};

/* One number, float or narrow, for operands that fill no packs or differ in type. */
struct single {
    static constexpr int N = 1;
    float value;

    DPT_DEVICE single load(const void *data, int type, uint32_t index)
    {
        return {type == DPT_FLOAT ? ((const float *)data)[index]
                                  : dpt_widen((dpt_type)type, ((const uint16_t *)data)[index])};
    }

    DPT_MEMBER float operator[](int k) const
    {
        return value;
    }

    DPT_DEVICE void store(void *data, int type, uint32_t index, const float *values)
    {
        if (type == DPT_FLOAT)
            ((float *)data)[index] = *values;
        else
            ((uint16_t *)data)[index] = dpt_narrow((dpt_type)type, *values);
    }
};

template <class Pack> DPT_DEVICE void unpack_into(float *values, Pack from)
{
    DPT_EACH_OF (k, Pack::N)
        values[k] = from[k];
}

template <class Pack> DPT_DEVICE Pack load(const dpt_args *a, int operand, uint32_t index)
{
    return Pack::load(a->p[operand], a->types[operand], index);
}

template <class Pack> DPT_DEVICE void store(const dpt_args *a, int operand, uint32_t index, const float *values)
{
    Pack::store(a->p[operand], a->types[operand], index, values);
}

/* Calls LAUNCH with a pack of that TYPE, or for DPT_HANDLE with a single. */
template <class Launch> cudaError_t with_pack(dpt_type type, Launch launch)
{
    return type == DPT_FLOAT     ? launch(pack<DPT_FLOAT>{})
           : type == DPT_BF16    ? launch(pack<DPT_BF16>{})
           : type == DPT_FLOAT16 ? launch(pack<DPT_FLOAT16>{})
                                 : launch(single{});
}

} // namespace

#endif
