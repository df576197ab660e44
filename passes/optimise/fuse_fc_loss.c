/* Assumes that simplify has run.
 * Guarantees, in a graph of primitives, that an FC whose scores feed only a softmax loss and its accuracy is one FCLoss
 * with those and with their gradient ops. It takes so many rows at a time that their scores are no larger than the
 * weights, so a language model's logits are never whole. What read the loss before its gradient now follows that. */
#include "passes/passes.h"

typedef struct {
    dpt_op *fc, *loss, *accuracy, *loss_gradient, *fc_gradient;
    dpt_op *reshape, *reshape_back; /* which may lie between the FC and its loss */
} layer;

static bool is_over_last_axis(const dpt_op *op, const dpt_value *scores)
{
    return dpt_op_int(op, "axis") == scores->shape.rank - 1;
}

static bool counts_alike(const dpt_op *op, const dpt_op *loss)
{
    const dpt_attr *own = dpt_op_attr(op, "ignore_label"), *other = dpt_op_attr(loss, "ignore_label");
    return DPT_INPUT(op, "label") == DPT_INPUT(loss, "label") && DPT_INPUT(op, "total") == DPT_INPUT(loss, "total") &&
           (own && other ? own->integer == other->integer : own == other);
}

/* Its `fc` is NULL if anything else reads the scores, their softmax or their gradient. */
static layer layer_of(const dpt_graph *graph, dpt_op *loss)
{
    const dpt_value *scores = DPT_INPUT(loss, "x"), *p = DPT_OUTPUT(loss, "p");
    layer l = {scores->producer, loss,
               .reshape = dpt_op_is(scores->producer, DPT_OP_RESHAPE) ? scores->producer : NULL};
    const dpt_value *y = l.reshape ? DPT_INPUT(l.reshape, "x") : scores;
    l.fc = y->producer;
    if (!dpt_op_is(l.fc, DPT_OP_FC) || y->shape.dims[y->shape.rank - 1] != scores->shape.dims[scores->shape.rank - 1] ||
        dpt_op_int(l.fc, "relu") || !is_over_last_axis(loss, scores) || scores->placement != DPT_SPLIT ||
        DPT_INPUT(loss, "weights") || dpt_op_int(loss, "label_prob"))
        return (layer){0};
    int uses = scores->uses + p->uses - 1 + (l.reshape ? y->uses - 1 : 0);
    DPT_FOR (op, graph->ops) {
        if (dpt_op_is(op, DPT_OP_ACCURACY) && !l.accuracy && DPT_INPUT(op, "x") == scores && counts_alike(op, loss) &&
            is_over_last_axis(op, scores) && dpt_op_int(op, "top_k") == 1 && !dpt_op_int(op, "ties_high")) {
            l.accuracy = op;
            uses--;
        } else if (dpt_op_is(op, DPT_OP_SOFTMAX_WITH_LOSS_GRADIENT) && !l.loss_gradient && DPT_INPUT(op, "p") == p) {
            const dpt_value *dy = DPT_OUTPUT(op, "dx");
            l.loss_gradient = op;
            if (l.reshape && dy->uses == 1 && dpt_op_is(dy->last_reader, DPT_OP_RESIZE_LIKE)) {
                l.reshape_back = dy->last_reader;
                dy = DPT_OUTPUT(l.reshape_back, "y");
                uses -= DPT_INPUT(l.reshape_back, "like") == y;
            }
            l.fc_gradient = dy->last_reader;
            uses -= 1 + (DPT_INPUT(op, "x") == scores);
            if (dy->uses != 1 || !dpt_op_is(l.fc_gradient, DPT_OP_FC_GRADIENT) ||
                DPT_INPUT(l.fc_gradient, "dy") != dy || !counts_alike(op, loss))
                return (layer){0};
        }
    }
    return uses ? (layer){0} : l;
}

static dpt_value *output_of(const dpt_op *op, const char *name)
{
    return op ? DPT_OUTPUT(op, name) : NULL;
}

