/* After a new last layer, the old number of classes may still stand in the shapes of outputs, in value_info, and in the
 * constants that Reshape and Resize read. No shapes are inferred yet, so this follows only whether the classes come
 * first after the batch or last, and changes a size only if it stands there and is the old number. */
#include "compiler/onnx/head.h"

typedef enum { UNCHANGED, NO_CLASSES, CLASSES_FIRST, CLASSES_LAST } change;
enum { UNKNOWN = -1 };

typedef struct {
    dpt_onnx_editor *editor;
    const dpt_onnx_head *head;
    dpt_map changes;
} speller;

static change change_of(const speller *s, const char *name)
{
    const change *found = dpt_map_get(&s->changes, name);
    return found ? *found : UNCHANGED;
}

static void set_change(speller *s, const char *name, change to)
{
    if (*name)
        dpt_map_set(s->editor->arena, &s->changes, name, dpt_arena_copy(s->editor->arena, &to, sizeof to));
}

/* Which of the COUNT SIZES is the old number of classes, or -1. Sizes of 1 may stand in the way. */
static int64_t find_classes(const speller *s, const int64_t *sizes, size_t count, change where)
{
    for (size_t i = 1; i < count && where != NO_CLASSES; i++) {
        size_t at = where == CLASSES_FIRST ? i : count - i;
        if (sizes[at] == s->head->old_width)
            return (int64_t)at;
        if (sizes[at] != 1)
            break;
    }
    return -1;
}

/* SHAPE is a constant, or a Concat of pieces. Resize's first piece, if it is computed, has the batch and the classes.
 */
static void respell_operand(const speller *s, char **shape, change where, bool is_resize)
{
    const Onnx__NodeProto *concat = dpt_onnx_look_up(s->editor, *shape)->producer;
    bool is_joined = dpt_onnx_node_among(concat, "Concat");
    size_t pieces = is_joined ? concat->n_input : 1, starts[DPT_MAX_RANK + 1] = {0};
    int64_t sizes[DPT_MAX_RANK * DPT_MAX_RANK];
    if (!pieces || pieces > DPT_MAX_RANK)
        return;
    for (size_t i = 0; i < pieces; i++)
        starts[i + 1] =
            starts[i] + dpt_onnx_read_sizes(s->editor, is_joined ? concat->input[i] : *shape, sizes + starts[i]);
    int64_t at = find_classes(s, sizes, starts[pieces], where);
    if (at < 0 || (is_resize && sizes[0] == UNKNOWN && starts[pieces] < s->head->tensors.items[0]->n_dims))
        return;
    size_t piece = 0;
    while (starts[piece + 1] <= (size_t)at)
        piece++;
    dpt_onnx_write_size(s->editor, is_joined ? &dpt_onnx_own(s->editor, shape)->producer->input[piece] : shape,
                        (size_t)at - starts[piece], s->head->width);
}

static change change_after(const speller *s, const Onnx__NodeProto *node)
{
    if (node == s->head->layer)
        return dpt_onnx_node_among(node, "Conv ConvTranspose") ? CLASSES_FIRST : CLASSES_LAST;
    change most = UNCHANGED;
    for (size_t i = 0; i < node->n_input; i++)
        most = change_of(s, node->input[i]) > most ? change_of(s, node->input[i]) : most;
    if (most <= NO_CLASSES)
        return most;
    if (dpt_onnx_node_among(node, "Shape Size ArgMax ArgMin TopK"))
        return NO_CLASSES;
    const Onnx__AttributeProto *perm = dpt_onnx_peek(node, "perm");
    if (!perm->n_ints)
        return most;
    int64_t last = (int64_t)perm->n_ints - 1;
    return perm->ints[last] == (most == CLASSES_FIRST ? 1 : last) ? CLASSES_LAST : CLASSES_FIRST;
}

static void follow_nodes(speller *s)
{
    const Onnx__GraphProto *graph = s->editor->graph;
    Onnx__NodeProto **nodes = graph->node; /* an edit makes a new list */
    for (size_t at = 0, count = graph->n_node; at < count; at++) {
        Onnx__NodeProto *node = nodes[at];
        change where = change_after(s, node);
        for (size_t i = 0; where != UNCHANGED && i < node->n_output; i++)
            set_change(s, node->output[i], where);
        bool is_resize = dpt_onnx_node_among(node, "Resize");
        size_t shape = is_resize ? 3 : 1;
        if (where > NO_CLASSES && shape < node->n_input && (is_resize || dpt_onnx_node_among(node, "Reshape")))
            respell_operand(s, &node->input[shape], where, is_resize);
    }
}

static Onnx__TensorShape *declared_shape(const Onnx__ValueInfoProto *info)
{
    return info->type && info->type->tensor_type ? info->type->tensor_type->shape : NULL;
}

static void respell_output(const speller *s, const Onnx__TensorShape *shape, change where)
{
    int64_t *sizes = DPT_NEW(s->editor->arena, int64_t, shape->n_dim);
    for (size_t i = 0; i < shape->n_dim; i++)
        sizes[i] = shape->dim[i]->has_dim_value ? shape->dim[i]->dim_value : UNKNOWN;
    int64_t at = find_classes(s, sizes, shape->n_dim, where);
    if (at >= 0)
        shape->dim[at]->dim_value = s->head->width;
}

/* An old model lists its initializers among its inputs. */
static void respell_input(const Onnx__TensorShape *shape, const Onnx__TensorProto *tensor)
{
    for (size_t i = 0; i < shape->n_dim && i < tensor->n_dims; i++)
        if (shape->dim[i]->has_dim_value)
            shape->dim[i]->dim_value = tensor->dims[i];
}

void dpt_onnx_respell(dpt_onnx_editor *editor, const dpt_onnx_head *head)
{
    speller s = {editor, head};
    Onnx__GraphProto *graph = editor->graph;
    DPT_FOR (tensor, head->tensors)
        set_change(&s, tensor->name, NO_CLASSES);
    follow_nodes(&s);
    for (size_t i = 0; i < graph->n_output; i++)
        if (declared_shape(graph->output[i]) && change_of(&s, graph->output[i]->name) != UNCHANGED)
            respell_output(&s, declared_shape(graph->output[i]), change_of(&s, graph->output[i]->name));
    for (size_t i = 0; i < graph->n_input; i++)
        DPT_FOR (tensor, head->tensors)
            if (declared_shape(graph->input[i]) && dpt_equal(graph->input[i]->name, tensor->name))
                respell_input(declared_shape(graph->input[i]), tensor);
    size_t kept = 0;
    for (size_t i = 0; i < graph->n_value_info; i++)
        if (!graph->value_info[i]->name || change_of(&s, graph->value_info[i]->name) == UNCHANGED)
            graph->value_info[kept++] = graph->value_info[i];
    graph->n_value_info = kept;
}
