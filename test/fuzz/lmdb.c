#include "formats/data/records_index.h"
#include "test/fuzz/support/fuzz.h"

dpt_status fuzz(dpt_arena *arena, dpt_bytes input)
{
    dpt_records *records;
    DPT_TRY(dpt_records_open(fuzz_file(0, input), "lmdb", SIZE_MAX, &records));
    for (const dpt_record_place *place = records->places; place < records->places + records->count; place++)
        if (place->key_offset + place->key_bytes > input.size || place->value_offset + place->value_bytes > input.size)
            abort();
    dpt_records_close(records);
    return DPT_OK;
}
