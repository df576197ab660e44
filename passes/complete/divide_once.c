/* Assumes a step with its loss, not yet differentiated, and that any test graph has been copied from it.
 * Guarantees, where accumulated batches are to train as one, that no batch divides by its own count of labels. The loss
 * and the accuracy are means over all positions instead, and `label_share` is the part of those that count. Its mean
 * over the batches divides the others' means: the metrics here, the gradients in add-updates, the loss in add-outputs.
 */
#include "passes/passes.h"

dpt_status dpt_pass_divide_once(dpt_model *model)
{
    dpt_graph *step = model->step;
    dpt_value *count = model->label_count;
    if (!count || !model->accumulates_exactly || model->accumulate == 1)
        return DPT_OK;
    dpt_attr_set(step->arena, &count->producer->attrs, DPT_INT("average", 1));
    model->label_share = count;
    count->name = "label_share";
    dpt_builder builder = {step, count->producer->layer, count->producer->origin, DPT_UPDATE};
    DPT_FOR (output, step->outputs) {
        const dpt_op *metric = output->value->producer;
        if (metric && dpt_op_find_input(metric, "total") == count)
            output->value = dpt_build(&builder, DPT_OP_DIV, DPT_IN(output->value, count), output->name,
                                      DPT_ATTRS(DPT_INT("or_zero", 1)));
    }
    DPT_FOR (op, step->ops)
        if (dpt_op_find_input(op, "total") == count)
            DPT_INPUT(op, "total") = NULL;
    return builder.status;
}
