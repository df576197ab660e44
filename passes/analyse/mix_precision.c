/* Assumes that the gradient ops exist.
 * Guarantees, under --dtype bf16 or float16, that every matrix product and convolution names that type in its `compute`
 * attribute. Such an op rounds its operands, and sums in float. narrow-values later gives the values their types. */
#include "passes/passes.h"

dpt_status dpt_pass_mix_precision(dpt_model *model)
{
    const char *dtype = model->options.dtype;
    if (dpt_equal(dtype, "float"))
        return DPT_OK;
    bool any = false;
    dpt_graph_list graphs = dpt_model_graphs(model);
    DPT_FOR (graph, graphs) {
        DPT_FOR (op, graph->ops) {
            if (dpt_op_takes(op, "compute")) {
                dpt_attr_set(&model->arena, &op->attrs, DPT_TEXT("compute", dtype));
                any = true;
            }
        }
    }
    if (any)
        dpt_model_tell(model, &model->differences,
                       "convolutions and FC layers round their operands to %s, in which activations are also kept; "
                       "sums and weights stay float",
                       dtype);
    else
        dpt_model_tell(model, &model->notes, "--dtype %s does nothing, as the net has no convolution or FC layer",
                       dtype);
    return DPT_OK;
}
