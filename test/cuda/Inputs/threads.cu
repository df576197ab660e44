/* Kernels for the double itself, each sound or with the flaw that the argument names. Prints how many results are
 * wrong. */
#include <cuda_runtime.h>
#include <stdio.h>

namespace
{

constexpr int WARPS = 3, THREADS = 32 * WARPS, BLOCKS = 8;
const char *flaw;
int wrong, visits[BLOCKS * THREADS];

bool has(const char *name)
{
    return strcmp(flaw, name) == 0;
}

template <class T> __device__ T block_sum(T x)
{
    __shared__ T of_warp[WARPS];
    for (int lanes = 16; lanes; lanes /= 2)
        x += __shfl_xor_sync(~0u, x, lanes);
    if (threadIdx.x == 0 && !(has("unwritten") && blockIdx.z == 0))
        of_warp[threadIdx.y] = x;
    if (!has("early-read"))
        __syncthreads();
    x = of_warp[0] + of_warp[1] + of_warp[2];
    if (!has("early-write"))
        __syncthreads();
    return x;
}

template <class T> __global__ void __launch_bounds__(THREADS) sums(int terms)
{
    int self = threadIdx.y * blockDim.x + threadIdx.x;
    for (int scale = 1; scale <= terms; scale++)
        wrong += block_sum((T)(scale * self)) != (T)(scale * THREADS * (THREADS - 1) / 2);
}

__global__ void neighbours(int offset)
{
    __shared__ uint4 slots[WARPS][32];
    unsigned lane = threadIdx.x, block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    visits[block * THREADS + threadIdx.y * 32 + lane]++;
    if (has("some-threads") && threadIdx.y == 1)
        return;
    if (has("some-lanes") && lane == 5)
        __syncthreads();
    slots[threadIdx.y][lane] = make_uint4(lane, 0, 0, 0);
    if (!has("from-above") && !has("from-below"))
        __syncwarp();
    if (lane + offset < 32 && !has(offset > 0 ? "from-below" : "from-above"))
        wrong += slots[threadIdx.y][lane + offset].x != lane + offset;
    if (has("two-barriers") && threadIdx.y == 1)
        __syncthreads();
    else
        __syncthreads();
    if (has("ended-lane") && lane == 5)
        return;
    wrong += __shfl_xor_sync(~0u, lane, 1) != (lane ^ 1);
}

} // namespace

int main(int argc, char **argv)
{
    flaw = argv[1];
    cudaStream_t stream;
    cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, 0);
    auto launch = [&](void (*kernel)(int), int parameter) {
        void *arguments[] = {&parameter};
        cudaLaunchKernel(kernel, dim3(2, 2, 2), dim3(32, WARPS), arguments, 0, stream);
    };
    launch(sums<float>, has("unwritten") ? 1 : 2);
    launch(sums<double>, has("unwritten") ? 1 : 2);
    launch(sums<int>, has("unwritten") || has("early-read") ? 0 : 2); /* its garbage would overflow */
    launch(neighbours, 1);
    launch(neighbours, -1);
    cudaDeviceSynchronize();
    for (int count : visits)
        wrong += count != 2;
    printf("%d wrong\n", wrong);
}
