#include "tools/run/log.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>

static json_t *number(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

static json_t *outputs_of(const dpt_result *result)
{
    json_t *outputs = json_object();
    for (size_t i = 0; i < result->program->n_outputs; i++) {
        const Dpt__Output *output = result->program->outputs[i];
        if (output->kind != DPT__OUTPUT__KIND__BLOB || !dpt_output_is_scalar(result->program, i))
            continue;
        char *name = dpt_printable(output->name);
        json_object_set_new(outputs, name, number(result->values[i]));
        free(name);
    }
    return outputs;
}

dpt_status dpt_log_write(dpt_log *log, const char *phase, const char *net, int64_t iteration, double seconds,
                         const dpt_result *result)
{
    if (!log->path)
        return DPT_OK;
    if (!log->stream && !(log->stream = dpt_equal(log->path, "-") ? stdout : fopen(log->path, "we")))
        return dpt_system_error(log->path, "write");
    char *name = net ? dpt_printable(net) : NULL;
    bool trains = dpt_equal(phase, "train");
    json_t *line =
        json_pack("{sI ss ss* so* so* so so}", "iter", (json_int_t)iteration, "phase", phase, "net", name, "loss",
                  trains || result->has_loss ? number(result->loss) : NULL, "lr", trains ? number(result->rate) : NULL,
                  "seconds", number(seconds), "outputs", outputs_of(result));
    bool failed =
        json_dumpf(line, log->stream, JSON_REAL_PRECISION(7)) || fputc('\n', log->stream) == EOF || fflush(log->stream);
    json_decref(line);
    free(name);
    return failed ? dpt_system_error(log->path, "write") : DPT_OK;
}

dpt_status dpt_log_close(dpt_log *log)
{
    bool failed = log->stream && log->stream != stdout && fclose(log->stream) != 0;
    log->stream = NULL;
    return failed ? dpt_system_error(log->path, "write") : DPT_OK;
}
