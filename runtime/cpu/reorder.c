/* Between blocks and channels last, whole blocks move, where the shared formula would go an element at a time. */
#include "runtime/cpu/images.h"

enum { PIECE_BYTES = 16, PIXELS_AT_ONCE = 32 };

/* Steps are in bytes. */
static void copy_blocks(char *to, int64_t to_step, const char *from, int64_t from_step, int64_t count,
                        int64_t block_bytes)
{
    for (int64_t i = 0; i < count; i++)
        for (int64_t at = 0; at < block_bytes; at += PIECE_BYTES)
            memcpy(to + i * to_step + at, from + i * from_step + at, PIECE_BYTES);
}

bool dpt_cpu_reorder_blocks(dpt_device *device, const dpt_args *args)
{
    const dpt_cpu *cpu = dpt_cpu_of(device);
    const int64_t channels = args->reorder.to.channels, pixels = args->reorder.to.pixels, lanes = cpu->lanes;
    const int64_t to = args->reorder.to.block, from = args->reorder.from_block;
    if (args->types[0] != args->types[1] || !((to == lanes && from == channels) || (to == channels && from == lanes)))
        return false;
    int64_t size = (int64_t)dpt_type_size((dpt_type)args->types[0]);
#pragma omp parallel for schedule(static) if (cpu->threads > 1)
    for (int64_t sample = 0; sample < args->rows / channels; sample++) {
        for (int64_t pixel = 0; pixel < pixels; pixel += PIXELS_AT_ONCE) {
            for (int64_t c = 0; c < channels; c += lanes) {
                int64_t in_blocks = ((sample * channels + c) * pixels + pixel * lanes) * size;
                int64_t in_rows = ((sample * pixels + pixel) * channels + c) * size;
                copy_blocks((char *)args->p[0] + (to == lanes ? in_blocks : in_rows), to * size,
                            (const char *)args->p[1] + (to == lanes ? in_rows : in_blocks), from * size,
                            dpt_least(pixels - pixel, PIXELS_AT_ONCE), lanes * size);
            }
        }
    }
    return true;
}
