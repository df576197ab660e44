#include "formats/data/npy.h"
#include "test/fuzz/support/fuzz.h"

dpt_status fuzz(dpt_arena *arena, dpt_bytes input)
{
    dpt_npy array;
    DPT_TRY(dpt_npy_parse(input, &array));
    void *row = dpt_arena_alloc(arena, 1, dpt_size_bytes(DPT_DOUBLE, &array.row_shape));
    for (dpt_type type = DPT_FLOAT; type < DPT_STORED_TYPES; type++)
        dpt_status_free(dpt_npy_read_row(&array, array.rows - 1, type, row));
    return DPT_OK;
}
