/* The ops that are one chain: functions of one element, Map and Chain. They work in whatever layout their inputs have,
 * where broadcasting allows. */
#include "formats/plan/chain_attrs.h"
#include "runtime/kernels/kernels.h"

/* The op's output RESULT is CHAIN of the inputs that NAMES lists, whose last axes meet. */
static void add_chain_op(dpt_node *node, const dpt_chain *chain, const char *result, const char *const *names,
                         size_t count)
{
    dpt_shape whole = dpt_output_shape(node, result), shapes[DPT_CHAIN_OPERANDS];
    dpt_operand operands[DPT_CHAIN_OPERANDS];
    int64_t block = dpt_is_float(dpt_output_type(node, result)) ? dpt_any_block(node) : 1;
    for (size_t i = 0; i < count; i++) {
        shapes[i] = dpt_input_shape(node, names[i]);
        operands[i].offset = dpt_broadcast_offset(-1, &shapes[i], &whole);
        if (!dpt_is_float(dpt_input_type(node, names[i])) || !dpt_suits_blocks(&shapes[i], operands[i].offset, &whole))
            block = 1;
    }
    for (size_t i = 0; i < count; i++)
        operands[i].tensor = dpt_input(node, names[i], dpt_shape_equal(&shapes[i], &whole) ? block : 1);
    dpt_add_chain(node, chain, dpt_output(node, result, block), operands, count);
}

static float number_of(const void *op, const char *attr)
{
    return dpt_plan_float(op, attr);
}

static void function(dpt_node *node)
{
    const dpt_slots inputs = node->signature->inputs;
    const char *names[] = {inputs.items->name, "dy"};
    add_chain_op(node, &(dpt_chain){1, {dpt_step_of_op(node->signature, number_of, node->op)}},
                 node->signature->outputs.items->name, names, inputs.count);
}

static dpt_function function_named(dpt_node *node, const char *name)
{
    dpt_function found = dpt_function_find(name);
    if (found != DPT_FUNCTION_COUNT)
        return found;
    dpt_node_check(node, dpt_error("there is no kernel for the function '%s'; upgrade dpt", name));
    return DPT_FUNCTION_copy;
}

static void map(dpt_node *node)
{
    dpt_chain chain = {1, {{function_named(node, dpt_plan_text(node->op, "function"))}}};
    const char *names[DPT_CHAIN_OPERANDS];
    size_t count = 0;
    DPT_FOR (slot, node->signature->inputs) {
        if (dpt_has_input(node, slot.name) && dpt_function_reads(chain.steps->function, slot.name)) {
            chain.steps->from[slot_at] = DPT_FROM(count);
            names[count++] = slot.name;
        }
    }
    add_chain_op(node, &chain, "y", names, count);
}

static void chain(dpt_node *node)
{
    const Dpt__Attr *sources = dpt_plan_attr(node->op, "sources"), *constants = dpt_plan_attr(node->op, "constants");
    dpt_chain_attrs attrs = {dpt_plan_text(node->op, "functions"), sources ? sources->ints : NULL,
                             constants ? constants->floats : NULL, sources ? sources->n_ints : 0,
                             constants ? constants->n_floats : 0};
    dpt_chain steps;
    size_t count = dpt_input_count(node, "x");
    if (!dpt_node_check(node, dpt_chain_read(attrs, count, &steps)))
        return;
    const char *names[DPT_CHAIN_OPERANDS];
    for (size_t i = 0; i < count; i++)
        names[i] = dpt_nth(node, "x", i);
    add_chain_op(node, &steps, "y", names, count);
}

const dpt_kernel dpt_elementwise_kernels[] = {
#define ELEMENTWISE(kind, ...)                                                                                         \
    {DPT_OP_##kind, function, 0, DPT_TAKES_NARROW}, {DPT_OP_##kind##_GRADIENT, function, 0, DPT_TAKES_NARROW},
#include "formats/plan/elementwise.def"
    {DPT_OP_SCALE, function, 0, DPT_TAKES_NARROW},
    {DPT_OP_NEGATIVE, function, 0, DPT_TAKES_NARROW},
    {DPT_OP_POW, function, 0, DPT_TAKES_NARROW},
    {DPT_OP_SQR, function, 0, DPT_TAKES_NARROW},
    {DPT_OP_MAP, map, 0, DPT_TAKES_NARROW},
    {DPT_OP_CHAIN, chain, 0, DPT_TAKES_NARROW},
    {0},
};
