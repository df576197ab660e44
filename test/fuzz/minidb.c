#include "formats/data/records.h"
#include "test/fuzz/support/fuzz.h"

#include <string.h>

dpt_status fuzz(dpt_arena *arena, dpt_bytes input)
{
    dpt_records *records;
    DPT_TRY(dpt_records_open(fuzz_file(0, input), "minidb", SIZE_MAX, &records));
    dpt_buffer buffer = {0};
    dpt_bytes rest = input, key, value, read;
    /* The index must agree with a walk through the bytes. */
    for (size_t i = 0; i < dpt_records_count(records); i++) {
        if (dpt_minidb_next(&rest, &key, &value) || dpt_records_read(records, i, &buffer, &read) ||
            read.size != value.size || memcmp(read.data, value.data, value.size) != 0)
            abort();
        free(dpt_records_key(records, i));
    }
    free(buffer.data);
    dpt_records_close(records);
    return DPT_OK;
}
