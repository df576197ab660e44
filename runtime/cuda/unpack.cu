/* Packed samples into floats. No sum follows a product, so nothing can fuse, and the bits are the host's. */
#include "runtime/cuda/unpack.h"

#include <cuda_runtime.h>

namespace
{

constexpr unsigned THREADS = 128, WIDE = 4;

struct unpack_job {
    float *to;
    const uint8_t *from;
    dpt_packing packing;
    size_t sample_bytes;
    unsigned elements, blocks; /* of a sample */
};

template <class T, unsigned N> struct alignas(N * sizeof(T)) run {
    T at[N];
};

__device__ __forceinline__ float unpacked(const dpt_packing &p, const dpt_packed_crop *crop, unsigned at, float value)
{
    unsigned channels = p.channels, width = p.width, pixels = p.height * width;
    unsigned channel = p.channels_last ? at % channels : at / pixels;
    if (p.mean_height) {
        unsigned pixel = p.channels_last ? at / channels : at % pixels;
        int y = (int)(pixel / width), x = (int)(pixel % width);
        value -=
            p.table[2 * p.channels + crop->first + ((int)channel * p.mean_height + y) * p.mean_width + x * crop->step];
    }
    return (value - p.table[channel]) * p.table[channels + channel];
}

/* A thread takes N neighbouring elements of one sample. */
template <unsigned N> __global__ void unpack_kernel(const __grid_constant__ unpack_job job)
{
    size_t row = blockIdx.x / job.blocks;
    unsigned first = (blockIdx.x % job.blocks * THREADS + threadIdx.x) * N;
    if (first >= job.elements)
        return;
    const uint8_t *sample = job.from + row * job.sample_bytes;
    const dpt_packed_crop *crop = (const dpt_packed_crop *)(sample + job.sample_bytes) - 1;
    run<uint8_t, N> bytes = *(const run<uint8_t, N> *)(sample + first);
    run<float, N> floats;
    for (unsigned k = 0; k < N; k++)
        floats.at[k] = unpacked(job.packing, crop, first + k, bytes.at[k]);
    *(run<float, N> *)(job.to + row * job.elements + first) = floats;
}

} // namespace

cudaError_t dpt_cuda_unpack(cudaStream_t stream, float *to, const void *from, size_t rows, const dpt_packing *packing)
{
    unsigned elements = (unsigned)dpt_packing_elements(packing), each = elements % WIDE ? 1 : WIDE;
    unpack_job job = {to,       (const uint8_t *)from,
                      *packing, dpt_packing_sample_bytes(packing),
                      elements, (elements / each + THREADS - 1) / THREADS};
    void *arguments[] = {&job};
    void (*kernel)(unpack_job) = each == WIDE ? unpack_kernel<WIDE> : unpack_kernel<1>;
    return cudaLaunchKernel(kernel, dim3((unsigned)rows * job.blocks), dim3(THREADS), arguments, 0, stream);
}
