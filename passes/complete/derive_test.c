/* Assumes that the step has its loss and its data.
 * Guarantees that, given --test-data and no test net, the step's own forward part is one, and that the test flags are
 * applied. Dead-code removal later strips the copy of its backward part. */
#include "compiler/sources.h"
#include "passes/passes.h"

static dpt_status derive(dpt_model *model)
{
    dpt_test_net *test = DPT_NEW(&model->arena, dpt_test_net, 1);
    *test = (dpt_test_net){dpt_graph_copy(model->step, "test"), .is_derived = true};
    DPT_PUSH(&model->arena, model->tests, test);
    if (!dpt_graph_has_source(test->batch))
        return dpt_source_attach_from_flags(model, test->batch, true);
    Dpt__Source *train = NULL, *source = NULL;
    DPT_FOR (value, test->batch->inputs) {
        if (!value->input->source || (train && train != value->input->source))
            return dpt_error("--test-data cannot serve all the inputs of this net; give a net for it with --test-net");
        train = value->input->source;
        source = value->input->source = source ? source : dpt_source_for_test(model, train);
    }
    return DPT_OK;
}

dpt_status dpt_pass_derive_test(dpt_model *model)
{
    const dpt_options *options = &model->options;
    if (options->test_data && !model->tests.count && !options->forward_only)
        DPT_TRY(derive(model));
    if (!model->tests.count && (options->test_interval || options->test_iters))
        return dpt_error("there is nothing to test on; give --test-data or --test-net");
    if (options->test_interval)
        model->schedule.test_interval = options->test_interval;
    else if (!model->schedule.test_interval && model->tests.count && !model->tests.items[0]->batches)
        model->schedule.test_interval = -1;
    DPT_FOR (test, model->tests)
        test->batches = options->test_iters ? options->test_iters : test->batches;
    return DPT_OK;
}
