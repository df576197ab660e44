/* Traces a placement back to its cause. The plan records each placement; this puts the rule that gave it in words. */
#include "tools/inspect/inspect.h"
#include "tools/report/report.h"

#include <inttypes.h>

/* How well INPUT serves as a cause. Rows are best traced the short way; a whole value, to the reduce that made it so.
 */
static int64_t merit(const dpt_replica *r, int32_t input)
{
    int64_t writer = r->writers[input];
    if (r->program->values[input]->placement == DPT__PLACEMENT__SPLIT)
        return -writer;
    return writer >= 0 && r->ops.items[writer].is_collective ? INT32_MAX + writer : writer;
}

/* The best cause with PLACEMENT among the inputs of the op at AT; or -1. */
static int32_t find_input(const dpt_replica *r, size_t at, Dpt__Placement placement)
{
    const dpt_replica_op *op = &r->ops.items[at];
    int32_t best = -1;
    for (size_t i = 0; i < op->op.n_inputs; i++) {
        int32_t input = op->op.inputs[i];
        bool has_effect = placement == DPT__PLACEMENT__SPLIT || !dpt_slot_has(op->signature->inputs, i, DPT_SHAPE_ONLY);
        if (input >= 0 && has_effect && r->writers[input] < (int32_t)at &&
            r->program->values[input]->placement == placement && (best < 0 || merit(r, input) > merit(r, best)))
            best = input;
    }
    return best;
}

static const char *explain_start(dpt_arena *arena, const dpt_replica *r, const Dpt__Value *value)
{
    static const char *const kinds[] = {"a constant", "a parameter", "a frozen weight", "a running statistic",
                                        "the optimiser's state"};
    if (value->placement == DPT__PLACEMENT__SLICED)
        return "it is state, of which each device keeps only a slice";
    if (value->state >= 0)
        return dpt_arena_format(arena, "it is %s, and every device starts each step with the same",
                                kinds[r->plan->states[value->state]->kind]);
    if (!r->program->rows)
        return "it is an input, and each device takes its own rows of the batch";
    return dpt_arena_format(arena, "it is an input, and each device takes its own %" PRId64 " row%s of the batch",
                            r->program->rows, dpt_plural(r->program->rows));
}

static dpt_reason explain_collective(dpt_arena *arena, const dpt_replica *r, size_t at, int32_t value)
{
    const Dpt__Op *op = &r->ops.items[at].op;
    dpt_reason reason = {.cause = -1};
    for (size_t i = 0; i < op->n_outputs && i < op->n_inputs; i++)
        if (op->outputs[i] == value && op->inputs[i] >= 0 && r->writers[op->inputs[i]] < (int32_t)at)
            reason.cause = op->inputs[i];
    const Dpt__Op *reader = r->first_readers[value] < 0 ? NULL : &r->ops.items[r->first_readers[value]].op;
    reason.text = dpt_arena_format(
        arena, "%s '%s' joins the copies of all %" PRId64 " devices, because %s needs %s", op->type, op->layer,
        dpt_plan_replicas(r->plan),
        reader ? dpt_arena_format(arena, "%s '%s'", reader->type, reader->layer) : "an output of the step",
        dpt_plan_op_is(op, DPT_OP_REDUCE_SCATTER) ? "a slice of their sum" : "the whole value");
    return reason;
}

/* What the op at AT does to give PLACEMENT. The text leads up to the name of the cause, if there is one. */
static dpt_reason find_rule(const dpt_replica *r, size_t at, Dpt__Placement placement)
{
    int32_t rows = find_input(r, at, DPT__PLACEMENT__SPLIT);
    int32_t partial = find_input(r, at, DPT__PLACEMENT__PARTIAL);
    int32_t whole = find_input(r, at, DPT__PLACEMENT__REPLICATED);
    bool is_guess = r->ops.items[at].signature->kind == DPT_OP_UNKNOWN;
    switch (placement) {
    case DPT__PLACEMENT__SPLIT:
        return rows < 0   ? (dpt_reason){"takes only this device's rows of", whole}
               : is_guess ? (dpt_reason){"is unknown to dpt, and is taken to give a row for each row of", rows}
                          : (dpt_reason){"gives a row for each row of", rows};
    case DPT__PLACEMENT__PARTIAL:
        return r->ops.items[at].signature->kind == DPT_OP_PAD_ROWS
                   ? (dpt_reason){"gathers for an op that mixes the samples: it puts among zeros this device's rows of",
                                  rows}
               : rows >= 0 && is_guess
                   ? (dpt_reason){"is unknown to dpt; by this name, it sums over this device's rows of", rows}
               : rows >= 0    ? (dpt_reason){"sums over the batch, and has only this device's rows of", rows}
               : partial >= 0 ? (dpt_reason){"is linear, so the reduce can wait, in the partial", partial}
                              : (dpt_reason){"gives each device its own term of a sum", -1};
    case DPT__PLACEMENT__SLICED:
        return r->ops.items[at].signature->kind == DPT_OP_TAKE_SLICE
                   ? (dpt_reason){"takes this device's slice, for an Update, of", whole}
                   : (dpt_reason){"works on only this device's slice of", find_input(r, at, placement)};
    case DPT__PLACEMENT__LOCAL:
        return (dpt_reason){"has no --sync-bn, so it takes the statistics of this device's rows of", rows};
    default:
        return partial >= 0 ? (dpt_reason){"needs a whole value, so several devices would first reduce", partial}
               : whole >= 0 ? (dpt_reason){"reads only what is the same on every device, such as", whole}
                            : (dpt_reason){"reads nothing that differs between devices", -1};
    }
}

