#include "formats/data/tiff.h"

#include <string.h>

bool dpt_tiff_matches(dpt_bytes file)
{
    return file.size >= 8 && (memcmp(file.data, "II*\0", 4) == 0 || memcmp(file.data, "MM\0*", 4) == 0);
}

/* 0 past the end. */
static uint64_t number_at(dpt_bytes file, uint64_t at, uint64_t size_bytes)
{
    uint64_t value = 0;
    for (uint64_t i = 0; at + size_bytes <= file.size && i < size_bytes; i++)
        value = value << 8 | file.data[at + (file.data[0] == 'M' ? i : size_bytes - 1 - i)];
    return value;
}

int64_t dpt_tiff_tag(dpt_bytes file, int tag, uint64_t index, int64_t otherwise)
{
    enum { ENTRY_BYTES = 12, BYTE = 1, SHORT = 3, LONG = 4 };
    if (!dpt_tiff_matches(file))
        return otherwise;
    uint64_t directory = number_at(file, 4, 4), entries = number_at(file, directory, 2);
    for (uint64_t at = directory + 2; entries-- && at + ENTRY_BYTES <= file.size; at += ENTRY_BYTES) {
        uint64_t type = number_at(file, at + 2, 2), count = number_at(file, at + 4, 4);
        uint64_t size = type == BYTE ? 1 : type == SHORT ? 2 : type == LONG ? 4 : 0;
        if (number_at(file, at, 2) != (uint64_t)tag || !size || index >= count)
            continue;
        uint64_t place = (count * size <= 4 ? at + 8 : number_at(file, at + 8, 4)) + index * size;
        return place + size <= file.size ? (int64_t)number_at(file, place, size) : otherwise;
    }
    return otherwise;
}
