/* Linked into the back end that runs on the double, between it and its kernels, to tell the double their traffic. */
#include "runtime/cuda/launch.h"
#include "runtime/cuda/unpack.h"
#include "test/cuda/support/double.h"

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's --wrap gives these names. */
__typeof__(dpt_cuda_launch) __real_dpt_cuda_launch, __wrap_dpt_cuda_launch;
__typeof__(dpt_cuda_unpack) __real_dpt_cuda_unpack, __wrap_dpt_cuda_unpack;

cudaError_t __wrap_dpt_cuda_launch(const dpt_cuda_queue *queue, int formula, const dpt_args *args)
{
    double_expect_kernel(args->traffic.moved_bytes, DPT_RESULT(args), args->traffic.unread_result_bytes);
    return __real_dpt_cuda_launch(queue, formula, args);
}

cudaError_t __wrap_dpt_cuda_unpack(cudaStream_t stream, float *to, const void *from, size_t rows,
                                   const dpt_packing *packing)
{
    double_expect_kernel(rows * (dpt_packing_sample_bytes(packing) + dpt_packing_elements(packing) * sizeof *to), to,
                         0);
    return __real_dpt_cuda_unpack(stream, to, from, rows, packing);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