dpt_reason dpt_explain(dpt_arena *arena, const dpt_replica *replica, int32_t value)
{
    Dpt__Value *const *values = replica->program->values;
    if (replica->writers[value] < 0)
        return (dpt_reason){explain_start(arena, replica, values[value]), -1};
    size_t at = (size_t)replica->writers[value];
    const dpt_replica_op *op = &replica->ops.items[at];
    if (op->is_collective)
        return explain_collective(arena, replica, at, value);
    dpt_reason reason = find_rule(replica, at, values[value]->placement);
    reason.text = dpt_arena_format(arena, "%s '%s' %s", op->op.type, op->op.layer, reason.text);
    if (reason.cause >= 0)
        reason.text = dpt_arena_format(arena, "%s '%s'", reason.text, values[reason.cause]->name);
    return reason;
}

static void print_step(FILE *stream, const dpt_replica *r, int32_t index, const char *reason)
{
    const Dpt__Value *value = r->program->values[index];
    dpt_shape shape = dpt_plan_shape(value->shape);
    dpt_report_print(stream, "%s (%s) is %s", value->name, dpt_shape_text(&shape).text,
                     dpt_placement_name(value->placement));
    fputs("\n    ", stream);
    dpt_report_print(stream, "%s", reason);
    fputs("\n", stream);
    if (r->writers[index] >= 0 && !r->ops.items[r->writers[index]].is_collective) {
        dpt_report_print(stream, "    from %s", r->ops.items[r->writers[index]].op.origin);
        fputs("\n", stream);
    }
}

/* Of a run of ops that only pass rows on, the first is enough. A trace ends where it meets an earlier one. */
static void print_trace(FILE *stream, dpt_arena *arena, const dpt_replica *r, int32_t value, bool *is_traced)
{
    size_t run = 0;
    while (value >= 0) {
        dpt_reason reason = dpt_explain(arena, r, value);
        bool passes_rows = !is_traced[value] && reason.cause >= 0 &&
                           r->program->values[value]->placement == DPT__PLACEMENT__SPLIT &&
                           r->program->values[reason.cause]->placement == DPT__PLACEMENT__SPLIT;
        if (!passes_rows && run > 1)
            fprintf(stream, "and so on, back through %zu more op%s\n", run - 1, dpt_plural((int64_t)run - 1));
        run = passes_rows ? run + 1 : 0;
        if (run <= 1)
            print_step(stream, r, value, reason.text);
        bool meets = is_traced[value];
        is_traced[value] = true;
        value = meets ? -1 : reason.cause;
    }
}

static bool is_named(const Dpt__Value *value, const char *blob)
{
    return value->device <= 0 && (dpt_equal(value->name, blob) ||
                                  (dpt_starts_with(value->name, "gpu_0/") && dpt_equal(value->name + 6, blob)));
}

static bool has_blob(const dpt_replica *r, const char *blob, dpt_guess *guess)
{
    for (size_t i = 0; r->program && i < r->program->n_values; i++) {
        if (is_named(r->program->values[i], blob))
            return true;
        dpt_guess_offer(guess, r->program->values[i]->name);
    }
    return false;
}

/* A name may have many values. The last comes first; an earlier one follows unless a trace has passed through it. */
static void print_traces(FILE *stream, dpt_arena *arena, const dpt_replica *r, const char *blob)
{
    bool *is_traced = DPT_NEW(arena, bool, r->program->n_values), is_first = true;
    for (size_t i = r->program->n_values; i-- > 0;) {
        if (is_traced[i] || !is_named(r->program->values[i], blob))
            continue;
        fputs(is_first ? "" : "\nEarlier in the step:\n", stream);
        print_trace(stream, arena, r, (int32_t)i, is_traced);
        is_first = false;
    }
}

/* --all-devices lists a blob as gpu_N/NAME. */
static const char *without_device(const char *blob)
{
    size_t digits = dpt_starts_with(blob, "gpu_") ? strspn(blob + 4, "0123456789") : 0;
    return digits && blob[4 + digits] == '/' ? blob + 5 + digits : blob;
}

dpt_status dpt_view_why(FILE *stream, dpt_arena *arena, const dpt_subject *subject, const char *blob)
{
    dpt_guess guess = {blob};
    const char *name = has_blob(&subject->step, blob, &guess) ? blob : without_device(blob);
    if (has_blob(&subject->step, name, &guess)) {
        print_traces(stream, arena, &subject->step, name);
    } else if (has_blob(&subject->reference, name, &guess)) {
        fputs("The plan fuses this blob away. In the single-device step:\n", stream);
        print_traces(stream, arena, &subject->reference, name);
    } else if (guess.best) {
        return DPT_AT(dpt_error("the step has no blob '%s'; did you mean '%s'?", blob, guess.best), "%s",
                      subject->path);
    } else {
        return DPT_AT(dpt_error("the step has no blob '%s'; --ops lists them", blob), "%s", subject->path);
    }
    return DPT_OK;
}
