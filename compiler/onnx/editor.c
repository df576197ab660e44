#include "compiler/onnx/editor.h"

#include "compiler/onnx/initializers.h"

enum { MAX_LINKS = 8 }; /* between a constant and its reader */

dpt_onnx_entry *dpt_onnx_look_up(dpt_onnx_editor *editor, const char *name)
{
    dpt_onnx_entry *entry = dpt_map_get(&editor->entries, name);
    if (!entry)
        dpt_map_set(editor->arena, &editor->entries, name, entry = DPT_NEW(editor->arena, dpt_onnx_entry, 1));
    return entry;
}

static void list_graph(dpt_onnx_editor *editor, const Onnx__GraphProto *graph);

static void list_node(dpt_onnx_editor *editor, Onnx__NodeProto *node, bool is_main)
{
    for (size_t i = 0; i < node->n_input; i++)
        dpt_onnx_look_up(editor, node->input[i])->readers++;
    for (size_t i = 0; i < node->n_attribute; i++)
        if (node->attribute[i]->g)
            list_graph(editor, node->attribute[i]->g);
    for (size_t i = 0; i < node->n_output; i++) {
        dpt_onnx_entry *entry = dpt_onnx_look_up(editor, node->output[i]);
        if (is_main && *node->output[i])
            entry->producer = node;
    }
}

static void list_graph(dpt_onnx_editor *editor, const Onnx__GraphProto *graph)
{
    for (size_t i = 0; i < graph->n_node; i++)
        list_node(editor, graph->node[i], graph == editor->graph);
    for (size_t i = 0; i < graph->n_output; i++)
        dpt_onnx_look_up(editor, graph->output[i]->name)->readers++;
}

dpt_onnx_editor dpt_onnx_edit(dpt_arena *arena, Onnx__GraphProto *graph)
{
    dpt_onnx_editor editor = {arena, graph};
    list_graph(&editor, graph);
    for (size_t i = 0; i < graph->n_initializer; i++) {
        dpt_onnx_entry *entry = dpt_onnx_look_up(&editor, graph->initializer[i]->name);
        entry->initializer = entry->producer ? NULL : graph->initializer[i];
    }
    return editor;
}

/* A copy of a list of COUNT pointers, with a gap at AT. */
static void *with_gap(dpt_arena *arena, void *list, size_t count, size_t at)
{
    char *longer = dpt_arena_alloc(arena, count + 1, sizeof(void *));
    memcpy(longer, list, at * sizeof(void *));
    memcpy(longer + (at + 1) * sizeof(void *), (char *)list + at * sizeof(void *), (count - at) * sizeof(void *));
    return longer;
}

static void copy_node(dpt_onnx_editor *editor, const Onnx__NodeProto *node, char *name)
{
    dpt_arena *arena = editor->arena;
    Onnx__NodeProto *copy = dpt_arena_copy(arena, node, sizeof *node);
    copy->name = NULL;
    copy->input = dpt_arena_copy(arena, node->input, node->n_input * sizeof *node->input);
    copy->output = dpt_arena_copy(arena, &name, sizeof name);
    copy->n_output = 1;
    copy->attribute = DPT_NEW(arena, Onnx__AttributeProto *, node->n_attribute);
    for (size_t i = 0; i < node->n_attribute; i++)
        copy->attribute[i] = dpt_arena_copy(arena, node->attribute[i], sizeof *node->attribute[i]);
    list_node(editor, copy, true);

    Onnx__GraphProto *graph = editor->graph;
    size_t at = 0;
    while (graph->node[at] != node)
        at++;
    graph->node = with_gap(arena, graph->node, graph->n_node++, at);
    graph->node[at] = copy;
}

dpt_onnx_entry *dpt_onnx_own(dpt_onnx_editor *editor, char **input)
{
    dpt_onnx_entry *shared = dpt_onnx_look_up(editor, *input);
    if (shared->readers == 1)
        return shared;
    do
        *input = dpt_arena_format(editor->arena, "%s__head", *input);
    while (dpt_map_get(&editor->entries, *input));
    dpt_onnx_entry *own = dpt_onnx_look_up(editor, *input);
    shared->readers--;
    own->readers++;
    if (shared->producer) {
        copy_node(editor, shared->producer, *input);
        return own;
    }
    Onnx__GraphProto *graph = editor->graph;
    own->initializer = dpt_arena_copy(editor->arena, shared->initializer, sizeof *shared->initializer);
    own->initializer->name = *input;
    graph->initializer = with_gap(editor->arena, graph->initializer, graph->n_initializer, graph->n_initializer);
    graph->initializer[graph->n_initializer++] = own->initializer;
    return own;
}

