#include "runtime/data/feed.h"

#include "formats/data/read_at.h"

#include <fcntl.h>
#include <unistd.h>

dpt_status dpt_feed_open(const char *path, const char *name, const dpt_shape *sample, dpt_feed *out_feed)
{
    *out_feed = (dpt_feed){path, .fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    if (out_feed->fd < 0 || fstat(out_feed->fd, &out_feed->opened) != 0)
        return dpt_system_error(path, "open");
    return dpt_array_file_open(path, name, sample, &out_feed->file);
}

void dpt_feed_close(dpt_feed *feed)
{
    if (feed->path && feed->fd >= 0)
        close(feed->fd);
    dpt_file_unmap(&feed->file.bytes);
}

static dpt_status check_unchanged(const dpt_feed *feed)
{
    struct stat now;
    const struct stat *then = &feed->opened;
    if (fstat(feed->fd, &now) == 0 && now.st_size == then->st_size && now.st_mtim.tv_sec == then->st_mtim.tv_sec &&
        now.st_mtim.tv_nsec == then->st_mtim.tv_nsec)
        return DPT_OK;
    return dpt_error("the file was changed while in use; write new data under another name");
}

/* A row in Fortran order is spread over the whole file, so that is read through its mapping. */
dpt_status dpt_feed_read(const dpt_feed *feed, dpt_buffer *scratch, int64_t row, dpt_type type, void *out)
{
    const dpt_npy *array = &feed->file.array;
    if (array->fortran_order) {
        DPT_TRY(check_unchanged(feed));
        return dpt_npy_read_row(array, row, type, out);
    }
    size_t count = (size_t)dpt_shape_count(&array->row_shape), row_bytes = count * array->encoding.size_bytes;
    uint8_t *bytes = dpt_buffer_reserve(scratch, row_bytes);
    uint64_t start = (uint64_t)(array->data - feed->file.bytes.data);
    DPT_TRY(dpt_read_at(feed->fd, start + (uint64_t)row * row_bytes, row_bytes, bytes));
    return dpt_numbers_convert(array->encoding, bytes, count, type, out);
}

dpt_status dpt_feed_check(const dpt_feed *feed)
{
    return feed->path ? DPT_AT(check_unchanged(feed), "%s", feed->path) : DPT_OK;
}
