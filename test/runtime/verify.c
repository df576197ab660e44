// RUN: rm -rf %t && mkdir %t && cd %t && %python %root/test/support/netdefs.py %root/test/released/Inputs/small.net
// RUN: %build/test/runtime/verify small.pbtxt
/* A sound model, broken in each way that the verifier claims to catch. */
#include "passes/passes.h"
#include "passes/pipeline.h"
#include "test/support/check.h"

static const char *net;
static dpt_model *model;

/* Gives the step of a fresh model, for two devices and two shards. */
static dpt_graph *compile_until(const char *pass)
{
    dpt_input_option data = {"data", DPT_SHAPE(8, 2, 3, 3), DPT_FLOAT}, *inputs[] = {&data};
    dpt_options options = dpt_options_default();
    options.net = net;
    options.devices = options.shards = 2;
    options.inputs.items = inputs;
    options.inputs.count = 1;
    options.stop_after = pass;
    options.shard_optimizer = dpt_equal(pass, "shard-optimizer");
    model = dpt_model_create(&options);
    CHECK_OK(dpt_compile(model, NULL));
    return model->step;
}

#define EXPECT(words)                                                                                                  \
    do {                                                                                                               \
        CHECK_FAILS(dpt_pass_verify(model), words);                                                                    \
        dpt_model_destroy(model);                                                                                      \
    } while (0)

static dpt_op *first(const dpt_graph *graph, dpt_op_kind kind)
{
    DPT_FOR (op, graph->ops)
        if (dpt_op_is(op, kind))
            return op;
    check_failed(__FILE__, __LINE__, "there is no %s", dpt_signatures[kind].name);
}

static dpt_op *append(dpt_graph *graph, dpt_op_kind kind, dpt_value *input, dpt_placement placement)
{
    dpt_value *output = dpt_graph_value_like(graph, input);
    output->placement = placement;
    return dpt_build_onto(&(dpt_builder){graph}, kind, DPT_IN(input), DPT_IN(output), DPT_NO_ATTRS);
}

/* Its readers get the partial. */
static void remove_reduce(dpt_graph *graph, dpt_op *reduce)
{
    reduce->outputs[0]->replacement = reduce->inputs[0];
    dpt_op_list ops = dpt_graph_take_ops(graph);
    DPT_FOR (op, ops)
        if (op != reduce)
            dpt_graph_append(graph, op);
    dpt_graph_resolve(graph);
}

static void break_dataflow(void)
{
    dpt_graph *step = compile_until("import");
    dpt_op *conv = step->ops.items[0];
    step->ops.items[0] = step->ops.items[1];
    step->ops.items[1] = conv;
    EXPECT("'conv' is read before it is written");

    step = compile_until("import");
    dpt_graph_output(step, "nothing", DPT_OUTPUT_BLOB, dpt_graph_value(step, "nothing"));
    EXPECT("'nothing' is read before it is written");

    first(compile_until("import"), DPT_OP_FC)->inputs[1] = NULL;
    EXPECT("input 'w' is absent");

    step = compile_until("import");
    dpt_graph_append(step, first(step, DPT_OP_FC));
    EXPECT("'scores' is written twice");

    step = compile_until("add-updates");
    dpt_value *written = first(step, DPT_OP_UPDATE)->outputs[0];
    append(step, DPT_OP_COPY, written, DPT_REPLICATED)->outputs[0]->state = written->state;
    EXPECT("'fc_b' is written twice");

    step = compile_until("add-updates");
    append(step, DPT_OP_COPY, first(step, DPT_OP_FC)->inputs[1], DPT_REPLICATED);
    EXPECT("'fc_w' is read after its state is overwritten");

    compile_until("keep-reference");
    first(model->reference, DPT_OP_FC)->inputs[0] = NULL;
    EXPECT("reference op");
}

static void break_reduces(void)
{
    dpt_graph *step = compile_until("insert-allreduce");
    remove_reduce(step, first(step, DPT_OP_UPDATE)->inputs[3]->producer);
    EXPECT("'fc_b_grad' is not reduced before it is needed whole");

    step = compile_until("insert-allreduce");
    remove_reduce(step, step->outputs.items[0]->value->producer);
    EXPECT("the output 'accuracy' is not reduced");

    step = compile_until("insert-allreduce");
    append(step, DPT_OP_ALLREDUCE, first(step, DPT_OP_FC_GRADIENT)->outputs[0], DPT_REPLICATED);
    EXPECT("'fc_w_grad' is used both whole and in parts, or is reduced twice");

    step = compile_until("insert-allreduce");
    append(step, DPT_OP_COPY, first(step, DPT_OP_FC_GRADIENT)->outputs[0], DPT_PARTIAL);
    EXPECT("'fc_w_grad' is used again after it is reduced");

    step = compile_until("insert-allreduce");
    dpt_op *copy = append(step, DPT_OP_COPY, first(step, DPT_OP_ALLREDUCE)->outputs[0], DPT_REPLICATED);
    append(step, DPT_OP_ALLREDUCE, copy->outputs[0], DPT_REPLICATED);
    EXPECT("is reduced, but it is not partial");
}

