/* Out of SSA form. A value has a blob of its own, unless an op writes it in place of one that is needed no longer, or
 * it is a state's. Blobs are never recycled: Gloo requires that a tensor keep its address from one step to the next. */
#include "compiler/caffe2/export/exporter.h"

#include <ctype.h>

/* Where Caffe2 lets an op work in place. It does so here if the user's did. */
static const struct {
    const char *types;
    size_t input;
} may_overwrite[] = {
    {"Relu LeakyRelu Elu Sigmoid Tanh Dropout DropoutGrad Scale Sum WeightedSum", 0},
    {"ReluGradient LeakyReluGradient EluGradient SigmoidGradient TanhGradient", 1},
};

typedef struct {
    dpt_stock_blob *blob;
    dpt_stock_blob *goal; /* of the state that a collective turns it into */
    size_t last_read;     /* the number of that op, from 1 */
    bool is_written;
} usage;

typedef struct {
    dpt_exporter *e;
    dpt_stock_blob *states;
    /* Of the graph in hand: */
    usage *values;
    bool *is_rewritten; /* by state, in the net in hand */
    size_t now;
    dpt_stock_ops done, last;
} assigner;

static dpt_value *resolved(dpt_value *value)
{
    return value->replacement ? value->replacement : value;
}

static void measure(assigner *a, dpt_stock_net first, dpt_stock_net end)
{
    const dpt_graph *graph = dpt_stock_graph(a->e, first);
    size_t number = 0;
    a->values = DPT_VALUE_TABLE(graph, usage);
    for (dpt_stock_net net = first; net < end; net++) {
        DPT_FOR (op, a->e->nets[net]) {
            number++;
            DPT_FOR (input, op->inputs) {
                usage *use = &a->values[(op->inputs.items[input_at] = resolved(input))->id];
                use->last_read = use->last_read > number ? use->last_read : number;
            }
            DPT_FOR (output, op->outputs) {
                dpt_value *value = op->outputs.items[output_at] = resolved(output);
                a->values[value->id] = (usage){.last_read = value->state ? SIZE_MAX : 0, .is_written = true};
                if (op->is_collective && value->state)
                    a->values[op->inputs.items[0]->id].goal = &a->states[value->state->index];
            }
        }
    }
    DPT_FOR (output, graph->outputs)
        a->values[output->value->id].last_read = SIZE_MAX;
    DPT_FOR (value, graph->values) {
        usage *use = &a->values[value->id];
        if (!use->is_written && use->last_read) {
            use->blob = value->state ? &a->states[value->state->index] : DPT_NEW(a->e->arena, dpt_stock_blob, 1);
            use->blob->holds = value;
        }
    }
}

static bool is_needed_after(const assigner *a, const dpt_value *value, size_t number)
{
    return value && a->values[value->id].last_read > number;
}

/* The input that output INDEX must or may overwrite; or the count of the inputs. */
static size_t partner_of(const dpt_stock_op *op, size_t index, bool *out_must)
{
    const char *name = op->outputs.items[index]->name;
    *out_must = true;
    for (const char *pair = op->in_place; isdigit((unsigned char)*pair); pair += pair[2] ? 3 : 2)
        if ((size_t)(pair[1] - '0') == index)
            return (size_t)(pair[0] - '0');
    for (size_t i = 0; op->is_unknown && i < op->inputs.count; i++)
        if (dpt_equal(op->inputs.items[i]->name, name))
            return i;
    *out_must = false;
    for (size_t i = 0; index == 0 && i < DPT_COUNT(may_overwrite); i++)
        if (dpt_has_word(may_overwrite[i].types, op->type) &&
            dpt_equal(op->inputs.items[may_overwrite[i].input]->name, name))
            return may_overwrite[i].input;
    return op->inputs.count;
}

/* What the user fed, and state that this net does not rewrite, must last until the net runs again. */
static bool can_overwrite(const assigner *a, const dpt_stock_op *op, const dpt_value *input, const dpt_value *output)
{
    const dpt_stock_blob *blob = a->values[input->id].blob;
    size_t reads = 0;
    DPT_FOR (other, op->inputs)
        reads += other == input;
    if (reads > 1 || blob->holds != input || is_needed_after(a, input, a->now))
        return false;
    if (!blob->state)
        return a->values[input->id].is_written;
    return output->state ? output->state == blob->state
                         : a->is_rewritten[blob->state->index] && dpt_equal(output->name, blob->state->name);
}

static void add_copy(assigner *a, dpt_stock_ops *ops, dpt_stock_blob *from, dpt_stock_blob *to)
{
    dpt_stock_op *copy = DPT_NEW(a->e->arena, dpt_stock_op, 1);
    dpt_stock_blob **blobs = dpt_arena_copy(a->e->arena, (dpt_stock_blob *[]){from, to}, 2 * sizeof *blobs);
    *copy = (dpt_stock_op){"Copy", .inputs.count = 1, .outputs.count = 1, .reads = blobs, .writes = blobs + 1};
    DPT_PUSH(a->e->arena, *ops, copy);
}

