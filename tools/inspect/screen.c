/* The default view: one screen of text. */
#include "tools/inspect/inspect.h"
#include "tools/report/report.h"

#include <inttypes.h>

enum { MOST_ROWS = 10 };

static void print_reduce(FILE *stream, const dpt_replica *step, const dpt_reduce *reduce)
{
    const Dpt__Op *op = &step->ops.items[reduce->at].op;
    dpt_report_print(stream, "  %-14s %s %*s %4zu value%-1s  ", reduce->name, op->type,
                     (int)strlen("ReduceScatter 000.0 MB") - 1 - (int)strlen(op->type),
                     reduce->bytes > 0 ? dpt_bytes_text(reduce->bytes).text : "?", op->n_inputs,
                     dpt_plural((int64_t)op->n_inputs));
    if (reduce->backward > 0)
        fprintf(stream, "at %3.0f%% of backward", 100 * reduce->backward);
    else
        fputs("in the forward pass", stream);
    if (reduce->after)
        dpt_report_print(stream, ", after %s %s", reduce->after->type, reduce->after->layer);
    fputs(reduce->is_mid_step ? "; the batch waits\n" : "\n", stream);
}

/* A long list keeps the ends of the buckets, and the start of what falls in mid-step. */
static void print_reduces(FILE *stream, const dpt_replica *step, dpt_reduces reduces)
{
    size_t counts[2] = {0}, seen[2] = {0}, left_out = 0;
    double left_out_bytes = 0;
    DPT_FOR (reduce, reduces)
        counts[reduce.is_mid_step]++;
    fputs("\nReduced, in order\n", stream);
    DPT_FOR (reduce, reduces) {
        size_t nth = seen[reduce.is_mid_step]++;
        if (reduces.count <= MOST_ROWS || (reduce.is_mid_step ? nth < 2 : nth < 4 || nth + 3 >= counts[0])) {
            print_reduce(stream, step, &reduce);
        } else {
            left_out++;
            left_out_bytes += reduce.bytes;
        }
    }
    if (left_out)
        fprintf(stream, "  and %zu more among these, of %s; --json lists them all\n", left_out,
                dpt_bytes_text(left_out_bytes).text);
}

static void print_memory(FILE *stream, dpt_arena *arena, const dpt_replica *step)
{
    dpt_memory memory = dpt_cost_memory(arena, step);
    fprintf(stream, "\nMemory of a device\n  %s of state + %s of buckets + at most %s of activations and gradients\n",
            dpt_bytes_text(memory.state_bytes).text, dpt_bytes_text(memory.bucket_bytes).text,
            dpt_bytes_text(memory.working_bytes).text);
}

static void print_plan(FILE *stream, dpt_arena *arena, const dpt_replica *step)
{
    dpt_report_summary(stream, step->plan);
    fputs("\nRecognised, and why\n", stream);
    dpt_findings findings = dpt_find_roles(arena, step);
    DPT_FOR (finding, findings) {
        dpt_report_print(stream, "  %-10s %-31s  %s", finding.what, finding.which, finding.why);
        fputs("\n", stream);
    }
    dpt_reduces reduces = dpt_find_reduces(arena, step);
    if (reduces.count)
        print_reduces(stream, step, reduces);
    else if (dpt_plan_replicas(step->plan) == 1 && !step->plan->forward_only)
        fputs("\nOne device reduces nothing; give the net with --devices N to see the buckets.\n", stream);
    if (step->has_shapes)
        print_memory(stream, arena, step);
}

static void print_checkpoint(FILE *stream, const char *path, const dpt_checkpoint *c)
{
    double bytes = 0;
    for (size_t i = 0; i < c->state_count; i++)
        bytes += (double)dpt_size_bytes(c->states[i].type, &c->states[i].shape);
    dpt_report_print(stream, "%s: a checkpoint after %s update%s", path, dpt_number_text(c->iteration).text,
                     dpt_plural(c->iteration));
    fprintf(stream, "\n  batch      %" PRId64 " in all", c->batch);
    if (c->accumulate > 1)
        fprintf(stream, "; %" PRId64 " batches to an update", c->accumulate);
    if (c->samples)
        fprintf(stream, "\n  data       %s samples, %s; %.2f epochs done", dpt_number_text(c->samples).text,
                c->shuffle ? "shuffled" : "in order",
                (double)c->iteration * (double)c->batch * (double)c->accumulate / (double)c->samples);
    else
        fputs("\n  data       synthetic", stream);
    fprintf(stream, "\n  seed       %" PRIu64 "\n  state      %zu tensor%s (%s)\n", c->seed, c->state_count,
            dpt_plural((int64_t)c->state_count), dpt_bytes_text(bytes).text);
    size_t shown = c->state_count > 2 * (size_t)MOST_ROWS ? MOST_ROWS : c->state_count;
    for (size_t i = 0; i < shown; i++) {
        const dpt_array *state = &c->states[i];
        dpt_report_print(stream, "    %-32s %s %s", state->name, dpt_shape_text(&state->shape).text,
                         dpt_type_name(state->type));
        fputs("\n", stream);
    }
    if (shown < c->state_count)
        fprintf(stream, "    and %zu more; --json lists them all\n", c->state_count - shown);
}

void dpt_view_screen(FILE *stream, dpt_arena *arena, const dpt_subject *subject)
{
    if (subject->plan)
        print_plan(stream, arena, &subject->step);
    else
        print_checkpoint(stream, subject->path, &subject->checkpoint);
}
