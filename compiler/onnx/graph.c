/* Walks a model's nodes. A function is spelt out at each call, and an If, whose condition must be known, is the branch
 * that it takes. */
#include "compiler/onnx/import.h"

#include <inttypes.h>

enum { OLDEST_OPSET = 9, NEWEST_OPSET = 27, MOST_DEPTH = 64, MOST_NODES = 1000000 };

typedef struct {
    dpt_algebra *algebra;
    dpt_arena *arena;
    dpt_map functions; /* by key_of */
    int depth;
    int64_t nodes; /* that have been read */
} walker;

typedef struct scope {
    dpt_map *terms;
    dpt_map constants;         /* the initializers, which become terms once they are read */
    const struct scope *outer; /* of a branch */
    const dpt_onnx_node *call; /* of the function that this is in; its attributes include the defaults */
    const char *place;
    int64_t opset;
} scope;

/* What stands for an input that a call leaves out, and for an output that an op does not give. */
static dpt_term absent, not_given;

static const char *or_empty(const char *text)
{
    return text ? text : "";
}

static bool is_standard(const char *domain)
{
    return !*or_empty(domain) || dpt_equal(domain, "ai.onnx");
}

static const char *key_of(dpt_arena *arena, const char *domain, const char *name, const char *overload)
{
    return dpt_arena_format(arena, "%s\n%s\n%s", is_standard(domain) ? "" : domain, or_empty(name), or_empty(overload));
}

static walker start_walk(dpt_algebra *algebra, const Onnx__ModelProto *model)
{
    walker w = {algebra, &algebra->model->arena};
    for (size_t i = 0; i < model->n_functions; i++) {
        Onnx__FunctionProto *function = model->functions[i];
        dpt_map_set(w.arena, &w.functions, key_of(w.arena, function->domain, function->name, function->overload),
                    function);
    }
    return w;
}

static const Onnx__FunctionProto *function_of(const walker *w, const Onnx__NodeProto *node)
{
    return w->functions.count
               ? dpt_map_get(&w->functions, key_of(w->arena, node->domain, node->op_type, node->overload))
               : NULL;
}

static bool is_if(const Onnx__NodeProto *node)
{
    return is_standard(node->domain) && dpt_equal(node->op_type, "If");
}

static const dpt_onnx_op *op_of(const Onnx__NodeProto *node)
{
    return is_standard(node->domain) ? dpt_onnx_op_find(node->op_type) : NULL;
}

typedef struct {
    dpt_map seen;
    dpt_strings names;
    bool are_fused;
} lacking;

static void find_lacking(const walker *w, Onnx__NodeProto *const *nodes, size_t count, lacking *found)
{
    for (size_t i = 0; i < count; i++) {
        const Onnx__NodeProto *node = nodes[i];
        for (size_t j = 0; is_if(node) && j < node->n_attribute; j++)
            if (node->attribute[j]->g)
                find_lacking(w, node->attribute[j]->g->node, node->attribute[j]->g->n_node, found);
        if (is_if(node) || op_of(node) || function_of(w, node))
            continue;
        char *name = is_standard(node->domain)
                         ? node->op_type
                         : dpt_arena_format(w->arena, "%s of the domain %s", node->op_type, node->domain);
        found->are_fused |=
            dpt_equal(or_empty(node->domain), "com.microsoft") || dpt_equal(name, "SimplifiedLayerNormalization");
        if (!dpt_map_get(&found->seen, name))
            DPT_PUSH(w->arena, found->names,
                     dpt_arena_format(w->arena, "%s (node '%s')", name,
                                      *or_empty(node->name) || !node->n_output ? or_empty(node->name) : *node->output));
        dpt_map_set(w->arena, &found->seen, name, name);
    }
}

void dpt_onnx_check_ops(dpt_algebra *algebra, const Onnx__ModelProto *model)
{
    enum { MOST_NAMED = 200 };
    walker w = start_walk(algebra, model);
    lacking found = {0};
    find_lacking(&w, model->graph->node, model->graph->n_node, &found);
    for (size_t i = 0; i < model->n_functions; i++)
        find_lacking(&w, model->functions[i]->node, model->functions[i]->n_node, &found);
    const char *names = "";
    for (size_t i = 0; i < found.names.count && i < MOST_NAMED; i++)
        names = dpt_arena_format(w.arena, "%s%s%s", names, i ? ", " : "", found.names.items[i]);
    if (found.names.count)
        dpt_fail(
            algebra, "dpt does not implement %s; %s", names,
            found.are_fused
                ? "onnxruntime's optimiser writes such ops, so export the model again, unoptimised"
                : "export the model without, or with a function that defines each (docs/operators.md lists the ops)");
}

