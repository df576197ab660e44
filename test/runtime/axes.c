// RUN: env OMP_WAIT_POLICY=passive %build/test/runtime/axes
/* Every axis rule, by running its op whole and in parts. For each op that has one, and operands drawn from its
 * signature, a batch of two is put in each axis of each input in turn, at its start and inside it. The op and its
 * gradient then go through the parallelising passes, and two devices must give what one does. */
#include "compiler/ir/placement.h"
#include "passes/passes.h"
#include "test/support/cases.h"

#include <inttypes.h>
#include <sched.h>

/* A primitive has more ways to line its operands up. */
enum { CASES = 12, PRIMITIVE_CASES = 24, BATCH = 2 };

/* By kind: whether an op has run in parts, and was not just gathered. */
static bool was_divided[DPT_OP_COUNT];

/* Gives the copy that each input goes through. The objective is a linear function of the outputs. */
static dpt_op **build(rig *r, dpt_op_kind kind, op_case c)
{
    dpt_builder *b = &r->builder;
    dpt_arena *arena = &r->model->arena;
    dpt_op **copies = DPT_NEW(arena, dpt_op *, c.inputs.count);
    dpt_value **inputs = DPT_NEW(arena, dpt_value *, c.inputs.count);
    DPT_FOR (input, c.inputs) {
        if (!input)
            continue;
        dpt_value *state = rig_state(r, input);
        state->state->kind = input->type == DPT_FLOAT ? DPT_PARAMETER : DPT_CONSTANT;
        copies[input_at] = dpt_build_op(b, DPT_OP_COPY, DPT_IN(state), DPT_OUT("x"), DPT_NO_ATTRS);
        inputs[input_at] = dpt_op_result(copies[input_at]);
    }
    dpt_op *op = dpt_build_op(b, kind, (dpt_values){inputs, c.inputs.count}, c.outputs, c.attrs);
    CHECK_OK(b->status);
    for (size_t i = 0; i < op->output_count; i++) {
        dpt_value *y = op->outputs[i];
        if (!y)
            continue;
        rig_output(r, y);
        if (!has_gradient_rule(kind) || y->type != DPT_FLOAT || !trainable(kind, c))
            continue;
        tensor *factors = zeros(y->shape);
        EACH (k, factors)
            factors->at[k] = 1 + (double)(k * k % 7) / 4;
        dpt_value *terms = dpt_build(b, DPT_OP_MUL, DPT_IN(y, rig_state(r, factors)), "terms", DPT_NO_ATTRS);
        DPT_PUSH(arena, r->model->step->losses, terms);
    }
    if (r->model->step->losses.count)
        CHECK_OK(dpt_pass_differentiate(r->model));
    DPT_FOR (state, r->model->states)
        if (state->gradient)
            rig_output(r, state->gradient);
    CHECK_OK(dpt_pass_lower_losses(r->model));
    CHECK_OK(dpt_pass_lower_batch_norm(r->model));
    return copies;
}

static dpt_status divide(dpt_model *model, dpt_op *copy, dpt_split split)
{
    static dpt_pass *const passes[] = {dpt_pass_keep_reference, dpt_pass_gather_rows, dpt_pass_sync_batch_norm,
                                       dpt_pass_insert_allreduce, dpt_pass_split_batch};
    model->options.devices = model->step->batch = BATCH;
    model->options.sync_bn = true;
    model->rows = model->step->share = 1;
    copy->signature = &dpt_signatures[DPT_OP_TAKE_ROWS];
    copy->type = copy->signature->name;
    dpt_op_result(copy)->split = split;
    for (size_t i = 0; i < DPT_COUNT(passes); i++)
        DPT_TRY(passes[i](model));
    model->stages = DPT_STAGE_REDUCED | DPT_STAGE_SPLIT;
    DPT_FOR (op, model->step->ops)
        was_divided[op->signature->kind] |= dpt_op_touches(op, DPT_SPLIT);
    return dpt_pass_verify(model);
}

static void check_parts(rig *whole, dpt_op_kind kind, op_case c, size_t input, dpt_split split)
{
    rig parts;
    rig_open(&parts);
    const char *what =
        dpt_arena_format(&parts.model->arena, "%s, with the batch in input %zu at axis %d in %" PRId64 " runs",
                         rig_describe(kind, c.inputs, c.attrs), input, split.axis, split.outer);
    CHECK_OK(DPT_AT(divide(parts.model, build(&parts, kind, c)[input], split), "%s", what));
    rig_run(&parts, false);
    for (size_t i = 0; i < whole->model->step->outputs.count; i++) {
        tensor *expected = rig_fetch(whole, i), *found = rig_fetch(&parts, i);
        if (found->shape.rank == 1 && found->count == expected->count) /* --sync-bn gives its sums as vectors */
            expected->shape = found->shape;
        expected->tolerance = 1e-4;
        rig_compare(dpt_arena_format(&parts.model->arena, "%s, result %zu", what, i), found, expected);
    }
    rig_close(&parts);
}

static void check_case(dpt_op_kind kind, op_case c)
{
    rig whole;
    rig_open(&whole);
    build(&whole, kind, c);
    rig_run(&whole, false);
    DPT_FOR (input, c.inputs)
        for (int axis = 0; input && axis < input->shape.rank; axis++)
            for (int64_t outer = 1; outer <= 2 && input->shape.dims[axis] % (outer * BATCH) == 0; outer++)
                check_parts(&whole, kind, c, input_at, (dpt_split){axis, outer});
    rig_close(&whole);
}

/* Each of its forms comes at least once. */
static void check_op(dpt_op_kind kind)
{
    dpt_attrs forms = forms_of(kind);
    size_t cases = dpt_signatures[kind].flags & DPT_IS_FORMAT_2 ? PRIMITIVE_CASES : CASES;
    for (size_t i = 0; i < cases || i < forms.count; i++)
        check_case(kind, draw_case(kind, forms.count ? &forms.items[i % forms.count] : NULL));
}

/* Devices with a core each spin while they wait, which would be most of the time of these thousands of tiny runs. */
static void keep_to_one_core(void)
{
    cpu_set_t core;
    CPU_ZERO(&core);
    CPU_SET(sched_getcpu(), &core);
    CHECK(sched_setaffinity(0, sizeof core, &core) == 0);
}

int main(int argc, char **argv)
{
    rig_begin(argc, argv);
    keep_to_one_core();
    for (dpt_op_kind kind = DPT_OP_UNKNOWN + 1; kind < DPT_OP_COUNT; kind++)
        if (dpt_rules_of(kind).follow && !dpt_signatures[kind].forward)
            check_op(kind);
    for (dpt_op_kind kind = DPT_OP_UNKNOWN + 1; kind < DPT_OP_COUNT; kind++)
        if (dpt_rules_of(kind).follow && !was_divided[kind] && !rig_is_lowered(kind))
            check_failed(__FILE__, __LINE__, "%s has an axis rule, but never ran in parts", dpt_signatures[kind].name);
    return rig_end();
}
