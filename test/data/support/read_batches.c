/* Drives the loader for the tests in test/data: read_batches PROGRAM OUT [flags].
 * PROGRAM is a dpt.Program in text format; an input with no shape takes its type and shape from dpt_source_probe. Each
 * stream has a thread, as a device does. Input i goes to OUT<i>.npy, in the order of positions. */
#include "formats/data/npy.h"
#include "formats/data/source.h"
#include "formats/protobuf/text_format.h"
#include "runtime/data/loader.h"

#include <stdlib.h>

static dpt_arena arena;
static dpt_data_options options;
static int64_t first, rows = 1, batches = 1, streams = 1, seed;

static dpt_status read_program(const char *path, Dpt__Program **out_program)
{
    dpt_bytes text;
    dpt_text_result binary;
    DPT_TRY(dpt_file_map(path, &text));
    bool parsed = dpt_text_parse("dpt.Program", (const char *)text.data, text.size, DPT_MAX_NESTING,
                                 (const char *[]){NULL}, &binary);
    dpt_status status = parsed ? dpt_message_unpack(&arena, &dpt__program__descriptor,
                                                    (dpt_bytes){(uint8_t *)binary.data, binary.size}, out_program)
                               : dpt_usage_error("%s", binary.data);
    free(binary.data);
    free(binary.places);
    dpt_file_unmap(&text);
    return status;
}

static dpt_status probe(Dpt__Program *program)
{
    for (size_t i = 0; i < program->n_inputs; i++) {
        Dpt__Input *input = program->inputs[i];
        dpt_fields fields;
        if (input->sample)
            continue;
        DPT_TRY(dpt_source_probe(program->sources[input->source], &fields));
        input->type = (Dpt__Type)fields.types[input->field];
        input->sample = dpt_plan_shape_message(&arena, &fields.shapes[input->field]);
    }
    return DPT_OK;
}

static size_t batch_bytes(const Dpt__Input *input)
{
    dpt_shape sample = dpt_plan_shape(input->sample);
    return (size_t)rows * dpt_size_bytes((dpt_type)input->type, &sample);
}

static dpt_status drain(const Dpt__Program *program, dpt_loader *loader, int64_t device, char **results)
{
    dpt_stream *stream =
        dpt_stream_create(loader, (dpt_stream_range){first + device * rows, streams * rows, rows, batches});
    dpt_status status = DPT_OK;
    const void *const *buffers;
    for (int64_t k = 0; k < batches && !(status = dpt_stream_next(stream, &buffers)); k++) {
        for (size_t i = 0; i < program->n_inputs; i++) {
            size_t size = batch_bytes(program->inputs[i]);
            memcpy(results[i] + (size_t)(k * streams + device) * size, buffers[i], size);
        }
    }
    dpt_stream_destroy(stream);
    return status;
}

static dpt_status save(const char *path, const Dpt__Input *input, const char *data)
{
    dpt_shape sample = dpt_plan_shape(input->sample), shape = {sample.rank + 1, {rows * streams * batches}};
    memcpy(shape.dims + 1, sample.dims, (size_t)sample.rank * sizeof *sample.dims);
    dpt_writer writer;
    DPT_TRY(dpt_writer_open(path, &writer));
    dpt_npy_write_header(writer.stream, (dpt_type)input->type, &shape);
    fwrite(data, 1, dpt_size_bytes((dpt_type)input->type, &shape), writer.stream);
    return dpt_writer_close(&writer, DPT_OK);
}

static dpt_status run(const char *path, const char *out)
{
    Dpt__Program *program = &(Dpt__Program)DPT__PROGRAM__INIT;
    dpt_loader *loader;
    DPT_TRY(read_program(path, &program));
    DPT_TRY(probe(program));
    DPT_TRY(dpt_loader_create(program, &options, &loader));
    printf("%lld\n", (long long)dpt_loader_size(loader));
    char **results = DPT_NEW(&arena, char *, program->n_inputs);
    for (size_t i = 0; i < program->n_inputs; i++)
        results[i] = dpt_arena_alloc(&arena, (size_t)(streams * batches), batch_bytes(program->inputs[i]));
    dpt_status status = DPT_OK;
#pragma omp parallel for ordered num_threads(streams)
    for (int64_t device = 0; device < streams; device++) {
        dpt_status drained = drain(program, loader, device, results);
#pragma omp ordered
        status = dpt_status_first(status, drained);
    }
    dpt_loader_destroy(loader);
    for (size_t i = 0; !status && i < program->n_inputs; i++)
        status = save(dpt_arena_format(&arena, "%s%zu.npy", out, i), program->inputs[i], results[i]);
    return status;
}

int main(int argc, char **argv)
{
    const dpt_flag flags[] = {
        {"--first", "N", "", .integer = &first},
        {"--rows", "N", "", .integer = &rows},
        {"--batches", "N", "", .integer = &batches},
        {"--streams", "N", "", .integer = &streams},
        {"--seed", "N", "", .integer = &seed},
        {"--readers", "N", "", .integer = &options.readers},
        {"--feed", "NAME=FILE", "", .list = &options.feeds},
        {"--train-data", "DB", "", .text = &options.path},
        {"--synthetic", NULL, "", .on = &options.synthetic},
        {"--shuffle", NULL, "", .on = &options.shuffle},
    };
    const dpt_command command = {"read_batches", "PROGRAM OUT", "", "", {{flags, DPT_COUNT(flags)}}};
    dpt_strings operands = {0};
    bool done = false;
    dpt_status status =
        dpt_flags_parse(&arena, &command, (size_t)argc - 1, (const char *const *)argv + 1, &operands, &done);
    options.seed = (uint64_t)seed;
    if (!status && operands.count == 2)
        status = run(operands.items[0], operands.items[1]);
    dpt_arena_free(&arena);
    return dpt_status_report(status, command.name);
}
