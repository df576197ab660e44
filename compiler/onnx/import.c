#include "compiler/onnx/import.h"

#include "compiler/onnx/weights.h"

static void add_weights(dpt_algebra *algebra, dpt_map *terms)
{
    dpt_model *model = algebra->model;
    dpt_map weights = {0};
    dpt_require(algebra, dpt_onnx_find_weights(model, &weights));
    const Onnx__GraphProto *graph = model->file.onnx->graph;
    for (size_t i = 0; i < graph->n_initializer; i++) {
        const char *name = algebra->name = algebra->builder.layer = graph->initializer[i]->name;
        const dpt_onnx_weight *weight = dpt_map_get(&weights, name);
        if (!weight)
            continue;
        dpt_term *term = dpt_term_of(algebra, dpt_graph_state(model->step, weight->state), DPT_REAL);
        dpt_map_set(&model->arena, terms, name, weight->is_transposed ? dpt_transpose(term, DPT_SHAPE(1, 0)) : term);
    }
}

static void add_output(dpt_algebra *algebra, const dpt_map *terms, const char *name)
{
    dpt_graph *step = algebra->builder.graph;
    DPT_FOR (output, step->outputs)
        if (dpt_equal(output->name, name))
            return;
    dpt_term *term = dpt_onnx_term_named(algebra, terms, algebra->builder.layer = name);
    if (dpt_size(term))
        dpt_graph_output(step, name, DPT_OUTPUT_BLOB, dpt_value_of(term, name));
}

static void import(dpt_algebra *algebra)
{
    dpt_model *model = algebra->model;
    dpt_map terms = {0};
    dpt_onnx_check_ops(algebra, model->file.onnx);
    add_weights(algebra, &terms);
    const Onnx__GraphProto *graph = model->file.onnx->graph;
    dpt_onnx_add_inputs(algebra, graph, &terms);
    dpt_onnx_add_nodes(algebra, model->file.onnx, &terms);
    algebra->builder.origin = model->file.path;
    for (size_t i = 0; i < graph->n_output; i++)
        add_output(algebra, &terms, graph->output[i]->name);
    DPT_FOR (name, model->options.outputs)
        add_output(algebra, &terms, name);
    if (!model->step->outputs.count)
        dpt_fail(algebra, "the model has no output with any elements; check --input");
    dpt_graph_prune(model->step); /* terms leave ops behind that a later call made needless */
}

dpt_status dpt_import_onnx(dpt_model *model, const dpt_net_file *file)
{
    const dpt_options *o = &model->options;
    const char *flag = o->init                        ? "--init"
                       : o->solver                    ? "--solver"
                       : o->test_net                  ? "--test-net"
                       : o->save_net                  ? "--save-net"
                       : dpt_equal(o->emit, "caffe2") ? "--emit caffe2"
                                                      : NULL;
    if (flag)
        return dpt_usage_error("%s is for Caffe and Caffe2 nets, and '%s' is an ONNX model", flag, file->path);
    model->file = *file;
    model->is_recognised = model->is_in_test_mode = model->accumulates_exactly = true;
    model->step->has_row_constants = model->step->is_of_primitives = true;
    model->default_loss = "cross-entropy";
    dpt_algebra *algebra = DPT_NEW(&model->arena, dpt_algebra, 1);
    algebra->model = model;
    algebra->builder = (dpt_builder){model->step, "", file->path};
    if (!setjmp(algebra->on_failure))
        import(algebra);
    return algebra->builder.status;
}