static void add_fused(dpt_graph *graph, const layer *l)
{
    const dpt_value *x = DPT_INPUT(l->fc, "x");
    int64_t depth = dpt_shape_span(&x->shape, (int)dpt_op_int(l->fc, "axis"), x->shape.rank);
    enum { FEWEST_SCORES = 1 << 22 }; /* below which parts would save nothing worth a launch */
    int64_t rows = depth * (dpt_equal(dpt_op_text(l->fc, "compute"), "float") ? 1 : 2);
    int64_t fewest = FEWEST_SCORES * depth / dpt_shape_count(&DPT_INPUT(l->fc, "w")->shape);
    dpt_attrs attrs = {0};
    DPT_FOR (spec, dpt_signatures[DPT_OP_FC_LOSS].attrs) {
        const dpt_attr *given = dpt_op_attr(dpt_op_takes(l->fc, spec.name) ? l->fc : l->loss, spec.name);
        if (given)
            dpt_attr_set(graph->arena, &attrs, *given);
    }
    dpt_attr_set(graph->arena, &attrs, DPT_INT("rows", rows > fewest ? rows : fewest));
    dpt_builder builder = {graph, l->fc->layer, l->loss->origin, l->loss_gradient ? DPT_GRADIENT : DPT_FORWARD};
    dpt_build_onto(&builder, DPT_OP_FC_LOSS,
                   DPT_IN(DPT_INPUT(l->fc, "x"), DPT_INPUT(l->fc, "w"), DPT_INPUT(l->fc, "bias"),
                          DPT_INPUT(l->loss, "label"), DPT_INPUT(l->loss, "total"),
                          l->loss_gradient ? DPT_INPUT(l->loss_gradient, "dloss") : NULL),
                   DPT_IN(DPT_OUTPUT(l->loss, "loss"), output_of(l->accuracy, "y"), output_of(l->fc_gradient, "dw"),
                          output_of(l->fc_gradient, "dbias"), output_of(l->fc_gradient, "dx")),
                   attrs);
}

static bool is_part(const layer *l, const dpt_op *op)
{
    return op == l->fc || op == l->loss || op == l->accuracy || op == l->loss_gradient || op == l->fc_gradient ||
           op == l->reshape || op == l->reshape_back;
}

/* Gives the place of the layer's last op, or 0 if it cannot be fused. OUT_IS_LATE marks, by value id, what comes of it.
 */
static size_t find_late_values(const dpt_graph *graph, const layer *l, bool *out_is_late)
{
    size_t last = 0;
    DPT_FOR (op, graph->ops)
        last = is_part(l, op) ? op_at : last;
    for (size_t at = 0; at < last; at++) {
        const dpt_op *op = graph->ops.items[at];
        bool is_late = is_part(l, op);
        for (size_t i = 0; i < op->input_count; i++) {
            const dpt_value *x = op->inputs[i];
            if (x && out_is_late[x->id] && is_part(l, op) && !is_part(l, x->producer))
                return 0; /* the gradient depends on the loss */
            is_late |= x && out_is_late[x->id];
        }
        if (dpt_op_writes_state(op) && (is_late || op->role == DPT_UPDATE))
            return 0;
        for (size_t i = 0; i < op->output_count; i++)
            if (op->outputs[i])
                out_is_late[op->outputs[i]->id] = is_late;
    }
    return last;
}

static bool gives_late(const dpt_op *op, const bool *is_late)
{
    for (size_t i = 0; i < op->output_count; i++)
        if (op->outputs[i] && is_late[op->outputs[i]->id])
            return true;
    return false;
}

static void fuse_layer(dpt_graph *graph, const layer *l)
{
    bool *is_late = DPT_VALUE_TABLE(graph, bool);
    size_t last = find_late_values(graph, l, is_late);
    if (!last)
        return;
    dpt_op_list ops = dpt_graph_take_ops(graph);
    for (size_t at = 0; at < last; at++)
        if (!gives_late(ops.items[at], is_late))
            dpt_graph_append(graph, ops.items[at]);
    add_fused(graph, l);
    DPT_FOR (op, ops)
        if (op_at > last || (!is_part(l, op) && gives_late(op, is_late)))
            dpt_graph_append(graph, op);
}

static dpt_status fuse(dpt_graph *graph)
{
    dpt_op_list losses = {0};
    DPT_FOR (op, graph->ops)
        if (dpt_op_is(op, DPT_OP_SOFTMAX_WITH_LOSS) && graph->is_of_primitives)
            DPT_PUSH(graph->arena, losses, op);
    DPT_FOR (loss, losses) {
        dpt_graph_count_uses(graph);
        layer l = layer_of(graph, loss);
        if (l.fc)
            fuse_layer(graph, &l);
    }
    return DPT_OK;
}

dpt_status dpt_pass_fuse_fc_loss(dpt_model *model)
{
    return dpt_model_each_graph(model, fuse);
}