static void assign_output(assigner *a, dpt_stock_op *op, size_t index)
{
    bool must;
    size_t partner = partner_of(op, index, &must);
    dpt_value *output = op->outputs.items[index],
              *input = partner < op->inputs.count ? op->inputs.items[partner] : NULL;
    dpt_stock_blob *home = output->state ? &a->states[output->state->index] : NULL, *blob;
    dpt_stock_blob *goal = home ? home : a->values[output->id].goal;
    if (goal && !is_needed_after(a, goal->holds, a->now - 1))
        blob = goal;
    else if (input && can_overwrite(a, op, input, output))
        blob = op->reads[partner];
    else
        blob = DPT_NEW(a->e->arena, dpt_stock_blob, 1);
    if (must && blob != op->reads[partner]) {
        add_copy(a, &a->done, op->reads[partner], blob);
        op->reads[partner] = blob;
    }
    if (home && blob != home)
        add_copy(a, &a->last, blob, home);
    blob->holds = output;
    blob->is_shared = op->is_shared;
    op->writes[index] = a->values[output->id].blob = blob;
}

static void assign_net(assigner *a, dpt_stock_ops *net)
{
    a->is_rewritten = DPT_NEW(a->e->arena, bool, a->e->model->states.count);
    a->done = a->last = (dpt_stock_ops){0};
    DPT_FOR (op, *net)
        DPT_FOR (output, op->outputs)
            if (output->state)
                a->is_rewritten[output->state->index] = true;
    DPT_FOR (op, *net) {
        a->now++;
        op->reads = DPT_NEW(a->e->arena, dpt_stock_blob *, op->inputs.count);
        op->writes = DPT_NEW(a->e->arena, dpt_stock_blob *, op->outputs.count);
        DPT_FOR (input, op->inputs)
            op->reads[input_at] = a->values[input->id].blob;
        for (size_t i = 0; i < op->outputs.count; i++)
            assign_output(a, op, i);
        DPT_PUSH(a->e->arena, a->done, op);
    }
    DPT_FOR (copy, a->last)
        DPT_PUSH(a->e->arena, a->done, copy);
    *net = a->done;
}

static usage *assign_graph(assigner *a, dpt_stock_net first, dpt_stock_net end)
{
    DPT_FOR (state, a->e->model->states)
        a->states[state->index].holds = NULL;
    a->now = 0;
    measure(a, first, end);
    for (dpt_stock_net net = first; net < end; net++)
        assign_net(a, &a->e->nets[net]);
    return a->values;
}

/* The first to ask for a name gets it. */
static void give_name(dpt_arena *arena, dpt_map *taken, dpt_stock_blob *blob, const char *wanted)
{
    if (!blob || blob->name)
        return;
    blob->name = wanted = dpt_stock_local_name(wanted);
    size_t *suffix = dpt_map_get(taken, wanted);
    while (suffix && dpt_map_get(taken, blob->name))
        blob->name = dpt_arena_format(arena, "%s_%zu", wanted, ++*suffix);
    dpt_map_set(arena, taken, blob->name, DPT_NEW(arena, size_t, 1));
}

/* After a step, a name gives what it would in the user's net: the last value that had it. */
static void name_blobs(assigner *a, usage *const usages[2])
{
    dpt_exporter *e = a->e;
    const dpt_graph *graphs[2] = {e->model->init, e->model->step};
    dpt_map taken = {0};
    DPT_FOR (value, graphs[1]->inputs)
        if (!usages[1][value->id].is_written)
            give_name(e->arena, &taken, usages[1][value->id].blob, value->name);
    DPT_FOR (state, e->model->states)
        give_name(e->arena, &taken, &a->states[state->index], state->name);
    DPT_FOR (output, graphs[1]->outputs)
        give_name(e->arena, &taken, usages[1][output->value->id].blob,
                  output->kind == DPT_OUTPUT_BLOB ? output->name : output->value->name);
    for (int g = 1; g >= 0; g--)
        for (int id = e->first_scratch[g]; id-- > 0;)
            give_name(e->arena, &taken, usages[g][id].blob, graphs[g]->values.items[id]->name);
    for (int g = 0; g < 2; g++)
        DPT_FOR (value, graphs[g]->values)
            give_name(e->arena, &taken, usages[g][value->id].blob, value->name);
}

void dpt_stock_assign_blobs(dpt_exporter *e)
{
    assigner a = {e, DPT_NEW(e->arena, dpt_stock_blob, e->model->states.count)};
    DPT_FOR (state, e->model->states)
        a.states[state->index].state = state;
    usage *init = assign_graph(&a, DPT_NET_INIT, DPT_NET_CLEAR), *step = assign_graph(&a, DPT_NET_CLEAR, DPT_NET_COUNT);
    name_blobs(&a, (usage *[]){init, step});
}
