#include "test/support/cases.h"

#include "formats/plan/functions.h"

enum { MOST_TRIES = 200000, SIZE = 4 };

static dpt_arena kept;
static uint64_t draws;

static int64_t below(int64_t count)
{
    return (int64_t)(dpt_random_bits(2, draws++) % (uint64_t)count);
}

#define ONE_OF(...) ((int64_t[]){__VA_ARGS__})[below(DPT_COUNT(((int64_t[]){__VA_ARGS__})))]

static dpt_shape any_shape(int rank)
{
    dpt_shape shape = {rank};
    for (int i = 0; i < rank; i++)
        shape.dims[i] = ONE_OF(SIZE, SIZE, SIZE, SIZE, SIZE, 1, 2, SIZE * SIZE);
    return shape;
}

/* What a later operand may be, beside the FIRST. */
static dpt_shape shape_beside(const dpt_shape *first)
{
    dpt_shape shape = *first;
    switch (below(5)) {
    case 0:
        return any_shape((int)below(5));
    case 1:
        shape.rank = (int)below(shape.rank + 1);
        break;
    case 2:
        shape.dims[below(shape.rank)] = 1;
        break;
    default:
        break;
    }
    return shape;
}

/* A line that is a gradient comes with the function that it belongs to. */
static void add_functions(dpt_attrs *forms, const char *attr)
{
    for (dpt_function function = 0; function < DPT_FUNCTION_COUNT; function++)
        if (!dpt_function_reads(function, "dy") && islower(*dpt_function_name(function)))
            DPT_PUSH(&kept, *forms, DPT_TEXT(attr, dpt_function_name(function)));
}

dpt_attrs forms_of(dpt_op_kind kind)
{
    static const char *const reductions[] = {"sum", "prod", "max", "min"};
    dpt_attrs forms = {0};
    DPT_FOR (spec, dpt_signatures[kind].attrs) {
        if (spec.kind != DPT_ATTR_TEXT || spec.flags)
            continue;
        if (dpt_equal(spec.name, "to"))
            for (dpt_type type = DPT_FLOAT; type < DPT_STORED_TYPES; type++)
                DPT_PUSH(&kept, forms, DPT_TEXT(spec.name, dpt_type_name(type)));
        else if (kind == DPT_OP_MAP)
            add_functions(&forms, spec.name);
        else if (kind == DPT_OP_REDUCE)
            for (size_t i = 0; i < DPT_COUNT(reductions); i++)
                DPT_PUSH(&kept, forms, DPT_TEXT(spec.name, reductions[i]));
        else
            check_failed(__FILE__, __LINE__, "list what '%s' of %s may be", spec.name, dpt_signatures[kind].name);
    }
    return forms;
}

/* Any numbers, an order of the axes of FIRST, or a shape that it can be stretched to. */
static dpt_shape draw_list(const dpt_shape *first)
{
    int64_t choice = below(3);
    uint64_t key = (uint64_t)below(INT32_MAX);
    dpt_shape list = {choice ? first->rank : 1 + (int)below(4)};
    for (int i = 0; i < list.rank; i++)
        list.dims[i] = choice == 0          ? ONE_OF(-1, 0, 1, 2, 2, SIZE, 2 * SIZE)
                       : choice == 1        ? (int64_t)dpt_random_permute(key, (uint64_t)i, (uint64_t)list.rank)
                       : first->dims[i] > 1 ? first->dims[i]
                                            : SIZE;
    return list;
}

static dpt_attrs draw_attrs(dpt_arena *arena, dpt_attr_specs specs, const dpt_shape *first)
{
    dpt_attrs attrs = {0};
    DPT_FOR (spec, specs) {
        if (spec.flags || below(specs.count > 4 ? (int64_t)specs.count / 2 : 2))
            continue;
        dpt_shape list = draw_list(first);
        if (spec.kind == DPT_ATTR_INT)
            dpt_attr_set(arena, &attrs, DPT_INT(spec.name, ONE_OF(-1, 0, 1, 1, 2, 3)));
        else if (spec.kind == DPT_ATTR_FLOAT)
            dpt_attr_set(arena, &attrs, DPT_NUMBER(spec.name, (double)(1 + below(6)) / 4));
        else if (spec.kind == DPT_ATTR_INTS)
            dpt_attr_set(arena, &attrs, DPT_INTS(spec.name, list.dims, list.rank));
    }
    return attrs;
}

/* With its group of repeating operands once or twice. */
static size_t draw_count(dpt_slots slots)
{
    size_t more = 0;
    DPT_FOR (slot, slots)
        more += (slot.flags & DPT_REPEATS) != 0;
    return slots.count + more * (size_t)below(2);
}