static int64_t opset_of(const walker *w, Onnx__OperatorSetIdProto *const *imports, size_t count, int64_t otherwise)
{
    for (size_t i = 0; i < count; i++)
        otherwise = is_standard(imports[i]->domain) ? imports[i]->version : otherwise;
    if (otherwise < OLDEST_OPSET)
        dpt_fail(w->algebra,
                 "its opset is %" PRId64
                 ", and dpt reads those from %d on; export it again, or convert it with onnx.version_converter",
                 otherwise, OLDEST_OPSET);
    return otherwise;
}

dpt_term *dpt_onnx_term_named(dpt_algebra *algebra, const dpt_map *terms, const char *name)
{
    dpt_term *term = dpt_map_get(terms, name);
    if (!term || term == &absent)
        dpt_fail(algebra, "nothing gives '%s' before it is needed; check the name, and that the nodes are in order",
                 name);
    if (term == &not_given)
        dpt_fail(algebra, "'%s' is an optional output that dpt does not implement; export the model without it", name);
    return term;
}

/* NULL for an input that is left out. */
static dpt_term *read_term(const walker *w, const scope *s, const char *name)
{
    while (s->outer && !dpt_map_get(s->terms, name) && !dpt_map_get(&s->constants, name))
        s = s->outer;
    const Onnx__TensorProto *stored = dpt_map_get(s->terms, name) ? NULL : dpt_map_get(&s->constants, name);
    if (stored)
        dpt_map_set(w->arena, s->terms, stored->name, dpt_onnx_constant(w->algebra, stored));
    return !*name || dpt_map_get(s->terms, name) == &absent ? NULL : dpt_onnx_term_named(w->algebra, s->terms, name);
}

static void add_nodes(walker *w, const scope *s, Onnx__NodeProto *const *nodes, size_t count);

static void add_graph(walker *w, scope *s, const Onnx__GraphProto *graph)
{
    for (size_t i = 0; i < graph->n_initializer; i++)
        dpt_map_set(w->arena, &s->constants, graph->initializer[i]->name, graph->initializer[i]);
    add_nodes(w, s, graph->node, graph->n_node);
}

static void add_branch(walker *w, const scope *outer, dpt_onnx_node *node)
{
    dpt_term *condition = node->inputs.count ? *node->inputs.items : NULL;
    const Onnx__AttributeProto *branch =
        condition ? dpt_onnx_attr(node, dpt_known_number(condition, "cond") != 0 ? "then_branch" : "else_branch")
                  : NULL;
    if (!branch || !branch->g || branch->g->n_output < node->output_count)
        dpt_fail(w->algebra, "expected a condition, and branches that give its outputs; export the model again");
    scope s = {&(dpt_map){0}, .outer = outer, outer->call, w->algebra->builder.origin, outer->opset};
    add_graph(w, &s, branch->g);
    for (size_t i = 0; i < node->output_count; i++)
        node->outputs[i] = read_term(w, &s, branch->g->output[i]->name);
}

static void add_call(walker *w, const Onnx__FunctionProto *function, dpt_onnx_node *node)
{
    if (node->inputs.count > function->n_input || node->output_count > function->n_output)
        dpt_fail(w->algebra, "it has more inputs or outputs than its function; export the model again");
    for (size_t i = 0; i < function->n_attribute_proto; i++)
        DPT_PUSH(w->arena, node->attrs, function->attribute_proto[i]);
    scope s = {&(dpt_map){0}, .call = node, w->algebra->builder.origin,
               opset_of(w, function->opset_import, function->n_opset_import, node->opset)};
    for (size_t i = 0; i < function->n_input; i++)
        dpt_map_set(w->arena, s.terms, function->input[i],
                    i < node->inputs.count && node->inputs.items[i] ? node->inputs.items[i] : &absent);
    add_nodes(w, &s, function->node, function->n_node);
    for (size_t i = 0; i < node->output_count; i++)
        node->outputs[i] = dpt_map_get(s.terms, function->output[i]);
}

