/* Assumes placements.
 * Guarantees, in a graph of primitives, that element-wise ops on the batch, of which each is the only reader of the one
 * before, are one Chain. That passes over memory once, and what lay between them is never stored. */
#include "formats/plan/chain_attrs.h"
#include "passes/passes.h"

typedef struct {
    dpt_chain chain;
    dpt_value *operands[DPT_CHAIN_OPERANDS];
    size_t operand_count;
    int op_count;
} piece;

static float number_of(const void *op, const char *attr)
{
    return dpt_op_float(op, attr);
}

/* Its operands are the op's inputs. It has no steps if the op is no chain of common functions. */
static dpt_chain chain_of(const dpt_op *op)
{
    dpt_chain chain = {1, {{DPT_FUNCTION_COUNT, {DPT_FROM(0), DPT_FROM(1)}}}};
    dpt_chain_step *first = chain.steps;
    dpt_op_kind kind = op->signature->kind;
    if (dpt_function_of_op(kind) != DPT_FUNCTION_COUNT) {
        *first = dpt_step_of_op(op->signature, number_of, op);
    } else if (kind == DPT_OP_MAP) {
        first->function = dpt_function_find(dpt_op_text(op, "function"));
        DPT_FOR (slot, op->signature->inputs)
            first->from[slot_at] =
                dpt_function_reads(first->function, slot.name) ? DPT_FROM(slot_at) : DPT_FROM_NOWHERE;
    } else if (kind == DPT_OP_SUM && op->input_count > 1 && op->input_count <= DPT_CHAIN_OPERANDS) {
        for (first->function = DPT_FUNCTION_add; (size_t)chain.count + 1 < op->input_count; chain.count++)
            chain.steps[chain.count] =
                (dpt_chain_step){DPT_FUNCTION_add, {DPT_FROM_LAST_STEP, DPT_FROM(chain.count + 1)}};
    } else if (kind == DPT_OP_ADD || kind == DPT_OP_SUB || kind == DPT_OP_MUL || kind == DPT_OP_DIV) {
        if (dpt_op_int(op, "axis") == -1 && !(kind == DPT_OP_DIV && dpt_op_int(op, "or_zero")))
            first->function = kind == DPT_OP_ADD   ? DPT_FUNCTION_add
                              : kind == DPT_OP_SUB ? DPT_FUNCTION_sub
                              : kind == DPT_OP_MUL ? DPT_FUNCTION_mul
                                                   : DPT_FUNCTION_div;
    }
    chain.count = dpt_function_is_common(first->function) ? chain.count : 0;
    return chain;
}

/* Where P gets X from, which it takes as an operand if need be; DPT_FROM_NOWHERE if it cannot. */
static uint8_t source_of(piece *p, dpt_value *x, float *out_constant)
{
    if (!x->shape.rank && dpt_model_constant(x, out_constant))
        return DPT_FROM_CONSTANT;
    size_t index = 0;
    while (index < p->operand_count && p->operands[index] != x)
        index++;
    if (index == DPT_CHAIN_OPERANDS || x->type != DPT_FLOAT)
        return DPT_FROM_NOWHERE;
    p->operands[index] = x;
    p->operand_count += index == p->operand_count;
    return (uint8_t)DPT_FROM(index);
}

/* P, which gives SO_FAR, and then OP; with no steps if that is too much. Only OP's first step can read SO_FAR. */
static piece followed_by(piece p, const dpt_value *so_far, const dpt_op *op)
{
    dpt_chain own = chain_of(op);
    if (!own.count || p.chain.count + own.count > DPT_CHAIN_STEPS)
        return (piece){0};
    for (int i = 0; i < own.count; i++) {
        dpt_chain_step step = own.steps[i];
        for (int k = 0; k < DPT_FUNCTION_ARGUMENTS; k++) {
            dpt_value *x = step.from[k] >= DPT_FROM_OPERAND ? op->inputs[step.from[k] - DPT_FROM_OPERAND] : NULL;
            if (x)
                step.from[k] = x != so_far ? source_of(&p, x, &step.constants[k])
                               : i         ? DPT_FROM_NOWHERE
                                           : DPT_FROM_LAST_STEP;
            if (x && step.from[k] == DPT_FROM_NOWHERE)
                return (piece){0};
        }
        p.chain.steps[p.chain.count++] = step;
    }
    p.op_count++;
    return p;
}

