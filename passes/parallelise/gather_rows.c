/* Assumes placements, and that the step runs at the net's own batch if any op mixes its samples.
 * Guarantees that each such op reads its split inputs whole, so that every device runs it on the whole batch, and that
 * the summary says so. A device puts its rows in their place among zeros. That is a partial, which gets reduced like
 * any other, so no back end needs a collective for it. It comes late, so that the roles, the accumulation and the
 * reference are those of one device. */
#include "compiler/ir/placement.h"
#include "passes/passes.h"

/* What is made for an update op is not there for the others, which run for every batch. */
static dpt_value *gathered(dpt_builder *builder, dpt_value *rows, dpt_value **known)
{
    if (*known && (*known)->producer->role <= builder->role)
        return *known;
    *known = dpt_build(builder, DPT_OP_PAD_ROWS, DPT_IN(rows), rows->name, DPT_NO_ATTRS);
    (*known)->placement = DPT_PARTIAL;
    if ((*known)->type != rows->type)
        *known = dpt_build(builder, DPT_OP_CAST, DPT_IN(*known), rows->name,
                           DPT_ATTRS(DPT_TEXT("to", dpt_type_name(rows->type))));
    return *known;
}

/* Gives the bytes that it gathers. */
static double gather_inputs(dpt_builder *builder, dpt_op *op, dpt_value **wholes)
{
    double bytes = 0;
    for (size_t i = 0; i < op->input_count; i++) {
        dpt_value *rows = op->inputs[i];
        if (!rows || rows->placement != DPT_SPLIT || dpt_op_input_has(op, i, DPT_UNPLACED))
            continue;
        const dpt_value *before = wholes[rows->id];
        op->inputs[i] = gathered(builder, rows, &wholes[rows->id]);
        if (op->inputs[i] != before && dpt_shape_known(&rows->shape))
            bytes += (double)dpt_size_bytes(rows->type, &rows->shape);
    }
    return bytes;
}

/* An output that has rows on one device is fetched by rows on any topology. */
static void cut_outputs(dpt_graph *step, const dpt_spread *on_one_device)
{
    DPT_FOR (output, step->outputs) {
        dpt_value *whole = output->value;
        dpt_spread was = on_one_device[output_at];
        if (was.placement != DPT_SPLIT || whole->placement == DPT_SPLIT || whole->shape.rank < 1 || !step->batch ||
            whole->shape.dims[was.split.axis] / was.split.outer % step->batch)
            continue;
        dpt_builder builder = dpt_builder_for(step, whole->producer);
        output->value = dpt_graph_value_like(step, whole);
        output->value->split = was.split;
        dpt_build_onto(&builder, DPT_OP_TAKE_ROWS, DPT_IN(whole), DPT_IN(output->value), DPT_NO_ATTRS);
    }
}

dpt_status dpt_pass_gather_rows(dpt_model *model)
{
    dpt_graph *step = model->step;
    const dpt_placements placements = dpt_model_replicas(model) > 1 ? dpt_graph_place(step) : (dpt_placements){0};
    if (!placements.mixer)
        return DPT_OK;
    dpt_spread *outputs = DPT_NEW(step->arena, dpt_spread, step->outputs.count);
    DPT_FOR (output, step->outputs)
        outputs[output_at] = (dpt_spread){output->value->placement, output->value->split};
    dpt_value **wholes = DPT_VALUE_TABLE(step, dpt_value *);
    double bytes = 0;
    dpt_op_list ops = dpt_graph_take_ops(step);
    DPT_FOR (op, ops) {
        dpt_placing placing = dpt_op_place(step->arena, step, op, NULL);
        if (placing.mixes) {
            dpt_builder builder = dpt_builder_for(step, op);
            bytes += gather_inputs(&builder, op, wholes);
            DPT_TRY(builder.status);
            placing = dpt_op_place(step->arena, step, op, NULL);
        }
        dpt_placing_apply(&placing, op);
        dpt_graph_append(step, op);
    }
    cut_outputs(step, outputs);
    dpt_graph_place(step);
    dpt_model_tell(
        model, &model->notes,
        "%s '%s' mixes the samples of a batch (%s), so every device gathers all the rows for it and repeats its work; "
        "each batch gathers %s",
        placements.mixer->type, placements.mixer->layer, placements.mixes,
        bytes ? dpt_bytes_text(bytes).text : "an unknown amount");
    return DPT_OK;
}
