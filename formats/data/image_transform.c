/* source.proto's Transform. Only the pixels inside the crop are ever resized. */
#include "formats/data/image.h"

#include "support/random.h"

#include <inttypes.h>

static void size_after_resize(const Dpt__Transform *t, const dpt_image *image, int64_t *out_height, int64_t *out_width)
{
    int64_t shorter = image->height < image->width ? image->height : image->width;
    int64_t side = t->shorter_side ? t->shorter_side : t->min_side > shorter ? t->min_side : shorter;
    *out_height = t->height ? t->height : image->height * side / shorter;
    *out_width = t->width ? t->width : image->width * side / shorter;
}

static dpt_status check_count(const char *what, size_t count, int64_t channels)
{
    if (count <= 1 || count == (size_t)channels)
        return DPT_OK;
    return dpt_error("the image has %" PRId64 " channel%s, but %zu values are given for its %s", channels,
                     dpt_plural(channels), count, what);
}

/* A mean image of one pixel, as dpt-data writes for images of several sizes, serves for every pixel. */
static bool mean_image_fits(const Dpt__Transform *t, int64_t channels, int64_t height, int64_t width)
{
    return t->n_mean_image == (size_t)channels || (t->mean_height == height && t->mean_width == width &&
                                                   t->n_mean_image == (size_t)(channels * height * width));
}

static bool is_grey_or_colour(int64_t channels)
{
    return channels == 1 || channels == 3;
}

dpt_status dpt_transform_shape(const Dpt__Transform *transform, const dpt_image *image, dpt_shape *out_shape)
{
    const Dpt__Transform *t = transform;
    int64_t channels = t->channels ? t->channels : image->channels, height, width;
    if (channels != image->channels && !(is_grey_or_colour(channels) && is_grey_or_colour(image->channels)))
        return dpt_error("expected an image of %" PRId64 " channel%s, found %" PRId64, channels, dpt_plural(channels),
                         image->channels);
    size_after_resize(t, image, &height, &width);
    if ((double)height * (double)width * (double)channels > 3.0 * DPT_MAX_IMAGE_PIXELS)
        return dpt_error("an image may have at most 2^27 pixels, and this would be %" PRId64 "x%" PRId64, height,
                         width);
    if (t->crop > height || t->crop > width)
        return dpt_error("the image is %" PRId64 "x%" PRId64 ", too small for a crop of %u; resize it first", height,
                         width, t->crop);
    if (t->n_mean_image && !mean_image_fits(t, channels, height, width))
        return dpt_error("the image is %" PRId64 "x%" PRId64 "x%" PRId64
                         ", but the mean file has %zu values, at %ux%u; "
                         "resize the images, or give a mean for each channel",
                         channels, height, width, t->n_mean_image, t->mean_height, t->mean_width);
    DPT_TRY(check_count("mean", t->n_mean, channels));
    DPT_TRY(check_count("scale", t->n_scale, channels));
    if (t->crop)
        height = width = t->crop;
    *out_shape = t->channels_last ? DPT_SHAPE(height, width, channels) : DPT_SHAPE(channels, height, width);
    return DPT_OK;
}

/* By the weights of ITU-R BT.601. */
static dpt_image to_grey(dpt_buffer *buffer, const dpt_image *image)
{
    void *grey = dpt_buffer_reserve(buffer, (size_t)(image->height * image->width) * dpt_type_size(image->type));
    for (int64_t i = 0; i < image->height * image->width; i++) {
        int64_t at = i * image->column_step, step = image->channel_step;
        float value = 0.114F * dpt_image_element(image, at) + 0.587F * dpt_image_element(image, at + step) +
                      0.299F * dpt_image_element(image, at + 2 * step);
        if (image->type == DPT_UINT8)
            ((uint8_t *)grey)[i] = (uint8_t)(value + 0.5F);
        else
            ((float *)grey)[i] = value;
    }
    return dpt_image_view(grey, image->type, 1, image->height, image->width, false);
}

static dpt_window choose_window(const Dpt__Transform *t, int64_t height, int64_t width, uint64_t random_key)
{
    if (!t->crop)
        return (dpt_window){0, 0, height, width};
    uint64_t spare_rows = (uint64_t)(height - t->crop), spare_columns = (uint64_t)(width - t->crop);
    uint64_t top = t->random_crop ? dpt_random_bits(random_key, 0) % (spare_rows + 1) : spare_rows / 2;
    uint64_t left = t->random_crop ? dpt_random_bits(random_key, 1) % (spare_columns + 1) : spare_columns / 2;
    return (dpt_window){(int64_t)top, (int64_t)left, t->crop, t->crop};
}

static void load_line(const dpt_image *image, int64_t at, int64_t count, float *line)
{
    if (image->type == DPT_UINT8 && image->column_step == 1) {
        const uint8_t *bytes = (const uint8_t *)image->data + at;
#pragma omp simd
        for (int64_t x = 0; x < count; x++)
            line[x] = bytes[x];
    } else {
        for (int64_t x = 0; x < count; x++)
            line[x] = dpt_image_element(image, at + x * image->column_step);
    }
}

static void store_line(const float *line, int64_t count, float mean, float scale, float *out, int64_t step)
{
    if (step == 1) {
#pragma omp simd
        for (int64_t x = 0; x < count; x++)
            out[x] = (line[x] - mean) * scale;
    } else {
        for (int64_t x = 0; x < count; x++)
            out[x * step] = (line[x] - mean) * scale;
    }
}

static float for_channel(const float *values, size_t count, int64_t channel, float otherwise)
{
    return count ? values[count > 1 ? channel : 0] : otherwise;
}

void dpt_transform_apply(dpt_image_scratch *scratch, const Dpt__Transform *transform, const dpt_image *image,
                         uint64_t random_key, float *out)
{
    const Dpt__Transform *t = transform;
    int64_t channels = t->channels ? t->channels : image->channels, height, width, origin = 0;
    dpt_image from = channels < image->channels ? to_grey(&scratch->recoloured, image) : *image;
    size_after_resize(t, image, &height, &width);
    dpt_window window = choose_window(t, height, width, random_key);
    if (height != from.height || width != from.width)
        from = dpt_image_resize(scratch, &from, height, width, t->bilinear, window);
    else
        origin = window.top * from.row_step + window.left * from.column_step;

    bool mirrored = t->mirror && dpt_random_bits(random_key, 2) >> 63;
    dpt_image to = dpt_image_view(out, DPT_FLOAT, channels, window.height, window.width, t->channels_last);
    float *first = out + (mirrored ? (to.width - 1) * to.column_step : 0);
    float *line = dpt_buffer_reserve(&scratch->row, (size_t)to.width * sizeof *line);
    for (int64_t c = 0; c < channels; c++) {
        int64_t plane = from.channels == 1 ? 0 : t->rgb && channels == 3 ? 2 - c : c;
        float mean = for_channel(t->mean, t->n_mean, c, 0), scale = for_channel(t->scale, t->n_scale, c, 1);
        if (t->n_mean_image == (size_t)channels)
            mean += t->mean_image[c];
        for (int64_t y = 0; y < to.height; y++) {
            load_line(&from, origin + plane * from.channel_step + y * from.row_step, to.width, line);
            for (int64_t x = 0; t->n_mean_image > (size_t)channels && x < to.width; x++)
                line[x] -= t->mean_image[(c * height + window.top + y) * width + window.left + x];
            store_line(line, to.width, mean, scale, first + c * to.channel_step + y * to.row_step,
                       mirrored ? -to.column_step : to.column_step);
        }
    }
}
