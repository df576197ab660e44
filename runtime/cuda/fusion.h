/* A fusion is a small graph of operations that cuDNN runs as one. It is plain data here, so that equal fusions share
 * one search and one plan. */
#ifndef DPT_RUNTIME_CUDA_FUSION_H
#define DPT_RUNTIME_CUDA_FUSION_H

#include "runtime/cuda/gpu.h"

enum { DPT_FUSION_RANK = 4, DPT_FUSION_VALUES = 32, DPT_FUSION_STEPS = 20 };

/* Values are numbered from 1, and 0 is none. */
typedef int64_t dpt_fused;

typedef struct dpt_strided {
    int64_t dims[DPT_FUSION_RANK], strides[DPT_FUSION_RANK];
} dpt_strided;

typedef enum {
    DPT_STEP_CONV_Y, /* of x and w; these three are in the order of dpt_conv's passes */
    DPT_STEP_CONV_X, /* of w and y */
    DPT_STEP_CONV_W, /* of x and y */
    DPT_STEP_POINTWISE,
    DPT_STEP_REDUCTION, /* over the axes along which the result has one element */
    DPT_STEP_MATMUL,
    DPT_STEP_RESHAPE /* the same memory, with the result's strides */
} dpt_step_kind;

/* It has no padding, so it compares as bytes. */
typedef struct dpt_fusion_graph {
    int64_t value_count, step_count, precision;
    dpt_window window;
    struct dpt_fusion_value {
        dpt_strided layout;
        int64_t type, alignment_bytes, is_virtual, is_constant;
    } values[DPT_FUSION_VALUES + 1];
    struct dpt_fusion_step {
        int64_t kind, mode; /* cuDNN's, of a pointwise step or a reduction */
        dpt_fused result, a, b;
    } steps[DPT_FUSION_STEPS];
} dpt_fusion_graph;

typedef struct dpt_fusion {
    dpt_fusion_graph graph;
    dpt_tensor *tensors[DPT_FUSION_VALUES + 1];
    float constants[DPT_FUSION_VALUES + 1];
} dpt_fusion;

/* fusion.c. A virtual value never reaches memory. All arithmetic is in float. */
dpt_strided dpt_packed(dpt_shape shape);
dpt_fused dpt_fusion_stored(dpt_fusion *f, dpt_tensor *tensor, dpt_strided layout);
dpt_fused dpt_fusion_virtual(dpt_fusion *f, dpt_type type, dpt_strided layout);
dpt_fused dpt_fusion_constant(dpt_fusion *f, float value);
/* Each gives RESULT. In the second, if that is 0, it is virtual floats laid out as A. */
dpt_fused dpt_fusion_step(dpt_fusion *f, dpt_step_kind kind, int mode, dpt_fused result, dpt_fused a, dpt_fused b);
dpt_fused dpt_fusion_pointwise(dpt_fusion *f, cudnnPointwiseMode_t mode, dpt_fused result, dpt_fused a, dpt_fused b);

/* Makes cuDNN's descriptors, and owns them. The first error sticks, and later calls do nothing. */
typedef struct dpt_descriptors {
    DPT_VEC(cudnnBackendDescriptor_t) made;
    dpt_arena arena;
    dpt_status status;
} dpt_descriptors;

cudnnBackendDescriptor_t dpt_descriptor_create(dpt_descriptors *all, cudnnBackendDescriptorType_t type);
void dpt_descriptor_set(dpt_descriptors *all, cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                        cudnnBackendAttributeType_t type, int64_t count, const void *values);
void dpt_descriptor_link(dpt_descriptors *all, cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                         cudnnBackendDescriptor_t other);
/* Gives how many values there are. */
int64_t dpt_descriptor_get(dpt_descriptors *all, cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                           cudnnBackendAttributeType_t type, int64_t most, void *out_values);
cudnnBackendDescriptor_t dpt_descriptor_finish(dpt_descriptors *all, cudnnBackendDescriptor_t descriptor);
/* Gives the error, and leaves ALL empty. */
DPT_MUST_USE dpt_status dpt_descriptors_destroy(dpt_descriptors *all);
/* The operation graph. A value's number is its tensor's id. */
cudnnBackendDescriptor_t dpt_fusion_describe(dpt_descriptors *all, const dpt_fusion_graph *graph, cudnnHandle_t cudnn);

/* engines.c. Fails, and leaves NODE as it was, if cuDNN has no engine that the run's options allow. */
typedef struct dpt_fusion_plan dpt_fusion_plan;
DPT_MUST_USE dpt_status dpt_fusion_find(const dpt_node *node, const dpt_fusion *f, const dpt_fusion_plan **out_plan);
void dpt_add_fusion(dpt_node *node, const dpt_fusion *f, const dpt_fusion_plan *plan);

#endif
