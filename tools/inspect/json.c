/* --json. Scripts rely on these fields: add to them, and change none. */
#include "tools/inspect/inspect.h"

#include <math.h>
#include <stdlib.h>

json_t *dpt_json_text(const char *text)
{
    char *safe = dpt_printable(text);
    json_t *string = json_string(safe);
    free(safe);
    return string;
}

static json_t *texts(char *const *lines, size_t count)
{
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, dpt_json_text(lines[i]));
    return list;
}

/* A count too large for an integer is still a number. */
static json_t *amount(double count, bool is_known)
{
    return !is_known ? json_null() : count < 0x1p63 ? json_integer((json_int_t)count) : json_real(count);
}

static json_t *tensor(const char *name, dpt_type type, dpt_shape shape)
{
    json_t *dims = dpt_shape_known(&shape) ? json_array() : json_null();
    for (int i = 0; i < shape.rank; i++)
        json_array_append_new(dims, json_integer(shape.dims[i]));
    return json_pack("{so ss so}", "name", dpt_json_text(name), "type", dpt_type_name(type), "shape", dims);
}

static json_t *inputs(const Dpt__Program *step)
{
    json_t *list = json_array();
    for (size_t i = 0; i < step->n_inputs; i++) {
        const Dpt__Input *input = step->inputs[i];
        json_array_append_new(list, tensor(input->name, (dpt_type)input->type, dpt_plan_shape(input->sample)));
    }
    return list;
}

static json_t *outputs(const Dpt__Program *step)
{
    json_t *list = json_array();
    for (size_t i = 0; i < step->n_outputs; i++)
        if (step->outputs[i]->kind == DPT__OUTPUT__KIND__BLOB)
            json_array_append_new(list, dpt_json_text(step->outputs[i]->name));
    return list;
}

/* Only an ONNX model's weights have initializers, and only --lora makes adapters. */
static void add_origins(json_t *item, const Dpt__Plan *plan, const Dpt__State *state)
{
    if (state->n_initializers) {
        json_t *names = json_array();
        for (size_t i = 0; i < state->n_initializers; i++)
            json_array_append_new(names, dpt_json_text(state->initializers[i]->name));
        json_object_set_new(item, "initializers", names);
    }
    if (state->adapter)
        json_object_set_new(item, "adapter",
                            json_pack("{so so sf}", "left", dpt_json_text(plan->states[state->adapter->left]->name),
                                      "right", dpt_json_text(plan->states[state->adapter->right]->name), "scale",
                                      (double)state->adapter->scale));
}

static json_t *states(const Dpt__Plan *plan)
{
    static const char *const kinds[] = {"constant", "parameter", "frozen", "statistic", "optimizer"};
    json_t *list = json_array();
    for (size_t i = 0; i < plan->n_states; i++) {
        const Dpt__State *state = plan->states[i];
        if (state->type == DPT__TYPE__TYPE_HANDLE)
            continue;
        json_t *item = tensor(state->name, (dpt_type)state->type, dpt_plan_shape(state->shape));
        json_object_set_new(item, "kind", json_string(kinds[state->kind]));
        add_origins(item, plan, state);
        json_array_append_new(list, item);
    }
    return list;
}

static json_t *collectives(dpt_arena *arena, const dpt_replica *step)
{
    json_t *list = json_array();
    dpt_reduces reduces = dpt_find_reduces(arena, step);
    DPT_FOR (reduce, reduces) {
        const Dpt__Op *op = &step->ops.items[reduce.at].op;
        json_t *blobs = json_array();
        for (size_t i = 0; i < op->n_inputs; i++)
            if (op->inputs[i] >= 0)
                json_array_append_new(blobs, dpt_json_text(dpt_replica_input(step, op, i)->name));
        json_array_append_new(list, json_pack("{so ss so sf sb so}", "name", dpt_json_text(reduce.name), "op", op->type,
                                              "bytes", amount(reduce.bytes, step->has_shapes), "backward_done",
                                              round(1000 * reduce.backward) / 1000, "mid_step", reduce.is_mid_step,
                                              "blobs", blobs));
    }
    return list;
}

static json_t *describe_plan(dpt_arena *arena, const dpt_subject *subject)
{
    const Dpt__Plan *plan = subject->plan;
    const dpt_replica *step = &subject->step;
    dpt_memory memory = dpt_cost_memory(arena, step);
    /* clang-format off */
    return json_pack("{ss so sb sI sI so sI so so so so so so so so so so}",
        "kind", subject->kind == DPT_SUBJECT_NET ? "net" : "plan",
        "net", dpt_json_text(plan->net),
        "forward_only", plan->forward_only,
        "devices", (json_int_t)plan->devices,
        "shards", (json_int_t)plan->shards,
        "batch", amount((double)dpt_plan_batch(plan), plan->step->rows),
        "accumulate", (json_int_t)plan->accumulate,
        "device_flops", amount(dpt_cost_step_flops(step), step->has_shapes),
        "device_bytes", amount(memory.device_bytes, step->has_shapes),
        "cpu_shard_bytes", amount(memory.cpu_shard_bytes, step->has_shapes),
        "inputs", inputs(plan->step),
        "outputs", outputs(plan->step),
        "states", states(plan),
        "collectives", collectives(arena, step),
        "notes", texts(plan->notes, plan->n_notes),
        "differences", texts(plan->differences, plan->n_differences),
        "missing", texts(plan->missing, plan->n_missing));
    /* clang-format on */
}

static json_t *describe_checkpoint(const dpt_checkpoint *c)
{
    json_t *list = json_array();
    for (size_t i = 0; i < c->state_count; i++)
        json_array_append_new(list, tensor(c->states[i].name, c->states[i].type, c->states[i].shape));
    return json_pack("{ss sI sI sI sI so sb so}", "kind", "checkpoint", "iter", (json_int_t)c->iteration, "seed",
                     (json_int_t)c->seed, "batch", (json_int_t)c->batch, "accumulate", (json_int_t)c->accumulate,
                     "samples", amount((double)c->samples, c->samples), "shuffle", c->shuffle, "states", list);
}

json_t *dpt_view_json(dpt_arena *arena, const dpt_subject *subject)
{
    return subject->plan ? describe_plan(arena, subject) : describe_checkpoint(&subject->checkpoint);
}
