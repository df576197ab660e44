#include "formats/data/jpeg_segments.h"

#include "formats/data/tiff.h"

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

int dpt_jpeg_orientation(dpt_bytes file)
{
    enum { HEAD_BYTES = 10, ORIENTATION_TAG = 274 };
    for (size_t at = 0; (at = find_segment(file, at)) < file.size && file.data[at + 1] != SCAN;) {
        dpt_bytes segment = segment_at(file, at);
        if (segment.data[1] == EXIF && segment.size > HEAD_BYTES && memcmp(segment.data + 4, "Exif", 5) == 0) {
            dpt_bytes exif = {segment.data + HEAD_BYTES, segment.size - HEAD_BYTES};
            int64_t orientation = dpt_tiff_tag(exif, ORIENTATION_TAG, 0, 1);
            return orientation >= 1 && orientation <= 8 ? (int)orientation : 1;
        }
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
