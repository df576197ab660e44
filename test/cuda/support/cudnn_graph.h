/* What the files of the double's cuDNN share. */
#ifndef DPT_TEST_CUDA_CUDNN_GRAPH_H
#define DPT_TEST_CUDA_CUDNN_GRAPH_H

#include "test/cuda/support/double.h"
#include "test/cuda/support/numbers.h"
#include "test/support/naive.h"

#include <cudnn.h>

struct cudnnContext {
    int gpu;
    cudaStream_t stream;
};

enum { RANK = 4, MOST_TENSORS = 40, MOST_OPERATIONS = 24, MOST_ATTRIBUTES = 8 };

typedef struct graph_tensor {
    int64_t id, dims[RANK], strides[RANK], alignment;
    cudaDataType type;
    bool is_virtual, is_by_value, is_written;
    void *data; /* in a run */
    float value;
} graph_tensor;

typedef struct graph_operation {
    cudnnBackendDescriptorType_t kind;
    int mode, result, a, b; /* indices of tensors; -1 is none */
    bool keeps_nan;
    naive_conv conv;
} graph_operation;

/* An operation graph, in an order in which it can run. */
typedef struct operation_graph {
    graph_tensor tensors[MOST_TENSORS];
    graph_operation operations[MOST_OPERATIONS];
    int tensor_count, operation_count;
} operation_graph;

typedef struct descriptor {
    cudnnBackendDescriptorType_t type;
    bool is_final;
    struct attribute {
        cudnnBackendAttributeName_t name;
        cudnnBackendAttributeType_t type;
        int64_t count;
        void *values;
    } attributes[MOST_ATTRIBUTES];
    int attribute_count;
    operation_graph *graph; /* an operation graph owns it, and what is made from that must not outlive it */
    int gpu, engine;
    int64_t workspace_bytes;
    cudnnBackendDescriptor_t real;
} descriptor;

static inline int64_t elements_of(const graph_tensor *t)
{
    return t->dims[0] * t->dims[1] * t->dims[2] * t->dims[3];
}

/* Where the I-th element, in the order of DIMS, lies in T, which is stretched along its axes of one element. */
static inline int64_t offset_in(const graph_tensor *t, const int64_t *dims, const int64_t *strides, int64_t i)
{
    int64_t offset = 0;
    for (int axis = RANK - 1; axis >= 0; i /= dims[axis--])
        offset += t->dims[axis] > 1 ? i % dims[axis] * strides[axis] : 0;
    return offset;
}

/* cudnn_graph.c. NULL if it is not set. */
const struct attribute *attribute_of(const descriptor *d, cudnnBackendAttributeName_t name);

/* cudnn_operations.c */
operation_graph *read_operation_graph(const descriptor *d);
bool run_operation_graph(void *graph);

/* cudnn_real.c. With DPT_DOUBLE_CUDNN, each descriptor has a twin in the real library, which gives every answer. */
bool has_real_cudnn(void);
size_t real_version(void);
void real_last_error(char *message, size_t max_size);
cudnnStatus_t real_create(descriptor *d);
cudnnStatus_t real_destroy(descriptor *d);
cudnnStatus_t real_set(descriptor *d, const struct attribute *attribute);
cudnnStatus_t real_finalize(descriptor *d);
cudnnStatus_t real_get(const descriptor *d, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                       int64_t most, int64_t *out_count, void *out_values);

#endif
