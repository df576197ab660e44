#include "formats/data/jpeg_segments.h"

#include <string.h>

enum { SEQUENTIAL = 0xc0, EXTENDED = 0xc1, FIRST_RESTART = 0xd0, START = 0xd8, END = 0xd9, SCAN = 0xda };
enum { FIRST_APPLICATION = 0xe0, EXIF = 0xe1, LAST_APPLICATION = 0xef };

/* Of the first segment at or after AT, or the size of FILE. Restart markers belong to their scan. */
static size_t find_segment(dpt_bytes file, size_t at)
{
    for (; at + 1 < file.size; at++) {
        uint8_t code = file.data[at + 1];
        if (file.data[at] == 0xff && code >= SEQUENTIAL && code != 0xff && (code < FIRST_RESTART || code >= START))
            return at;
    }
    return file.size;
}

/* With its marker. */
static dpt_bytes segment_at(dpt_bytes file, size_t at)
{
    const uint8_t *head = file.data + at;
    size_t rest = file.size - at;
    size_t size = rest < 4 || head[1] == START || head[1] == END ? 2 : 2 + (size_t)(head[2] << 8 | head[3]);
    return (dpt_bytes){head, size < rest ? size : rest};
}

/* 0 past the end. The first byte of EXIF gives the order of the others. */
static size_t number_at(dpt_bytes exif, size_t at, size_t size_bytes)
{
    size_t value = 0;
    for (size_t i = 0; at + size_bytes <= exif.size && i < size_bytes; i++)
        value = value << 8 | exif.data[at + (exif.data[0] == 'M' ? i : size_bytes - 1 - i)];
    return value;
}

static int exif_orientation(dpt_bytes exif)
{
    enum { ENTRY_BYTES = 12, ORIENTATION_TAG = 274, LONG = 4 };
    size_t directory = number_at(exif, 4, 4), entries = number_at(exif, directory, 2);
    for (size_t at = directory + 2; entries--; at += ENTRY_BYTES) {
        size_t value = number_at(exif, at + 8, number_at(exif, at + 2, 2) == LONG ? 4 : 2);
        if (number_at(exif, at, 2) == ORIENTATION_TAG && value >= 1 && value <= 8)
            return (int)value;
    }
    return 1;
}

int dpt_jpeg_orientation(dpt_bytes file)
{
    enum { HEAD_BYTES = 10 };
    for (size_t at = 0; (at = find_segment(file, at)) < file.size && file.data[at + 1] != SCAN;) {
        dpt_bytes segment = segment_at(file, at);
        if (segment.data[1] == EXIF && segment.size > HEAD_BYTES && memcmp(segment.data + 4, "Exif", 5) == 0)
            return exif_orientation((dpt_bytes){segment.data + HEAD_BYTES, segment.size - HEAD_BYTES});
        at += segment.size;
    }
    return 1;
}

dpt_bytes dpt_jpeg_tidy(dpt_bytes file, uint8_t *out)
{
    static const uint8_t whole_spectrum[] = {0, 63, 0};
    size_t size = 0;
    uint8_t code = START;
    bool is_sequential = false;
    for (size_t at = 0; code != END && (at = find_segment(file, at)) < file.size;) {
        dpt_bytes segment = segment_at(file, at);
        code = segment.data[1];
        is_sequential |= code == SEQUENTIAL || code == EXTENDED;
        size_t end = code == SCAN ? find_segment(file, at + segment.size) : at + segment.size;
        if (code < FIRST_APPLICATION || code > LAST_APPLICATION) {
            memcpy(out + size, segment.data, end - at);
            if (code == SCAN && is_sequential && segment.size > 4 + sizeof whole_spectrum)
                memcpy(out + size + segment.size - sizeof whole_spectrum, whole_spectrum, sizeof whole_spectrum);
            size += end - at;
        }
        at = end;
    }
    return (dpt_bytes){out, size};
}
