/* Fusions, and how cuDNN's graph API is told of one. */
#include "runtime/cuda/fusion.h"

#include <assert.h>

typedef cudnnBackendDescriptor_t handle;

dpt_strided dpt_packed(dpt_shape shape)
{
    dpt_strided layout;
    for (int axis = 0; axis < DPT_FUSION_RANK; axis++) {
        layout.dims[axis] = shape.dims[axis];
        layout.strides[axis] = dpt_shape_span(&shape, axis + 1, DPT_FUSION_RANK);
    }
    return layout;
}

/* No engine gains from more. */
enum { FULL_ALIGNMENT = 16 };

static dpt_fused add_value(dpt_fusion *f, struct dpt_fusion_value value)
{
    assert(f->graph.value_count < DPT_FUSION_VALUES);
    f->graph.values[++f->graph.value_count] = value;
    return f->graph.value_count;
}

dpt_fused dpt_fusion_stored(dpt_fusion *f, dpt_tensor *tensor, dpt_strided layout)
{
    int64_t alignment = (int64_t)dpt_cuda_alignment(tensor, FULL_ALIGNMENT);
    dpt_fused id = add_value(f, (struct dpt_fusion_value){layout, tensor->type, alignment});
    f->tensors[id] = tensor;
    return id;
}

dpt_fused dpt_fusion_virtual(dpt_fusion *f, dpt_type type, dpt_strided layout)
{
    return add_value(f, (struct dpt_fusion_value){layout, type, FULL_ALIGNMENT, .is_virtual = true});
}

dpt_fused dpt_fusion_constant(dpt_fusion *f, float value)
{
    dpt_fused id = add_value(
        f, (struct dpt_fusion_value){dpt_packed(DPT_SHAPE(1, 1, 1, 1)), DPT_FLOAT, sizeof value, .is_constant = true});
    f->constants[id] = value;
    return id;
}

dpt_fused dpt_fusion_step(dpt_fusion *f, dpt_step_kind kind, int mode, dpt_fused result, dpt_fused a, dpt_fused b)
{
    assert(f->graph.step_count < DPT_FUSION_STEPS);
    f->graph.steps[f->graph.step_count++] = (struct dpt_fusion_step){kind, mode, result, a, b};
    return result;
}

dpt_fused dpt_fusion_pointwise(dpt_fusion *f, cudnnPointwiseMode_t mode, dpt_fused result, dpt_fused a, dpt_fused b)
{
    result = result ? result : dpt_fusion_virtual(f, DPT_FLOAT, f->graph.values[a].layout);
    return dpt_fusion_step(f, DPT_STEP_POINTWISE, (int)mode, result, a, b);
}

handle dpt_descriptor_create(dpt_descriptors *all, cudnnBackendDescriptorType_t type)
{
    handle made = NULL;
    if (!all->status)
        all->status = DPT_CUDNN(cudnnBackendCreateDescriptor, type, &made);
    if (!all->status)
        DPT_PUSH(&all->arena, all->made, made);
    return made;
}

void dpt_descriptor_set(dpt_descriptors *all, handle descriptor, cudnnBackendAttributeName_t name,
                        cudnnBackendAttributeType_t type, int64_t count, const void *values)
{
    if (!all->status)
        all->status = DPT_CUDNN(cudnnBackendSetAttribute, descriptor, name, type, count, values);
}

void dpt_descriptor_link(dpt_descriptors *all, handle descriptor, cudnnBackendAttributeName_t name, handle other)
{
    dpt_descriptor_set(all, descriptor, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &other);
}

int64_t dpt_descriptor_get(dpt_descriptors *all, handle descriptor, cudnnBackendAttributeName_t name,
                           cudnnBackendAttributeType_t type, int64_t most, void *out_values)
{
    int64_t count = 0;
    if (!all->status)
        all->status = DPT_CUDNN(cudnnBackendGetAttribute, descriptor, name, type, most, &count, out_values);
    return all->status ? 0 : count;
}

handle dpt_descriptor_finish(dpt_descriptors *all, handle descriptor)
{
    if (!all->status)
        all->status = DPT_CUDNN(cudnnBackendFinalize, descriptor);
    return descriptor;
}