/* Whether an operand has all of Y's shape and its batch, as the Chain's rules find both from the operands. */
static bool spans(const piece *p, const dpt_value *y)
{
    for (size_t i = 0; i < p->operand_count; i++)
        if (p->operands[i]->placement == DPT_SPLIT && dpt_shape_equal(&p->operands[i]->shape, &y->shape))
            return true;
    return false;
}

static void add_chain(dpt_graph *graph, const dpt_op *last, const piece *p)
{
    size_t count = (size_t)p->chain.count * DPT_FUNCTION_ARGUMENTS;
    int64_t *sources = DPT_NEW(graph->arena, int64_t, count);
    float *constants = DPT_NEW(graph->arena, float, count);
    const char *functions = NULL;
    for (size_t at = 0; at < count; at++) {
        const dpt_chain_step *step = &p->chain.steps[at / DPT_FUNCTION_ARGUMENTS];
        sources[at] = step->from[at % DPT_FUNCTION_ARGUMENTS];
        constants[at] = step->constants[at % DPT_FUNCTION_ARGUMENTS];
        if (at % DPT_FUNCTION_ARGUMENTS == 0)
            functions = dpt_arena_format(graph->arena, "%s%s%s", at ? functions : "", at ? " " : "",
                                         dpt_function_name(step->function));
    }
    dpt_builder builder = dpt_builder_for(graph, last);
    dpt_build_onto(&builder, DPT_OP_CHAIN, (dpt_values){p->operands, p->operand_count}, DPT_IN(dpt_op_result(last)),
                   DPT_ATTRS(DPT_TEXT("functions", functions), DPT_INTS("sources", sources, count),
                             DPT_FLOATS("constants", constants, count)));
}

/* What reads only a value's shape does not count. */
static void count_reads(dpt_graph *graph)
{
    dpt_graph_count_uses(graph);
    DPT_FOR (op, graph->ops)
        for (size_t i = 0; i < op->input_count; i++)
            if (op->inputs[i] && dpt_op_reads_shape(op, i))
                op->inputs[i]->uses--;
}

static bool reads_alone(const dpt_op *op, const dpt_value *x)
{
    int uses = 0;
    for (size_t i = 0; i < op->input_count; i++)
        uses += op->inputs[i] == x;
    return uses == x->uses;
}

static dpt_status fuse(dpt_graph *graph)
{
    if (!graph->is_of_primitives)
        return DPT_OK;
    count_reads(graph);
    piece **pieces = DPT_VALUE_TABLE(graph, piece *);
    dpt_op_list ops = dpt_graph_take_ops(graph);
    DPT_FOR (op, ops) {
        dpt_value *y = dpt_op_result(op), *swallowed = NULL;
        bool suits = y && y->type == DPT_FLOAT && y->placement == DPT_SPLIT && !y->state && op->role != DPT_UPDATE;
        piece best = suits ? followed_by((piece){0}, NULL, op) : (piece){0};
        for (size_t i = 0; suits && i < op->input_count; i++) {
            dpt_value *x = op->inputs[i];
            if (!x || !pieces[x->id] || !reads_alone(op, x) || x->producer->role != op->role ||
                !dpt_shape_equal(&x->shape, &y->shape) || dpt_value_slabs(x) != dpt_value_slabs(y))
                continue;
            piece longer = followed_by(*pieces[x->id], x, op);
            if (longer.op_count > best.op_count && spans(&longer, y)) {
                best = longer;
                swallowed = x;
            }
        }
        if (best.op_count)
            pieces[y->id] = dpt_arena_copy(graph->arena, &best, sizeof best);
        if (swallowed) {
            add_chain(graph, op, &best);
            swallowed->replacement = y; /* for what wants its shape */
        } else {
            dpt_graph_append(graph, op);
        }
    }
    dpt_graph_resolve(graph);
    dpt_graph_prune(graph);
    return DPT_OK;
}

dpt_status dpt_pass_fuse_chains(dpt_model *model)
{
    return dpt_model_each_graph(model, fuse);
}