const Onnx__AttributeProto *dpt_onnx_peek(const Onnx__NodeProto *node, const char *name)
{
    static const Onnx__AttributeProto absent = ONNX__ATTRIBUTE_PROTO__INIT;
    for (size_t i = 0; i < node->n_attribute; i++)
        if (dpt_equal(node->attribute[i]->name, name))
            return node->attribute[i];
    return &absent;
}

/* ---- Constants */

static bool hands_on_sizes(const Onnx__NodeProto *node)
{
    return dpt_onnx_node_among(node, "Identity Cast Unsqueeze Reshape") && node->n_input;
}

size_t dpt_onnx_read_sizes(dpt_onnx_editor *editor, const char *name, int64_t out_sizes[DPT_MAX_RANK])
{
    const dpt_onnx_entry *entry = dpt_onnx_look_up(editor, name);
    for (int i = 0; i < MAX_LINKS && hands_on_sizes(entry->producer); i++)
        entry = dpt_onnx_look_up(editor, entry->producer->input[0]);
    const Onnx__TensorProto *tensor = entry->initializer;
    out_sizes[0] = -1;
    if (dpt_onnx_node_among(entry->producer, "Constant")) {
        const Onnx__AttributeProto *one = dpt_onnx_peek(entry->producer, "value_int");
        const Onnx__AttributeProto *list = dpt_onnx_peek(entry->producer, "value_ints");
        if (list->n_ints && list->n_ints <= DPT_MAX_RANK) {
            memcpy(out_sizes, list->ints, list->n_ints * sizeof *out_sizes);
            return list->n_ints;
        }
        out_sizes[0] = one->has_i ? one->i : -1;
        tensor = dpt_onnx_peek(entry->producer, "value")->t;
    }
    if (!tensor || (tensor->data_type != DPT_ONNX_INT64 && tensor->data_type != DPT_ONNX_INT32) ||
        dpt_onnx_count(tensor) > DPT_MAX_RANK)
        return 1;
    size_t count = (size_t)dpt_onnx_count(tensor);
    for (size_t i = 0; i < count; i++) {
        double size = dpt_onnx_element(tensor, (int64_t)i);
        out_sizes[i] = size >= 0 && size <= INT32_MAX ? (int64_t)size : -1;
    }
    return count;
}

static void write_element(dpt_arena *arena, Onnx__TensorProto *tensor, size_t at, int64_t number)
{
    size_t size = dpt_onnx_type_size(tensor->data_type);
    tensor->raw_data.data = dpt_arena_copy(arena, tensor->raw_data.data, tensor->raw_data.len);
    memcpy(tensor->raw_data.data + at * size, &number, size);
}

void dpt_onnx_write_size(dpt_onnx_editor *editor, char **input, size_t at, int64_t size)
{
    dpt_arena *arena = editor->arena;
    dpt_onnx_entry *entry = dpt_onnx_own(editor, input);
    while (hands_on_sizes(entry->producer))
        entry = dpt_onnx_own(editor, &entry->producer->input[0]);
    if (entry->initializer)
        write_element(arena, entry->initializer, at, size);
    for (size_t i = 0; entry->producer && i < entry->producer->n_attribute; i++) {
        Onnx__AttributeProto *value = entry->producer->attribute[i];
        if (value->t && (int64_t)at < dpt_onnx_count(value->t)) {
            value->t = dpt_arena_copy(arena, value->t, sizeof *value->t);
            write_element(arena, value->t, at, size);
        } else if (at < value->n_ints) {
            value->ints = dpt_arena_copy(arena, value->ints, value->n_ints * sizeof *value->ints);
            value->ints[at] = size;
        } else if (value->has_i) {
            value->i = size;
        }
    }
}
