#include "formats/data/read_at.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

dpt_status dpt_read_at(int fd, uint64_t offset, size_t size_bytes, uint8_t *out)
{
    for (size_t done = 0; done < size_bytes;) {
        ssize_t got = pread(fd, out + done, size_bytes - done, (off_t)(offset + done));
        if (got > 0)
            done += (size_t)got;
        else if (got == 0 || errno != EINTR)
            return dpt_error("cannot read: %s", got ? strerror(errno) : "the file was cut short while in use");
    }
    return DPT_OK;
}
