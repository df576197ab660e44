#include "formats/nets/other_files.h"

#include "formats/data/records.h"
#include "formats/protobuf/wire.h"
#include "support/memory.h"

#include <string.h>

#define AS_WEIGHTS "; compile the net, and give this as --weights"
#define FROM_PYTORCH "; export the model to ONNX, or save its weights as safetensors"
#define MAGIC(text) text, sizeof(text) - 1

static const struct {
    size_t offset;
    const char *magic;
    size_t size;
    const char *what;
} signatures[] = {
    {0, MAGIC("\n\016dpt checkpoint"), "a dpt checkpoint" AS_WEIGHTS},
    {4, MAGIC("\0\0\0\0{"), "safetensors" AS_WEIGHTS},
    {16, MAGIC("\xde\xc0\xef\xbe"), "the data of an LMDB; give its folder as --train-data"},
    {0, MAGIC("\x80\x02"), "a Python pickle" FROM_PYTORCH},
    {0, MAGIC("\x80\x03"), "a Python pickle" FROM_PYTORCH},
    {0, MAGIC("\x80\x04"), "a Python pickle" FROM_PYTORCH},
    {0, MAGIC("\x80\x05"), "a Python pickle" FROM_PYTORCH},
    {0, MAGIC("GGUF"), "a GGUF model; export the original to ONNX"},
    {4, MAGIC("TFL3"), "a TensorFlow Lite model; convert it to ONNX"},
    {0, MAGIC("\x89PNG"), "a PNG image; dpt-data makes a database of images"},
    {0, MAGIC("\xff\xd8\xff"), "a JPEG image; dpt-data makes a database of images"},
    {0, MAGIC("BZh"), "a bzip2 file; unpack it first"},
    {1, MAGIC("7zXZ"), "an xz file; unpack it first"},
    {257, MAGIC("ustar"), "a tar archive; unpack it first"},
};

#define FIELD(number) (1U << (number))

/* Messages are told by which of their fields are integers. */
static const char *message_kind(dpt_bytes bytes)
{
    unsigned integers = 0, others = 0;
    for (dpt_wire_field field; dpt_wire_next(&bytes, &field);)
        *(field.type == DPT_WIRE_VARINT ? &integers : &others) |= FIELD(field.number < 31 ? field.number : 31);
    if (bytes.size)
        return NULL;
    if (integers == (FIELD(1) | FIELD(4)) && (others | FIELD(3)) == (FIELD(2) | FIELD(3)))
        return "a Caffe solver state, which holds no weights; give the caffemodel of that snapshot as --weights";
    if ((integers == (FIELD(1) | FIELD(2) | FIELD(3) | FIELD(4)) && others == FIELD(5)) ||
        (!integers && others == (FIELD(5) | FIELD(7))))
        return "one Caffe blob; if it is a mean image, give it as --mean";
    if ((integers | FIELD(1)) == (FIELD(1) | FIELD(2)) && (others | FIELD(8)) == (FIELD(8) | FIELD(9)))
        return "one ONNX tensor; give the model";
    return NULL;
}

static bool is_whole_minidb(dpt_bytes bytes)
{
    dpt_status status = DPT_OK;
    bool is_whole = dpt_minidb_matches(bytes);
    for (dpt_bytes key, value; is_whole && bytes.size;)
        is_whole = !(status = dpt_minidb_next(&bytes, &key, &value));
    dpt_status_free(status);
    return is_whole;
}

/* A zip archive whose first member is the pickle. */
static bool is_from_pytorch(dpt_bytes bytes)
{
    enum { HEAD_BYTES = 512 };
    return bytes.size > 2 && !memcmp(bytes.data, "PK", 2) &&
           memmem(bytes.data, bytes.size < HEAD_BYTES ? bytes.size : HEAD_BYTES, MAGIC("/data.pkl"));
}

const char *dpt_other_file_kind(dpt_bytes bytes)
{
    for (size_t i = 0; i < DPT_COUNT(signatures); i++)
        if (bytes.size >= signatures[i].offset + signatures[i].size &&
            !memcmp(bytes.data + signatures[i].offset, signatures[i].magic, signatures[i].size))
            return signatures[i].what;
    if (is_from_pytorch(bytes))
        return "a file that PyTorch saved" FROM_PYTORCH;
    if (is_whole_minidb(bytes))
        return "a minidb; give it as --weights if Caffe2's Save op wrote it, or as --train-data if it holds samples";
    return message_kind(bytes);
}
