/* What a kernel's `prepare` works with. At load it asks for its operands in the layouts that it wants, and adds the
 * tasks that a run will execute; memory is placed afterwards, by the lifetimes that those requests imply. The first
 * error sticks in the node, and later calls still give tensors, so `prepare` need not check. */
#ifndef DPT_RUNTIME_LOAD_NODE_H
#define DPT_RUNTIME_LOAD_NODE_H

#include "formats/plan/plan.h"
#include "runtime/backend/backend.h"

typedef struct dpt_buffer {
    char *data; /* set by the time that tasks run */
    size_t size_bytes, offset;
    bool is_pinned;      /* it has its own memory: a state, or a bucket */
    size_t first, last;  /* the nodes between which it is in use */
    size_t wanted_until; /* the last op that may read a value in it */
} dpt_buffer;

struct dpt_tensor {
    dpt_type type;
    dpt_shape shape;
    int64_t block; /* its layout, as in dpt_image_args; 1 is plain */
    dpt_buffer *buffer;
    size_t offset_bytes;
    bool is_shared;             /* one copy serves all the devices of the shard */
    int64_t parts, part_stride; /* if above 1, its value is the sum of this many, each so many elements further */
    bool is_sliced;             /* only `slice_count` elements, from `slice_first` on, mean anything here */
    int64_t slice_first, slice_count;
    dpt_tensor *companion;    /* what its kernel left for its gradient's */
    dpt_tensor *other_layout; /* a list of the same value's copies */
    dpt_tensor *narrow;       /* the copy in bf16 that its writer offers */
    bool is_narrow;           /* its floats are held in 16 bits */
    bool is_read;             /* by a later node, or as an output */
};

typedef struct dpt_task dpt_task;
struct dpt_task {
    dpt_status (*run)(void *state, dpt_device *device);
    void (*destroy)(void *state); /* optional */
    void *state;
    const Dpt__Op *op; /* NULL for what takes a batch, or readies the program's outputs */
    int op_index;      /* in its program, unless it is a wait */
    bool is_wait;      /* for other devices or shards */
    bool is_input;     /* it takes the step's next batch from the readers */
};

struct dpt_node {
    const Dpt__Op *op;
    int index; /* of the op in its program */
    int variant;
    bool trains; /* the program has gradient ops */
    const dpt_plan *plan;
    dpt_device *device;
    dpt_arena *arena; /* lasts as long as the tasks */
    dpt_status status;
    struct dpt_lowering *lowering;
};

static inline void *dpt_data(const dpt_tensor *tensor)
{
    return tensor ? tensor->buffer->data + tensor->offset_bytes : NULL;
}

static inline int64_t dpt_count(const dpt_tensor *tensor)
{
    return dpt_shape_count(&tensor->shape);
}

/* The layout of a tensor with no choice of one is plain, whatever block is asked for. */
dpt_image_args dpt_image_of(const dpt_shape *shape, int64_t block);

bool dpt_has_input(const dpt_node *node, size_t index);
bool dpt_has_output(const dpt_node *node, size_t index);
dpt_shape dpt_input_shape(dpt_node *node, size_t index);
dpt_shape dpt_output_shape(dpt_node *node, size_t index);
/* The layout that its writer gave it. */
int64_t dpt_input_block(const dpt_node *node, size_t index);
/* The index of the first element of this device's part of output INDEX, within the whole batch's. */
int64_t dpt_output_origin(dpt_node *node, size_t index);

/* In the layout BLOCK, reordered if need be. The optional forms give NULL for an absent operand. */
dpt_tensor *dpt_input(dpt_node *node, size_t index, int64_t block);
dpt_tensor *dpt_optional_input(dpt_node *node, size_t index, int64_t block);
/* The same, or the copy in bf16 if its writer offers one in that layout. */
dpt_tensor *dpt_narrow_input(dpt_node *node, size_t index, int64_t block);
/* What the writer of input INDEX left as its companion, or NULL. */
dpt_tensor *dpt_input_companion(dpt_node *node, size_t index);
/* It takes the memory of OVER, an input or NULL, if nothing else needs that: the kernel must then work in place. An
 * output that is state is in the memory of any input that is the same state. */
dpt_tensor *dpt_output(dpt_node *node, size_t index, int64_t block, const dpt_tensor *over);
dpt_tensor *dpt_optional_output(dpt_node *node, size_t index, int64_t block, const dpt_tensor *over);
/* Output INDEX is the bytes of SOURCE, read in the layout BLOCK. It is copied only if it must be. */
void dpt_output_view(dpt_node *node, size_t index, dpt_tensor *source, int64_t block);
/* Gives output INDEX, if it can have one, a `narrow` copy. The task must then write whichever of the two `is_read`. */
void dpt_offer_narrow(dpt_node *node, size_t index);
/* Keeps TENSOR's memory to itself from one run to the next. */
void dpt_keep(dpt_tensor *tensor);

/* Memory for this node alone, unless it becomes a companion. */
dpt_tensor *dpt_scratch(dpt_node *node, dpt_type type, dpt_shape shape, int64_t block);
dpt_tensor *dpt_narrow_scratch(dpt_node *node, const dpt_tensor *like);
/* The same memory, read another way. */
dpt_tensor *dpt_view(dpt_node *node, const dpt_tensor *tensor, dpt_shape shape, int64_t block);
/* COUNT elements of TENSOR from FIRST on; NULL if TENSOR is. */
dpt_tensor *dpt_part(dpt_node *node, const dpt_tensor *tensor, int64_t first, int64_t count);

/* Takes STATUS. Gives whether the node is still sound. */
bool dpt_node_check(dpt_node *node, dpt_status status);
void dpt_add_task(dpt_node *node, dpt_task task);
void dpt_add_launch(dpt_node *node, dpt_formula formula, dpt_args args, dpt_tensor *const operands[DPT_MAX_OPERANDS]);
/* DPT_LAUNCH(node, relu, ((dpt_args){.columns = n}), y, x) */
#define DPT_LAUNCH(node, formula, args, ...) DPT_LAUNCH_ID(node, DPT_F_##formula, args, __VA_ARGS__)
#define DPT_LAUNCH_ID(node, id, args, ...) dpt_add_launch(node, id, args, (dpt_tensor *[DPT_MAX_OPERANDS]){__VA_ARGS__})
/* Gives TO the value of FROM, whatever their layouts. Does nothing if they are the same memory. */
void dpt_add_copy(dpt_node *node, dpt_tensor *to, dpt_tensor *from);

#endif
