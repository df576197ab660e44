/* The kernels of batches. A block has DPT_BATCH_BLOCK elements of one member; the arithmetic is the formulas'. */
#include "runtime/cuda/batches.h"
#include "runtime/cuda/packs.h"

#define DPT_FORMULAS_ONLY
#include "runtime/kernels/norm.c"

namespace
{

static_assert(sizeof(dpt_batch) <= 4096, "the most that a kernel's parameters may be");

/* The operands of `update`: a member's, and the batch's. */
enum { W, H, V, GRADIENT };
enum { RATE, COUNTER, FACTOR, SKIP };

struct share {
    const dpt_batch_member &member;
    uint32_t begin, end;
};

DPT_DEVICE share share_of_block(const dpt_batch &batch)
{
    uint32_t low = 0;
    for (uint32_t high = batch.count - 1; low < high;) {
        uint32_t middle = (low + high) / 2;
        if (blockIdx.x < batch.members[middle].end_block)
            high = middle;
        else
            low = middle + 1;
    }
    const uint32_t begin = (blockIdx.x - (low ? batch.members[low - 1].end_block : 0)) * DPT_BATCH_BLOCK;
    const uint32_t count = batch.members[low].count;
    return {batch.members[low], begin, count - begin < DPT_BATCH_BLOCK ? count : begin + DPT_BATCH_BLOCK};
}

__global__ void correction_kernel(const __grid_constant__ dpt_batch batch)
{
    *batch.correction = correction_of(&batch.update, (const int64_t *)batch.common[COUNTER]);
}

template <class Pack>
DPT_DEVICE void update_pack(const dpt_batch &batch, const dpt_batch_member &member, update_correction correction,
                            uint32_t index)
{
    update_settings s = batch.update;
    s.lr_mult = member.alpha;
    s.decay = member.beta;
    s.parts = 1;
    float values[DPT_OWN_OF_UPDATE][Pack::N];
    DPT_EACH_OF (operand, DPT_OWN_OF_UPDATE)
        unpack_into(values[operand], member.p[operand] ? Pack::load(member.p[operand], DPT_FLOAT, index) : Pack{});
    DPT_EACH_OF (k, Pack::N)
        update_span(s, correction, &values[W][k], &values[H][k], &values[V][k], &values[GRADIENT][k],
                    (const float *)batch.common[RATE], (const float *)batch.common[FACTOR],
                    (const float *)batch.common[SKIP], 0, 1);
    DPT_EACH_OF (operand, GRADIENT)
        if (member.p[operand])
            Pack::store(member.p[operand], DPT_FLOAT, index, values[operand]);
}

__global__ void update_kernel(const __grid_constant__ dpt_batch batch)
{
    using floats = pack<DPT_FLOAT>;
    const share own = share_of_block(batch);
    const update_correction correction = batch.correction ? *batch.correction : update_correction{1, 1};
    uintptr_t addresses = 0;
    DPT_EACH_OF (operand, DPT_OWN_OF_UPDATE)
        addresses |= (uintptr_t)own.member.p[operand];
    const uint32_t packed_end = addresses % sizeof(floats) ? own.begin : own.end / floats::N * floats::N;
    DPT_PRAGMA(unroll 1)
    for (uint32_t i = own.begin / floats::N + threadIdx.x; i < packed_end / floats::N; i += THREADS)
        update_pack<floats>(batch, own.member, correction, i);
    DPT_PRAGMA(unroll 1)
    for (uint32_t i = packed_end + threadIdx.x; i < own.end; i += THREADS)
        update_pack<single>(batch, own.member, correction, i);
}

__global__ void running_moments_kernel(const __grid_constant__ dpt_batch batch)
{
    const share own = share_of_block(batch);
    dpt_args args, *a = &args;
    args.columns = own.member.count;
    args.alpha = own.member.alpha;
    args.beta = own.member.beta;
    args.scale = batch.scale;
    DPT_EACH_OF (operand, DPT_OWN_OF_MOMENTS)
        args.p[operand] = own.member.p[operand];
    for (uint32_t i = own.begin + threadIdx.x; i < own.end; i += THREADS)
        dpt_formula_running_moments(a, 0, i, (int64_t)i + 1);
}

} // namespace

cudaError_t dpt_cuda_launch_batch(const dpt_cuda_queue *queue, int formula, const dpt_args *args)
{
    const dpt_batch *batch;
    memcpy(&batch, args->own, sizeof batch);
    if (formula == DPT_F_batch_correction)
        return start(correction_kernel, 1, 1, *batch, queue->stream);
    return start(formula == DPT_F_batch_updates ? update_kernel : running_moments_kernel,
                 batch->members[batch->count - 1].end_block, THREADS, *batch, queue->stream);
}