static void add_op(dpt_onnx_node *node)
{
    const dpt_onnx_op *op = node->op;
    size_t most = op->inputs && *op->inputs;
    for (const char *c = or_empty(op->inputs); *c; c++)
        most += *c == ' ';
    bool is_whole = op->inputs ? node->inputs.count <= most : node->inputs.count > 0;
    for (size_t i = 0; !op->inputs && i < node->inputs.count; i++)
        is_whole &= node->inputs.items[i] != NULL;
    if (!is_whole || !node->output_count)
        dpt_fail(node->algebra, "this op cannot have %zu inputs and %zu outputs; export the model again",
                 node->inputs.count, node->output_count);
    dpt_term *first = op->import(node);
    *node->outputs = first;
    DPT_FOR (attr, node->attrs)
        if (!node->is_asked[attr_at] && !dpt_has_word(or_empty(op->ignores), attr->name))
            dpt_fail(node->algebra, "its attribute '%s' is not implemented here; export the model without it",
                     attr->name);
}

/* In a function, an attribute may stand for one of the call's. If the call has none, nor has this node. */
static void read_attrs(const walker *w, const scope *s, const Onnx__NodeProto *proto, dpt_onnx_node *node)
{
    for (size_t i = 0; i < proto->n_attribute; i++) {
        const Onnx__AttributeProto *attr = proto->attribute[i];
        if (!*or_empty(attr->ref_attr_name)) {
            DPT_PUSH(w->arena, node->attrs, attr);
            continue;
        }
        for (size_t j = 0; s->call && j < s->call->attrs.count; j++) {
            if (dpt_equal(s->call->attrs.items[j]->name, attr->ref_attr_name)) {
                Onnx__AttributeProto *given = dpt_arena_copy(w->arena, s->call->attrs.items[j], sizeof *given);
                given->name = attr->name;
                DPT_PUSH(w->arena, node->attrs, given);
                break;
            }
        }
    }
    node->is_asked = DPT_NEW(w->arena, bool, node->attrs.count + 1);
}

static void add_node(walker *w, const scope *s, const Onnx__NodeProto *proto, size_t index)
{
    dpt_algebra *algebra = w->algebra;
    algebra->name = proto->n_output && **proto->output ? *proto->output : proto->op_type;
    algebra->builder.layer = *or_empty(proto->name) ? proto->name : algebra->name;
    algebra->builder.origin = dpt_arena_format(w->arena, "%s: node %zu (%s '%.200s')", s->place, index, proto->op_type,
                                               algebra->builder.layer);
    if (++w->nodes > MOST_NODES || w->depth > MOST_DEPTH)
        dpt_fail(algebra, "with its functions spelt out, a model may have %s nodes, nested %d deep",
                 dpt_number_text(MOST_NODES).text, MOST_DEPTH);
    dpt_term **inputs = DPT_NEW(w->arena, dpt_term *, proto->n_input + 1);
    for (size_t i = 0; i < proto->n_input; i++)
        inputs[i] = read_term(w, s, proto->input[i]);
    dpt_onnx_node node = {op_of(proto),
                          algebra,
                          w->arena,
                          s->opset,
                          {inputs, proto->n_input},
                          DPT_NEW(w->arena, dpt_term *, proto->n_output + 1),
                          proto->n_output};
    read_attrs(w, s, proto, &node);
    const Onnx__FunctionProto *function = function_of(w, proto);
    if (node.op)
        add_op(&node);
    else if (is_if(proto))
        add_branch(w, s, &node);
    else if (function)
        add_call(w, function, &node);
    else
        dpt_fail(algebra, "dpt does not implement this op; export the model without it");
    for (size_t i = 0; i < proto->n_output; i++)
        dpt_map_set(w->arena, s->terms, proto->output[i], node.outputs[i] ? node.outputs[i] : &not_given);
}

static void add_nodes(walker *w, const scope *s, Onnx__NodeProto *const *nodes, size_t count)
{
    w->depth++;
    for (size_t i = 0; i < count; i++)
        add_node(w, s, nodes[i], i);
    w->depth--;
}

void dpt_onnx_add_nodes(dpt_algebra *algebra, const Onnx__ModelProto *model, dpt_map *terms)
{
    walker w = start_walk(algebra, model);
    algebra->builder.origin = algebra->model->file.path;
    scope s = {terms, .place = algebra->builder.origin,
               opset_of(&w, model->opset_import, model->n_opset_import, NEWEST_OPSET)};
    if (s.opset > NEWEST_OPSET)
        dpt_model_tell(algebra->model, &algebra->model->warnings,
                       "the opset %" PRId64 " is read as %d, the newest that dpt knows", s.opset, NEWEST_OPSET);
    add_graph(&w, &s, model->graph);
    algebra->builder.origin = s.place;
    for (size_t i = 0; i < model->graph->n_output; i++) /* one may be an initializer */
        read_term(&w, &s, model->graph->output[i]->name);
}