dpt_status dpt_descriptors_destroy(dpt_descriptors *all)
{
    dpt_status status = all->status;
    while (all->made.count)
        cudnnBackendDestroyDescriptor(all->made.items[--all->made.count]);
    dpt_arena_free(&all->arena);
    *all = (dpt_descriptors){0};
    return status;
}

/* Sets CUDNN_ATTR_NAME of `made`, in `all`, to the values of a C_TYPE. */
#define SET(NAME, TYPE, C_TYPE, ...)                                                                                   \
    dpt_descriptor_set(all, made, CUDNN_ATTR_##NAME, CUDNN_TYPE_##TYPE, DPT_COUNT(((C_TYPE[]){__VA_ARGS__})),          \
                       (C_TYPE[]){__VA_ARGS__})
#define SET_FLOAT_MATH(NAME) SET(NAME, DATA_TYPE, cudnnDataType_t, CUDNN_DATA_FLOAT)

static handle describe_value(dpt_descriptors *all, const struct dpt_fusion_value *value, dpt_fused id)
{
    static const cudnnDataType_t types[] = {
        [DPT_FLOAT] = CUDNN_DATA_FLOAT, [DPT_BF16] = CUDNN_DATA_BFLOAT16, [DPT_FLOAT16] = CUDNN_DATA_HALF};
    handle made = dpt_descriptor_create(all, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    dpt_descriptor_set(all, made, CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, DPT_FUSION_RANK, value->layout.dims);
    dpt_descriptor_set(all, made, CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, DPT_FUSION_RANK, value->layout.strides);
    SET(TENSOR_DATA_TYPE, DATA_TYPE, cudnnDataType_t, types[value->type]);
    SET(TENSOR_UNIQUE_ID, INT64, int64_t, id);
    SET(TENSOR_BYTE_ALIGNMENT, INT64, int64_t, value->alignment_bytes);
    SET(TENSOR_IS_VIRTUAL, BOOLEAN, bool, value->is_virtual);
    SET(TENSOR_IS_BY_VALUE, BOOLEAN, bool, value->is_constant);
    return dpt_descriptor_finish(all, made);
}

static void set_window(dpt_descriptors *all, handle made, const dpt_window *w)
{
    SET_FLOAT_MATH(CONVOLUTION_COMP_TYPE);
    SET(CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, cudnnConvolutionMode_t, CUDNN_CROSS_CORRELATION);
    SET(CONVOLUTION_SPATIAL_DIMS, INT64, int64_t, 2);
    SET(CONVOLUTION_DILATIONS, INT64, int64_t, w->dilation[0], w->dilation[1]);
    SET(CONVOLUTION_FILTER_STRIDES, INT64, int64_t, w->stride[0], w->stride[1]);
    SET(CONVOLUTION_PRE_PADDINGS, INT64, int64_t, w->pad[0], w->pad[1]);
    SET(CONVOLUTION_POST_PADDINGS, INT64, int64_t, w->pad[2], w->pad[3]);
}

/* NULL for a kind of step that has none. */
static handle describe_settings(dpt_descriptors *all, const struct dpt_fusion_step *step, const dpt_window *window)
{
    handle made = NULL;
    switch ((dpt_step_kind)step->kind) {
    case DPT_STEP_CONV_Y:
    case DPT_STEP_CONV_X:
    case DPT_STEP_CONV_W:
        made = dpt_descriptor_create(all, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
        set_window(all, made, window);
        break;
    case DPT_STEP_POINTWISE:
        made = dpt_descriptor_create(all, CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
        SET_FLOAT_MATH(POINTWISE_MATH_PREC);
        SET(POINTWISE_MODE, POINTWISE_MODE, cudnnPointwiseMode_t, (cudnnPointwiseMode_t)step->mode);
        if (step->mode == CUDNN_POINTWISE_RELU_FWD)
            SET(POINTWISE_NAN_PROPAGATION, NAN_PROPOGATION, cudnnNanPropagation_t, CUDNN_PROPAGATE_NAN);
        break;
    case DPT_STEP_REDUCTION:
        made = dpt_descriptor_create(all, CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
        SET_FLOAT_MATH(REDUCTION_COMP_TYPE);
        SET(REDUCTION_OPERATOR, REDUCTION_OPERATOR_TYPE, cudnnReduceTensorOp_t, (cudnnReduceTensorOp_t)step->mode);
        break;
    case DPT_STEP_MATMUL:
        made = dpt_descriptor_create(all, CUDNN_BACKEND_MATMUL_DESCRIPTOR);
        SET_FLOAT_MATH(MATMUL_COMP_TYPE);
        break;
    case DPT_STEP_RESHAPE:
        return NULL;
    }
    return dpt_descriptor_finish(all, made);
}

/* What cuDNN calls each kind of step, and its parts. */
#define OPERATION(NAME) CUDNN_BACKEND_OPERATION_##NAME##_DESCRIPTOR
#define PART(NAME) CUDNN_ATTR_OPERATION_##NAME
#define CONVOLUTION(NAME, SHORT, RESULT, A, B)                                                                         \
    OPERATION(CONVOLUTION_##NAME), PART(CONVOLUTION_##SHORT##_##RESULT), PART(CONVOLUTION_##SHORT##_##A),              \
        PART(CONVOLUTION_##SHORT##_##B), PART(CONVOLUTION_##SHORT##_CONV_DESC), PART(CONVOLUTION_##SHORT##_ALPHA),     \
        PART(CONVOLUTION_##SHORT##_BETA)
static const struct naming {
    cudnnBackendDescriptorType_t operation;
    cudnnBackendAttributeName_t result, a, b, settings, alpha, beta;
} namings[] = {
    [DPT_STEP_CONV_Y] = {CONVOLUTION(FORWARD, FORWARD, Y, X, W)},
    [DPT_STEP_CONV_X] = {CONVOLUTION(BACKWARD_DATA, BWD_DATA, DX, W, DY)},
    [DPT_STEP_CONV_W] = {CONVOLUTION(BACKWARD_FILTER, BWD_FILTER, DW, X, DY)},
    [DPT_STEP_POINTWISE] = {OPERATION(POINTWISE), PART(POINTWISE_YDESC), PART(POINTWISE_XDESC), PART(POINTWISE_BDESC),
                            PART(POINTWISE_PW_DESCRIPTOR)},
    [DPT_STEP_REDUCTION] = {OPERATION(REDUCTION), PART(REDUCTION_YDESC), PART(REDUCTION_XDESC),
                            .settings = PART(REDUCTION_DESC)},
    [DPT_STEP_MATMUL] = {OPERATION(MATMUL), PART(MATMUL_CDESC), PART(MATMUL_ADESC), PART(MATMUL_BDESC),
                         PART(MATMUL_DESC)},
    [DPT_STEP_RESHAPE] = {OPERATION(RESHAPE), PART(RESHAPE_YDESC), PART(RESHAPE_XDESC)},
};

static handle describe_step(dpt_descriptors *all, const struct dpt_fusion_step *step, const dpt_window *window,
                            const handle *values)
{
    const struct naming *names = &namings[step->kind];
    handle settings = describe_settings(all, step, window), made = dpt_descriptor_create(all, names->operation);
    dpt_descriptor_link(all, made, names->result, values[step->result]);
    dpt_descriptor_link(all, made, names->a, values[step->a]);
    if (step->b)
        dpt_descriptor_link(all, made, names->b, values[step->b]);
    if (settings)
        dpt_descriptor_link(all, made, names->settings, settings);
    if (names->alpha) {
        dpt_descriptor_set(all, made, names->alpha, CUDNN_TYPE_FLOAT, 1, &(float){1});
        dpt_descriptor_set(all, made, names->beta, CUDNN_TYPE_FLOAT, 1, &(float){0});
    }
    return dpt_descriptor_finish(all, made);
}

handle dpt_fusion_describe(dpt_descriptors *all, const dpt_fusion_graph *graph, cudnnHandle_t cudnn)
{
    handle values[DPT_FUSION_VALUES + 1] = {0}, steps[DPT_FUSION_STEPS] = {0};
    for (dpt_fused id = 1; id <= graph->value_count; id++)
        values[id] = describe_value(all, &graph->values[id], id);
    for (int64_t i = 0; i < graph->step_count; i++)
        steps[i] = describe_step(all, &graph->steps[i], &graph->window, values);
    handle made = dpt_descriptor_create(all, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    dpt_descriptor_set(all, made, CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, 1, &cudnn);
    dpt_descriptor_set(all, made, CUDNN_ATTR_OPERATIONGRAPH_OPS, CUDNN_TYPE_BACKEND_DESCRIPTOR, graph->step_count,
                       steps);
    return dpt_descriptor_finish(all, made);
}
