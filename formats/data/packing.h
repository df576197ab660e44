/* A sample of floats, packed as the bytes that it is made from: a quarter of the size, for its way to a GPU.
 * This header is also CUDA C++. */
#ifndef DPT_FORMATS_DATA_PACKING_H
#define DPT_FORMATS_DATA_PACKING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Each element is (byte - mean image - mean) * scale, worked out in floats and in that order. */
typedef struct dpt_packing {
    int32_t channels, height, width;
    bool channels_last;
    int32_t mean_height, mean_width; /* 0 if there is no mean image */
    const float *table;              /* each channel's mean, each channel's scale, then the mean image */
} dpt_packing;

/* It ends a packed sample. In a plane of the mean image, pixel (y, x) has first + y * mean_width + x * step. */
typedef struct dpt_packed_crop {
    int32_t first, step;
} dpt_packed_crop;

static inline size_t dpt_packing_elements(const dpt_packing *p)
{
    return (size_t)p->channels * (size_t)p->height * (size_t)p->width;
}

static inline size_t dpt_packing_sample_bytes(const dpt_packing *p)
{
    return (dpt_packing_elements(p) + 7) / 8 * 8 + sizeof(dpt_packed_crop);
}

static inline size_t dpt_packing_table_count(const dpt_packing *p)
{
    return (size_t)p->channels * (2 + (size_t)p->mean_height * (size_t)p->mean_width);
}

#endif
