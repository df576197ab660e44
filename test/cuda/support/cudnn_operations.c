/* The double's operation graphs: reads one from its descriptors, and runs it an operation at a time, in float. */
#include "test/cuda/support/cudnn_graph.h"

static const void *values_of(const descriptor *d, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                             int64_t count)
{
    const struct attribute *attribute = attribute_of(d, name);
    REQUIRE(attribute && attribute->type == type && attribute->count == count);
    return attribute->values;
}

#define VALUE(d, NAME, TYPE, C_TYPE) (*(C_TYPE const *)values_of(d, CUDNN_ATTR_##NAME, CUDNN_TYPE_##TYPE, 1))
#define COPY(to, d, NAME, count)                                                                                       \
    memcpy(to, values_of(d, CUDNN_ATTR_##NAME, CUDNN_TYPE_INT64, count), sizeof(int64_t[count]))
#define IS_FLOAT(d, NAME) (VALUE(d, NAME, DATA_TYPE, cudnnDataType_t) == CUDNN_DATA_FLOAT)

static const descriptor *linked(const descriptor *d, cudnnBackendAttributeName_t name)
{
    return *(descriptor *const *)values_of(d, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1);
}

static int read_tensor(operation_graph *g, const descriptor *d)
{
    cudnnDataType_t type = VALUE(d, TENSOR_DATA_TYPE, DATA_TYPE, cudnnDataType_t);
    graph_tensor t = {VALUE(d, TENSOR_UNIQUE_ID, INT64, int64_t),
                      .alignment = VALUE(d, TENSOR_BYTE_ALIGNMENT, INT64, int64_t),
                      type == CUDNN_DATA_HALF       ? CUDA_R_16F
                      : type == CUDNN_DATA_BFLOAT16 ? CUDA_R_16BF
                                                    : CUDA_R_32F,
                      VALUE(d, TENSOR_IS_VIRTUAL, BOOLEAN, bool), VALUE(d, TENSOR_IS_BY_VALUE, BOOLEAN, bool)};
    COPY(t.dims, d, TENSOR_DIMENSIONS, RANK);
    COPY(t.strides, d, TENSOR_STRIDES, RANK);
    for (int axis = 0; axis < RANK; axis++)
        REQUIRE(t.dims[axis] > 0 && t.strides[axis] > 0);
    for (int i = 0; i < g->tensor_count; i++)
        if (g->tensors[i].id == t.id)
            return i;
    REQUIRE(g->tensor_count < MOST_TENSORS);
    g->tensors[g->tensor_count] = t;
    return g->tensor_count++;
}

static void read_window(naive_conv *c, const descriptor *d, const graph_tensor *x, const graph_tensor *w,
                        const graph_tensor *y)
{
    REQUIRE(IS_FLOAT(d, CONVOLUTION_COMP_TYPE) && VALUE(d, CONVOLUTION_SPATIAL_DIMS, INT64, int64_t) == 2);
    REQUIRE(VALUE(d, CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, cudnnConvolutionMode_t) == CUDNN_CROSS_CORRELATION);
    COPY(c->stride, d, CONVOLUTION_FILTER_STRIDES, 2);
    COPY(c->dilation, d, CONVOLUTION_DILATIONS, 2);
    COPY(c->pad, d, CONVOLUTION_PRE_PADDINGS, 2);
    COPY(c->pad + 2, d, CONVOLUTION_POST_PADDINGS, 2);
    memcpy(c->x, x->dims, sizeof c->x);
    memcpy(c->w, w->dims, sizeof c->w);
    memcpy(c->y, y->dims, sizeof c->y);
    c->groups = c->x[1] / c->w[1];
    REQUIRE(c->x[0] == c->y[0] && c->x[1] % c->w[1] == 0 && c->y[1] == c->w[0] && c->y[1] % c->groups == 0);
    REQUIRE(x->type == w->type && (y->is_virtual || y->type == x->type));
    for (int axis = 0; axis < 2; axis++) {
        int64_t span = (c->w[2 + axis] - 1) * c->dilation[axis] + 1;
        int64_t room = c->x[2 + axis] + c->pad[axis] + c->pad[2 + axis] - span;
        REQUIRE(c->pad[axis] >= 0 && c->pad[2 + axis] >= 0 && room >= 0);
        REQUIRE(c->y[2 + axis] == room / c->stride[axis] + 1);
    }
}

static graph_operation read_operation(operation_graph *g, const descriptor *d)
{
#define PART(NAME) linked(d, CUDNN_ATTR_OPERATION_##NAME)
#define TENSOR(NAME) read_tensor(g, PART(NAME))
#define CONVOLUTION(NAME, X, W, Y)                                                                                     \
    REQUIRE(VALUE(d, OPERATION_CONVOLUTION_##NAME##_ALPHA, FLOAT, float) == 1);                                        \
    REQUIRE(VALUE(d, OPERATION_CONVOLUTION_##NAME##_BETA, FLOAT, float) == 0);                                         \
    x = TENSOR(CONVOLUTION_##NAME##_##X);                                                                              \
    w = TENSOR(CONVOLUTION_##NAME##_##W);                                                                              \
    y = TENSOR(CONVOLUTION_##NAME##_##Y);                                                                              \
    read_window(&conv, PART(CONVOLUTION_##NAME##_CONV_DESC), &g->tensors[x], &g->tensors[w], &g->tensors[y])
    int x, w, y;
    naive_conv conv;
    const descriptor *how;
    switch (d->type) {
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
        CONVOLUTION(FORWARD, X, W, Y);
        return (graph_operation){d->type, 0, y, x, w, .conv = conv};
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
        CONVOLUTION(BWD_DATA, DX, W, DY);
        return (graph_operation){d->type, 0, x, w, y, .conv = conv};
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR:
        CONVOLUTION(BWD_FILTER, X, DW, DY);
        return (graph_operation){d->type, 0, w, x, y, .conv = conv};
    case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR:
        how = PART(POINTWISE_PW_DESCRIPTOR);
        REQUIRE(IS_FLOAT(how, POINTWISE_MATH_PREC));
        return (graph_operation){d->type,
                                 VALUE(how, POINTWISE_MODE, POINTWISE_MODE, int),
                                 TENSOR(POINTWISE_YDESC),
                                 TENSOR(POINTWISE_XDESC),
                                 attribute_of(d, CUDNN_ATTR_OPERATION_POINTWISE_BDESC) ? TENSOR(POINTWISE_BDESC) : -1,
                                 attribute_of(how, CUDNN_ATTR_POINTWISE_NAN_PROPAGATION) &&
                                     VALUE(how, POINTWISE_NAN_PROPAGATION, NAN_PROPOGATION, int)};
    case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR:
        how = PART(REDUCTION_DESC);
        REQUIRE(IS_FLOAT(how, REDUCTION_COMP_TYPE));
        return (graph_operation){d->type, VALUE(how, REDUCTION_OPERATOR, REDUCTION_OPERATOR_TYPE, int),
                                 TENSOR(REDUCTION_YDESC), TENSOR(REDUCTION_XDESC), -1};
    case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
        REQUIRE(IS_FLOAT(PART(MATMUL_DESC), MATMUL_COMP_TYPE));
        return (graph_operation){d->type, 0, TENSOR(MATMUL_CDESC), TENSOR(MATMUL_ADESC), TENSOR(MATMUL_BDESC)};
    default:
        REQUIRE(d->type == CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR);
        return (graph_operation){d->type, 0, TENSOR(RESHAPE_YDESC), TENSOR(RESHAPE_XDESC), -1};
    }
}

operation_graph *read_operation_graph(const descriptor *d)
{
    const struct attribute *operations = attribute_of(d, CUDNN_ATTR_OPERATIONGRAPH_OPS);
    REQUIRE(operations && operations->count > 0 && operations->count <= MOST_OPERATIONS);
    operation_graph *g = calloc(1, sizeof *g);
    while (g->operation_count < operations->count) {
        graph_operation o = read_operation(g, ((descriptor **)operations->values)[g->operation_count]);
        REQUIRE(!g->tensors[o.result].is_written);
        REQUIRE(g->tensors[o.a].is_written || !g->tensors[o.a].is_virtual);
        REQUIRE(o.b < 0 || g->tensors[o.b].is_written || !g->tensors[o.b].is_virtual);
        g->tensors[o.result].is_written = true;
        g->operations[g->operation_count++] = o;
    }
    return g;
}

/* While a graph runs, each tensor has its floats in the order of its dims. */
typedef struct {
    const graph_tensor *tensor;
    float *at;
} floats;

static float *element(floats x, const int64_t *dims, int64_t i)
{
    const int64_t *own = x.tensor->dims;
    return &x.at[offset_in(x.tensor, dims, (int64_t[]){own[1] * own[2] * own[3], own[2] * own[3], own[3], 1}, i)];
}

static bool stretches_to(const graph_tensor *part, const graph_tensor *all)
{
    for (int axis = 0; axis < RANK; axis++)
        if (part->dims[axis] != 1 && part->dims[axis] != all->dims[axis])
            return false;
    return true;
}

static float pointwise(const graph_operation *o, float a, float b)
{
    switch (o->mode) {
    case CUDNN_POINTWISE_ADD:
        return a + b;
    case CUDNN_POINTWISE_SUB:
        return a - b;
    case CUDNN_POINTWISE_MUL:
        return a * b;
    case CUDNN_POINTWISE_DIV:
        return a / b;
    case CUDNN_POINTWISE_MIN:
        return fminf(a, b);
    case CUDNN_POINTWISE_EXP:
        return expf(a);
    case CUDNN_POINTWISE_LOG:
        return logf(a);
    case CUDNN_POINTWISE_RELU_FWD:
        return o->keeps_nan && isnan(a) ? a : fmaxf(a, 0);
    default:
        REQUIRE(o->mode == CUDNN_POINTWISE_IDENTITY);
        return a;
    }
}

static void reduce(const graph_operation *o, floats y, floats x)
{
    bool adds = o->mode == CUDNN_REDUCE_TENSOR_ADD;
    REQUIRE((adds || o->mode == CUDNN_REDUCE_TENSOR_MAX) && stretches_to(y.tensor, x.tensor));
    for (int64_t i = 0; i < elements_of(y.tensor); i++)
        y.at[i] = adds ? 0 : -INFINITY;
    for (int64_t i = 0; i < elements_of(x.tensor); i++) {
        float *total = element(y, x.tensor->dims, i);
        *total = adds ? *total + x.at[i] : fmaxf(*total, x.at[i]);
    }
}

static void multiply(floats y, floats a, floats b)
{
    const int64_t *dims = y.tensor->dims, m = dims[2], n = dims[3], k = a.tensor->dims[3];
    REQUIRE(memcmp(a.tensor->dims, (int64_t[]){dims[0], dims[1], m, k}, sizeof a.tensor->dims) == 0);
    REQUIRE(memcmp(b.tensor->dims, (int64_t[]){dims[0], dims[1], k, n}, sizeof b.tensor->dims) == 0);
    for (int64_t i = 0; i < dims[0] * dims[1]; i++)
        naive_gemm(y.at + i * m * n, a.at + i * m * k, b.at + i * k * n, m, n, k, false, false);
}

static int64_t place_in(const graph_tensor *t, int64_t i)
{
    return offset_in(t, t->dims, t->strides, i);
}

static void reshape(floats y, floats x)
{
    int64_t count = elements_of(x.tensor), last = place_in(x.tensor, count - 1);
    REQUIRE(elements_of(y.tensor) == count && place_in(y.tensor, count - 1) == last);
    float *memory = calloc((size_t)last + 1, sizeof *memory);
    for (int64_t i = 0; i < count; i++)
        memory[place_in(x.tensor, i)] = x.at[i];
    for (int64_t i = 0; i < count; i++)
        y.at[i] = memory[place_in(y.tensor, i)];
    free(memory);
}

static void run_operation(const graph_operation *o, floats y, floats a, floats b)
{
    const int64_t *dims = y.tensor->dims;
    if (o->kind == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR) {
        naive_conv_y(&o->conv, y.at, a.at, b.at, NULL);
    } else if (o->kind == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR) {
        naive_conv_dx(&o->conv, y.at, a.at, b.at);
    } else if (o->kind == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR) {
        naive_conv_dw(&o->conv, y.at, NULL, a.at, b.at);
    } else if (o->kind == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR) {
        reduce(o, y, a);
    } else if (o->kind == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR) {
        multiply(y, a, b);
    } else if (o->kind == CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR) {
        reshape(y, a);
    } else {
        REQUIRE(stretches_to(a.tensor, y.tensor) && stretches_to(b.tensor, y.tensor));
        for (int64_t i = 0; i < elements_of(y.tensor); i++)
            y.at[i] = pointwise(o, *element(a, dims, i), *element(b, dims, i));
    }
}

/* Rounds Y to its type, and stores it unless it is virtual. */
static void settle(floats y)
{
    const graph_tensor *t = y.tensor;
    for (int64_t i = 0; i < elements_of(t); i++) {
        float room;
        void *data = t->is_virtual ? &room : t->data;
        int64_t place = t->is_virtual ? 0 : place_in(t, i);
        store_number(t->type, data, place, y.at[i]);
        y.at[i] = load_number(t->type, data, place);
    }
}

bool run_operation_graph(void *graph)
{
    const operation_graph *g = graph;
    floats all[MOST_TENSORS];
    for (int k = 0; k < g->tensor_count; k++) {
        const graph_tensor *t = &g->tensors[k];
        all[k] = (floats){t, malloc(sizeof(float) * elements_of(t))};
        for (int64_t i = 0; !t->is_written && i < elements_of(t); i++)
            all[k].at[i] = t->is_by_value ? t->value : load_number(t->type, t->data, place_in(t, i));
    }
    for (const graph_operation *o = g->operations; o < g->operations + g->operation_count; o++) {
        run_operation(o, all[o->result], all[o->a], all[o->b < 0 ? o->a : o->b]);
        settle(all[o->result]);
    }
    for (int k = 0; k < g->tensor_count; k++)
        free(all[k].at);
    return true;
}
