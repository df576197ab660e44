/* One record: its tensors, and its image through each way of resizing. */
#include "formats/data/record.h"
#include "formats/data/image.h"
#include "test/fuzz/support/fuzz.h"

static dpt_status transform(dpt_image_scratch *scratch, const dpt_record_field *field, const float *numbers)
{
    dpt_image image;
    DPT_TRY(field->encoded ? dpt_image_decode(scratch, field->bytes, false, &image)
                           : dpt_image_of_tensor(numbers, DPT_FLOAT, &field->shape, &image));
    if (image.height * image.width > 1 << 16)
        return DPT_OK;
    const Dpt__Transform transforms[] = {
        {.crop = 1, .random_crop = true, .mirror = true, .rgb = true},
        {.shorter_side = 5, .crop = 4, .channels = 3, .channels_last = true},
        {.height = 3, .width = 9, .bilinear = true, .channels = 1},
    };
    for (size_t i = 0; i < DPT_COUNT(transforms); i++) {
        dpt_shape shape;
        DPT_TRY(dpt_transform_shape(&transforms[i], &image, &shape));
        float *out = dpt_alloc(1, dpt_size_bytes(DPT_FLOAT, &shape));
        dpt_transform_apply(scratch, &transforms[i], &image, field->message.size, out);
        free(out);
    }
    return DPT_OK;
}

dpt_status fuzz(dpt_arena *arena, dpt_bytes input)
{
    dpt_record record;
    DPT_TRY(dpt_record_parse(input, &record));
    dpt_image_scratch scratch = {0};
    for (const dpt_record_field *field = record.fields; field < record.fields + record.count; field++) {
        float *numbers = dpt_alloc(1, dpt_size_bytes(DPT_FLOAT, &field->shape));
        dpt_status status = field->encoded ? DPT_OK : dpt_record_read(field, DPT_FLOAT, numbers);
        dpt_status_free(status ? status : transform(&scratch, field, numbers));
        free(numbers);
    }
    dpt_image_scratch_free(&scratch);
    return DPT_OK;
}
