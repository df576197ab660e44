/* Assumes that the step has its loss and its data.
 * Guarantees that, given --test-data and no test net, the step's own forward part is one, and that the test flags are
 * applied. A model with a default loss gets one even without, for the data that a run may give. Dead-code removal
 * later strips the copy of its backward part. */
#include "compiler/sources.h"
#include "formats/data/arrays.h"
#include "passes/passes.h"

static dpt_status derive(dpt_model *model)
{
    const dpt_options *options = &model->options;
    dpt_test_net *test = DPT_NEW(&model->arena, dpt_test_net, 1);
    *test = (dpt_test_net){dpt_graph_copy(model->step, "test"), .is_derived = true,
                           .is_optional = !options->test_data && !options->test_interval && !options->test_iters};
    DPT_PUSH(&model->arena, model->tests, test);
    bool reads_database = false;
    DPT_FOR (value, test->batch->inputs) {
        if (value->input->source && value->input->source->kind == DPT__SOURCE__KIND__ARRAYS)
            value->input->source = NULL;
        reads_database |= value->input->source != NULL;
    }
    if (!reads_database || dpt_is_array_folder(options->test_data))
        return options->test_data ? dpt_source_attach_from_flags(model, test->batch, true) : DPT_OK;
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
    bool awaits_data = model->default_loss && !dpt_equal(options->emit, "caffe2");
    if ((options->test_data || awaits_data) && !model->tests.count && !options->forward_only)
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
