/* What --weights takes. */
#include "formats/weights/read.h"
#include "test/fuzz/support/fuzz.h"

dpt_status fuzz(dpt_arena *arena, dpt_bytes input)
{
    dpt_weights weights = {0};
    DPT_TRY(dpt_weights_read(arena, fuzz_file(0, input), &weights));
    DPT_FOR (weight, weights.list)
        fuzz_touch(weight.array.data, dpt_size_bytes(weight.array.type, &weight.array.shape));
    return DPT_OK;
}