static void break_slices(void)
{
    dpt_graph *step = compile_until("shard-optimizer");
    const dpt_op *gather = first(step, DPT_OP_ALLGATHER);
    dpt_op_list ops = dpt_graph_take_ops(step);
    DPT_FOR (op, ops)
        if (op != gather)
            dpt_graph_append(step, op);
    EXPECT("is updated in slices, and never gathered");

    step = compile_until("shard-optimizer");
    append(step, DPT_OP_COPY, dpt_op_result(first(step, DPT_OP_REDUCE_SCATTER)), DPT_SLICED);
    EXPECT("_grad' is used both whole and in slices");

    step = compile_until("shard-optimizer");
    DPT_INPUT(dpt_op_subject(first(step, DPT_OP_ALLGATHER))->producer, "h")->placement = DPT_REPLICATED;
    EXPECT("_momentum' is used both whole and in slices");
}

static void break_placement(void)
{
    first(compile_until("insert-allreduce"), DPT_OP_FC_GRADIENT)->outputs[0]->placement = DPT_REPLICATED;
    EXPECT("'fc_w_grad' does not have the placement that its op gives it");

    first(compile_until("insert-allreduce"), DPT_OP_SOFTMAX_WITH_LOSS)->inputs[1]->placement = DPT_REPLICATED;
    EXPECT("'label' is not cut to this device's rows");

    dpt_value *scores = first(compile_until("insert-allreduce"), DPT_OP_FC)->outputs[0];
    scores->state = dpt_model_state(model, "scores", DPT_FLOAT, scores->shape);
    EXPECT("it keeps a value with a row for each sample");
    dpt_value *sum = dpt_op_result(first(compile_until("insert-allreduce"), DPT_OP_FC_GRADIENT));
    sum->state = dpt_model_state(model, "sum", DPT_FLOAT, sum->shape);
    EXPECT("the state 'fc_w_grad' would differ between devices");
    dpt_op_result(first(compile_until("insert-allreduce"), DPT_OP_FC))->split.axis = 1;
    EXPECT("'scores' does not have the placement that its op gives it");

    dpt_attr_remove(&first(compile_until("split-batch"), DPT_OP_SOFTMAX_WITH_LOSS_GRADIENT)->attrs, "replicas");
    EXPECT("does not divide by the global count");

    dpt_op *loss = first(compile_until("split-batch"), DPT_OP_SOFTMAX_WITH_LOSS);
    dpt_attr_set(&model->arena, &loss->attrs, DPT_INT("replicas", 2));
    EXPECT("does not divide by the global count");
}

static void break_devices(void)
{
    first(compile_until("clone"), DPT_OP_FC)->device = 1;
    EXPECT("'pool' is on another device");

    first(compile_until("clone"), DPT_OP_ALLREDUCE)->device = 0;
    EXPECT("a collective must be for all devices");

    first(compile_until("clone"), DPT_OP_FC)->device = DPT_NO_DEVICE;
    EXPECT("any other op for one");

    dpt_op *reduce = first(compile_until("clone"), DPT_OP_ALLREDUCE);
    reduce->input_count /= 2;
    EXPECT("not every device takes part");

    reduce = first(compile_until("clone"), DPT_OP_ALLREDUCE);
    memcpy(reduce->outputs + reduce->output_count / 2, reduce->outputs, reduce->output_count / 2 * sizeof(dpt_value *));
    EXPECT("not every device takes part");

    reduce = first(compile_until("clone"), DPT_OP_ALLREDUCE);
    dpt_value *moved = reduce->inputs[0];
    reduce->inputs[0] = reduce->inputs[1];
    reduce->inputs[1] = moved;
    EXPECT("the same values in the same order");
}

static void break_broadcast(void)
{
    compile_until("bucket");
    model->stages |= DPT_STAGE_BROADCAST;
    EXPECT("'conv_w' is not broadcast before its first use");

    compile_until("insert-broadcast");
    dpt_op *broadcast = first(model->init, DPT_OP_BROADCAST);
    broadcast->output_count = --broadcast->input_count;
    EXPECT("_momentum' is not broadcast before its first use");
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    net = argv[1];
    break_dataflow();
    break_reduces();
    break_slices();
    break_placement();
    break_devices();
    break_broadcast();
    return 0;
}
