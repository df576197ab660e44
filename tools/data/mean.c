#include "tools/data/data.h"

#include "formats/protobuf/message.h"
#include "proto/caffe.pb-c.h"

static void collapse_to_one_pixel(dpt_mean *mean)
{
    int64_t area = mean->height * mean->width;
    for (int64_t c = 0; c < mean->channels; c++) {
        double sum = 0;
        for (int64_t i = 0; i < area; i++)
            sum += mean->sums[c * area + i];
        mean->sums[c] = sum / (double)area;
    }
    mean->height = mean->width = 1;
}

void dpt_mean_add(dpt_mean *mean, const dpt_image *image)
{
    int64_t area = image->height * image->width;
    if (!mean->images)
        *mean = (dpt_mean){0, image->channels, image->height, image->width,
                           dpt_alloc((size_t)(image->channels * area), sizeof(double))};
    bool whole = image->height == mean->height && image->width == mean->width;
    if (!whole)
        collapse_to_one_pixel(mean);
    double weight = whole ? 1 : 1 / (double)area;
    for (int64_t c = 0; c < mean->channels; c++) {
        for (int64_t i = 0, at = c * image->channel_step; i < area; i++, at += image->column_step)
            mean->sums[whole ? c * area + i : c] += weight * dpt_image_element(image, at);
    }
    mean->images++;
}

dpt_status dpt_mean_write(const dpt_mean *mean, const char *path)
{
    dpt_writer writer;
    DPT_TRY(dpt_writer_open(path, &writer));
    dpt_arena arena = {0};
    Caffe__BlobProto blob = CAFFE__BLOB_PROTO__INIT;
    blob.has_num = blob.has_channels = blob.has_height = blob.has_width = true;
    blob.num = 1;
    blob.channels = (int32_t)mean->channels;
    blob.height = (int32_t)mean->height;
    blob.width = (int32_t)mean->width;
    blob.n_data = (size_t)(mean->channels * mean->height * mean->width);
    blob.data = DPT_NEW(&arena, float, blob.n_data);
    for (size_t i = 0; i < blob.n_data; i++)
        blob.data[i] = (float)(mean->sums[i] / (double)mean->images);
    dpt_bytes bytes = dpt_message_pack(&arena, &blob);
    fwrite(bytes.data, 1, bytes.size, writer.stream);
    dpt_arena_free(&arena);
    return dpt_writer_close(&writer, DPT_OK);
}
