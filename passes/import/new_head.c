/* --num-labels. Assumes a forward net as imported. Guarantees that each last FC or Conv that gives class scores has
 * that many outputs and fresh weights that are not all zero, in every graph. */
#include "compiler/ir/layers.h"
#include "compiler/ops/rules.h"
#include "formats/plan/plan.h"
#include "passes/passes.h"

#include <inttypes.h>
#include <math.h>

/* What lies downstream of a value. */
enum { REACHES_LAYER = 1, REACHES_CLASSES = 2 };

static bool takes_classes(const dpt_op *op)
{
    return dpt_op_is(op, DPT_OP_SOFTMAX) || dpt_op_find_input(op, "label");
}

/* A head leads to no other layer. Where some lead to a Softmax or a loss by label, only those count. */
static dpt_op_list find_heads(dpt_graph *graph)
{
    unsigned *reaches = DPT_VALUE_TABLE(graph, unsigned);
    dpt_op_list last = {0}, classifiers = {0};
    for (size_t at = graph->ops.count; at--;) {
        dpt_op *op = graph->ops.items[at];
        unsigned ahead = 0;
        for (size_t i = 0; i < op->output_count; i++)
            ahead |= op->outputs[i] ? reaches[op->outputs[i]->id] : 0;
        if (dpt_op_is_layer(op) && !(ahead & REACHES_LAYER)) {
            DPT_PUSH(graph->arena, last, op);
            if (ahead & REACHES_CLASSES)
                DPT_PUSH(graph->arena, classifiers, op);
        }
        ahead |= (dpt_op_is_layer(op) ? REACHES_LAYER : 0) | (takes_classes(op) ? REACHES_CLASSES : 0);
        for (size_t i = 0; i < op->input_count; i++)
            if (op->inputs[i])
                reaches[op->inputs[i]->id] |= ahead;
    }
    return classifiers.count ? classifiers : last;
}

static int output_axis(const dpt_op *head)
{
    return dpt_op_is(head, DPT_OP_FC) && dpt_op_int(head, "transpose") ? 1 : 0;
}

static int64_t width(const dpt_op *head)
{
    return DPT_INPUT(head, "w")->shape.dims[output_axis(head)];
}

static dpt_status check_stored(const dpt_value *weight)
{
    const dpt_state *state = dpt_weight_behind(weight);
    if (weight && (!state || !dpt_shape_known(&state->shape)))
        return dpt_error("--num-labels needs the shape of '%s'; give the init net with --init", weight->name);
    return DPT_OK;
}

static dpt_status check_head(const dpt_op *head, const dpt_op *other)
{
    if (dpt_op_is(head, DPT_OP_CONV_TRANSPOSE) || (dpt_op_is(head, DPT_OP_CONV) && dpt_op_int(head, "group") != 1))
        return dpt_error("--num-labels needs the last layer to be an FC, or a Conv with one group; edit the net");
    DPT_TRY(check_stored(DPT_INPUT(head, "w")));
    DPT_TRY(check_stored(DPT_INPUT(head, "bias")));
    if (width(head) != width(other))
        return dpt_error("--num-labels finds two last layers, this one with %" PRId64 " outputs and '%s' with %" PRId64
                         "; edit the net",
                         width(head), other->layer, width(other));
    return DPT_OK;
}

static dpt_status resize(dpt_model *model, dpt_state *state, int axis)
{
    dpt_shape shape = state->shape;
    shape.rank = shape.rank ? shape.rank : 1;
    shape.dims[axis] = model->options.num_labels;
    DPT_TRY(dpt_shape_make(shape.dims, (size_t)shape.rank, &state->shape));
    DPT_FOR (blob, state->blobs)
        blob->shape = dpt_plan_shape_message(&model->arena, &state->shape);
    return DPT_OK;
}

/* Whether the scores of HEADS meet nothing but ReLUs, poolings and reshapes on their way to a softmax. */
static bool may_shift(const dpt_model *model, const dpt_op_list *heads)
{
    bool *is_scores = DPT_VALUE_TABLE(model->step, bool);
    DPT_FOR (head, *heads)
        is_scores[dpt_op_result(head)->id] = true;
    DPT_FOR (op, model->step->ops) {
        bool reads_scores = false;
        for (size_t i = 0; i < op->input_count; i++)
            reads_scores |= op->inputs[i] && is_scores[op->inputs[i]->id];
        if (!reads_scores || dpt_has_word("Softmax SoftmaxWithLoss Accuracy", op->type))
            continue;
        if (!dpt_has_word("Relu AveragePool MaxPool Flatten Reshape Squeeze Copy", op->type))
            return false;
        is_scores[dpt_op_result(op)->id] = true;
    }
    return dpt_model_asks_for_cross_entropy(model);
}