static dpt_value *draw_value(dpt_arena *arena, const dpt_slot *slot, bool is_first)
{
    if (slot->flags & (DPT_IS_HANDLE | DPT_COMES_LATE) || (slot->flags & DPT_OPTIONAL && !is_first && below(2)))
        return NULL;
    dpt_value *value = DPT_NEW(arena, dpt_value, 1);
    bool of_integers = slot->flags & DPT_ANY_TYPE && below(3) == 0;
    *value = (dpt_value){slot->name, .type = slot->type ? slot->type : of_integers ? DPT_INT32 : DPT_FLOAT};
    return value;
}

static dpt_op *draw_op(dpt_arena *arena, dpt_op_kind kind)
{
    dpt_slots inputs = dpt_signatures[kind].inputs, outputs = dpt_signatures[kind].outputs;
    dpt_op *op = dpt_op_create(arena, kind, draw_count(inputs), draw_count(outputs));
    dpt_shape first = any_shape(1 + (int)below(4));
    first.dims[0] = SIZE;
    size_t leader = below(3) ? 0 : (size_t)below((int64_t)op->input_count);
    for (size_t i = 0; i < op->input_count; i++)
        if ((op->inputs[i] = draw_value(arena, dpt_slot_at(inputs, i), i == 0)))
            op->inputs[i]->shape = i == leader ? first : shape_beside(&first);
    for (size_t i = 0; i < op->output_count; i++)
        if (!dpt_slot_has(outputs, i, DPT_OPTIONAL) || !dpt_op_overwritten(op, i) || *dpt_op_overwritten(op, i))
            op->outputs[i] = draw_value(arena, dpt_slot_at(outputs, i), i == 0);
    op->attrs = draw_attrs(arena, op->signature->attrs, &first);
    return op;
}

static bool is_sound(dpt_arena *arena, const dpt_op *op)
{
    enum { MOST_ELEMENTS = 512 };
    for (size_t i = 0; i < op->input_count; i++)
        if (op->inputs[i] && dpt_shape_count(&op->inputs[i]->shape) > MOST_ELEMENTS)
            return false;
    dpt_status status = dpt_op_infer(arena, dpt_op_copy(arena, op));
    bool takes = !status;
    dpt_status_free(status);
    return takes;
}

/* How many values an integer may have. */
static int64_t classes_of(const dpt_op *op)
{
    const dpt_value *like = dpt_op_find_input(op, "like");
    const dpt_shape *shape = &(like ? like : dpt_op_subject(op))->shape;
    if (dpt_op_find_input(op, "index"))
        return shape->dims[shape->rank - 2];
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] == 1) /* the classes might lie along it */
            return 1;
    const dpt_value *w = dpt_op_find_input(op, "w"); /* or along either axis of an FC's weights */
    for (int axis = 0; w && axis < w->shape.rank; axis++)
        if (w->shape.dims[axis] == 1)
            return 1;
    return 2;
}

static op_case case_of(const dpt_op *op)
{
    int64_t classes = classes_of(op);
    tensor **inputs = DPT_NEW(&kept, tensor *, op->input_count);
    const char **outputs = DPT_NEW(&kept, const char *, op->output_count);
    for (size_t i = 0; i < op->input_count; i++) {
        const dpt_value *input = op->inputs[i];
        bool is_real = input && (input->type == DPT_FLOAT || input->type == DPT_DOUBLE);
        inputs[i] = input
                        ? typed(input->type, is_real ? between(input->shape, 0.5, 1.5) : labels(input->shape, classes))
                        : NULL;
    }
    for (size_t i = 0; i < op->output_count; i++)
        outputs[i] = op->outputs[i] ? op->outputs[i]->name : NULL;
    op_case c = {{inputs, op->input_count}, {outputs, op->output_count}};
    DPT_FOR (attr, op->attrs)
        dpt_attr_set(&kept, &c.attrs, attr);
    return c;
}

op_case draw_case(dpt_op_kind kind, const dpt_attr *form)
{
    for (int try = 0; try < MOST_TRIES; try++) {
        dpt_arena scratch = {0};
        dpt_op *op = draw_op(&scratch, kind);
        if (form)
            dpt_attr_set(&scratch, &op->attrs, *form);
        op_case c = is_sound(&scratch, op) ? case_of(op) : (op_case){0};
        dpt_arena_free(&scratch);
        if (c.outputs.count)
            return c;
    }
    check_failed(__FILE__, __LINE__, "nothing that was drawn suits %s", dpt_signatures[kind].name);
}

unsigned trainable(dpt_op_kind kind, op_case c)
{
    unsigned bits = 0;
    DPT_FOR (input, c.inputs)
        if (input && input->type == DPT_FLOAT &&
            !dpt_slot_has(dpt_signatures[kind].inputs, input_at, DPT_SHAPE_ONLY | DPT_UNTRAINED))
            bits |= 1U << input_at;
    return bits;
}

bool has_gradient_rule(dpt_op_kind kind)
{
    return dpt_gradient_op_of(kind) || dpt_rules_of(kind).differentiate;
}
