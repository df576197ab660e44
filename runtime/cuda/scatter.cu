/* `scatter_add` of whole rows. A warp owns some columns of every so-many-th row of a table. It looks through the picks
 * 32 at a time and adds its own in order, so it needs no atomics, and gives the bits that the formula does. */
#include "runtime/cuda/packs.h"

#define DPT_ON_GPU
#define DPT_FORMULAS_ONLY
#include "runtime/kernels/indexing.c"

namespace
{

enum { TABLES, TERMS, INDEX };
constexpr int MOST_OWNERS = 1024, PICKS_AN_OWNER = 8;

/* blockIdx.x counts tables and then strips of columns; blockIdx.y counts owners, of which there are a power of 2. */
template <class Pack> __global__ void scatter_kernel(const __grid_constant__ dpt_args args)
{
    const dpt_args *a = &args;
    const index_settings *s = DPT_SETTINGS(index_settings);
    const uint32_t packs = (uint32_t)a->columns / Pack::N, strips = (packs + WARP - 1) / WARP;
    const uint32_t column = blockIdx.x % strips * WARP + threadIdx.x, picks = (uint32_t)s->picks;
    const int64_t *index = (const int64_t *)a->p[INDEX];
    for (uint32_t group = blockIdx.x / strips; group < s->groups; group += (uint32_t)s->tables) {
        for (uint32_t first = 0; first < picks; first += WARP) {
            const uint32_t pick = first + threadIdx.x;
            const bool is_own = pick < picks && (picked_row(a, index, group, pick, 0) & (gridDim.y - 1)) == blockIdx.y;
            for (unsigned own = __ballot_sync(~0U, is_own); own && column < packs; own &= own - 1) {
                const uint32_t next = first + __ffs((int)own) - 1;
                const uint32_t to = (uint32_t)picked_row(a, index, group, next, 0) * packs + column;
                const Pack term = load<Pack>(a, TERMS, (group * picks + next) * packs + column);
                const Pack so_far = load<Pack>(a, TABLES, to);
                float sums[Pack::N];
                DPT_EACH_OF (k, Pack::N)
                    sums[k] = so_far[k] + term[k];
                store<Pack>(a, TABLES, to, sums);
            }
        }
    }
}

} // namespace

cudaError_t dpt_cuda_launch_scatter(const dpt_cuda_queue *queue, const dpt_args *a)
{
    using floats = pack<DPT_FLOAT>;
    const index_settings *s = DPT_SETTINGS(index_settings);
    const int64_t picks = s->groups * s->picks, rows = s->tables * s->places;
    if (s->index_columns > 1 || (picks > rows ? picks : rows) * a->columns > INT32_MAX)
        return dpt_cuda_launch_formula(queue, DPT_F_scatter_add, a);
    const bool is_packed = a->columns % floats::N == 0 && ((uintptr_t)a->p[TABLES] | (uintptr_t)a->p[TERMS]) % 16 == 0;
    const int64_t strips = divide_up(a->columns, WARP * (is_packed ? floats::N : 1));
    const int owners = threads_for(picks / s->tables / PICKS_AN_OWNER, threads_for(s->places, MOST_OWNERS));
    return start(is_packed ? scatter_kernel<floats> : scatter_kernel<single>,
                 dim3((unsigned)(s->tables * strips), owners), WARP, *a, queue->stream);
}