static dpt_status refill(dpt_model *model, const dpt_op *head)
{
    dpt_state *weight = dpt_weight_behind(DPT_INPUT(head, "w")), *bias = dpt_weight_behind(DPT_INPUT(head, "bias"));
    if (!weight->is_new_head) {
        DPT_TRY(resize(model, weight, output_axis(head)));
        DPT_TRY(dpt_model_fill_head(model, weight, false));
    }
    if (bias && !bias->is_new_head) {
        DPT_TRY(resize(model, bias, 0));
        DPT_TRY(dpt_model_fill_head(model, bias, true));
    }
    return DPT_OK;
}

static dpt_status infer_again(dpt_model *model, dpt_graph *graph)
{
    DPT_FOR (value, graph->state_values)
        if (value)
            value->shape = value->state->shape;
    DPT_FOR (value, graph->inputs)
        value->input->classes = 0;
    DPT_FOR (op, graph->ops) {
        const dpt_value *result = dpt_op_result(op);
        int64_t rows = result && result->shape.rank > 0 && !dpt_weight_behind(result) ? result->shape.dims[0] : 0;
        dpt_status status = dpt_op_infer(&model->arena, op);
        if (!status && rows && result->shape.dims[0] != rows)
            status = dpt_error("it spells out the number of classes");
        if (status) {
            dpt_status wider = dpt_error("this does not fit the last layer that --num-labels makes, so edit the net "
                                         "instead: %s",
                                         status->message);
            return DPT_AT(dpt_status_first(wider, status), "%s", op->origin);
        }
    }
    return DPT_OK;
}

/* An importer that resizes the layer in the user's own file has no shapes yet, to see what became of it. */
static dpt_status check_imported_head(const dpt_model *model)
{
    int64_t labels = model->options.num_labels;
    DPT_FOR (output, model->step->outputs) {
        const dpt_shape *shape = &output->value->shape;
        bool fits = labels == 1 || !dpt_equal(output->name, model->new_head_output);
        for (int axis = 1; axis < shape->rank; axis++)
            fits |= shape->dims[axis] == labels;
        if (!fits)
            return dpt_error("--num-labels gave the last layer %" PRId64 " outputs, but '%s' is then %s; change the "
                             "layer before the export",
                             labels, output->name, dpt_shape_text(shape).text);
    }
    return DPT_OK;
}

dpt_status dpt_pass_new_head(dpt_model *model)
{
    int64_t labels = model->options.num_labels;
    if (!labels)
        return DPT_OK;
    if (labels > INT32_MAX)
        return dpt_usage_error("--num-labels takes at most %d", INT32_MAX);
    if (model->new_head_output)
        return check_imported_head(model);
    if (dpt_graph_has_gradient_ops(model->step))
        return DPT_AT(dpt_error("--num-labels needs a net with no gradient or update ops; give the predict net"), "%s",
                      model->file.path);
    dpt_graph_count_uses(model->step);
    dpt_op_list heads = find_heads(model->step);
    if (!heads.count)
        return DPT_AT(dpt_error("--num-labels needs a last layer that is an FC or a Conv, and found none"), "%s",
                      model->file.path);
    DPT_FOR (head, heads)
        DPT_TRY(DPT_AT(check_head(head, heads.items[0]), "%s", head->origin));
    DPT_FOR (head, heads)
        model->new_head_is_cut |= dpt_op_is(dpt_op_result(head)->last_reader, DPT_OP_RELU);
    model->new_head_may_shift = may_shift(model, &heads);
    DPT_FOR (head, heads) {
        dpt_model_tell(model, &model->notes, "new last layer: '%s' has %" PRId64 " outputs in place of %" PRId64,
                       head->layer, labels, width(head));
        DPT_TRY(DPT_AT(refill(model, head), "%s", head->origin));
    }
    dpt_graph_list graphs = dpt_model_graphs(model);
    DPT_FOR (graph, graphs)
        DPT_TRY(infer_again(model, graph));
    return DPT_OK;
}
