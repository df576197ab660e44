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
    dpt_tensor *companion;      /* what its kernel left for its gradient's */
    dpt_tensor *other_layout;   /* a list of the same value's copies, in other layouts and types */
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
    const dpt_signature *signature;
    int index; /* of the op in its program */
    int variant;
    bool takes_narrow;
    dpt_tensor **asked; /* by input index: what the kernel was last given */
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

/* Operands go by the names of the op's signature. For one that repeats, this gives the name of its NTH. */
const char *dpt_nth(const dpt_node *node, const char *name, size_t nth);
size_t dpt_input_count(const dpt_node *node, const char *name);
size_t dpt_output_count(const dpt_node *node, const char *name);
bool dpt_has_input(const dpt_node *node, const char *name);
bool dpt_has_output(const dpt_node *node, const char *name);
dpt_shape dpt_input_shape(dpt_node *node, const char *name);
dpt_shape dpt_output_shape(dpt_node *node, const char *name);
dpt_type dpt_input_type(dpt_node *node, const char *name);
dpt_type dpt_output_type(dpt_node *node, const char *name);
/* The layout that its writer gave it. */
int64_t dpt_input_block(const dpt_node *node, const char *name);
/* The first layout among the inputs that is not plain, or 1. */
int64_t dpt_any_block(const dpt_node *node);

/* Where a device's part of a value lies in the whole batch's: `slabs` runs of `width` elements, the first of them at
 * `first`, and each `stride` further. */
typedef struct dpt_share {
    int64_t slabs, width, first, stride;
} dpt_share;
dpt_share dpt_input_share(dpt_node *node, const char *name);
dpt_share dpt_output_share(dpt_node *node, const char *name);

/* In the layout BLOCK, reordered if need be. The optional forms give NULL for an absent operand. */
dpt_tensor *dpt_input(dpt_node *node, const char *name, int64_t block);
dpt_tensor *dpt_optional_input(dpt_node *node, const char *name, int64_t block);
/* What the input's writer left as its companion, or NULL. */
dpt_tensor *dpt_input_companion(dpt_node *node, const char *name);
/* If nothing else needs it, it takes the memory of an input that its signature `overwrites` and that the kernel has
 * asked for: the kernel must be able to work in place. An output that is state is in the memory of that state. */
dpt_tensor *dpt_output(dpt_node *node, const char *name, int64_t block);
dpt_tensor *dpt_optional_output(dpt_node *node, const char *name, int64_t block);
/* The same, but it overwrites nothing. */
dpt_tensor *dpt_output_apart(dpt_node *node, const char *name, int64_t block);
/* The output is the bytes of the input that it is a `view_of`, as the kernel asked for that, read in the layout BLOCK.
 * It is copied only if it must be. */
void dpt_output_view(dpt_node *node, const char *name, int64_t block);

/* Memory for this node alone, unless it becomes a companion. */
dpt_tensor *dpt_scratch(dpt_node *node, dpt_type type, dpt_shape shape, int64_t block);
dpt_tensor *dpt_scratch_like(dpt_node *node, const dpt_tensor *like, dpt_type type);
/* TENSOR, or if it has another type a copy, for this node alone. NULL if TENSOR is. */
dpt_tensor *dpt_in_type(dpt_node *node, dpt_tensor *tensor, dpt_type type);
/* INPUT, as dpt_input gave it, in that type and layout. A copy is made once, and serves later nodes too. */
dpt_tensor *dpt_input_as(dpt_node *node, dpt_tensor *input, dpt_type type, int64_t block);
/* The same memory, read another way. */
dpt_tensor *dpt_view(dpt_node *node, const dpt_tensor *tensor, dpt_shape shape, int64_t block);
/* COUNT elements of TENSOR from FIRST on; NULL if TENSOR is. */
dpt_tensor *dpt_part(dpt_node *node, const dpt_tensor *tensor, int64_t first, int64_t count);

/* Whether the op is one of the init program's. */
bool dpt_node_initialises(const dpt_node *node);
/* Takes STATUS. Gives whether the node is still sound. */
bool dpt_node_check(dpt_node *node, dpt_status status);
void dpt_add_task(dpt_node *node, dpt_task task);
void dpt_add_launch(dpt_node *node, dpt_formula formula, dpt_args args, dpt_tensor *const operands[DPT_MAX_OPERANDS]);
/* DPT_LAUNCH(node, copy, ((dpt_args){.columns = n}), y, x), with the operands in the order of the formula's. */
#define DPT_LAUNCH(node, formula, args, ...) DPT_LAUNCH_ID(node, DPT_F_##formula, args, __VA_ARGS__)
#define DPT_LAUNCH_ID(node, id, args, ...) dpt_add_launch(node, id, args, (dpt_tensor *[DPT_MAX_OPERANDS]){__VA_ARGS__})
/* Copies ROWS runs of COLUMNS elements, which lie a stride apart in each tensor, and converts their type. */
void dpt_add_row_copy(dpt_node *node, dpt_tensor *to, int64_t to_stride, dpt_tensor *from, int64_t from_stride,
                      int64_t rows, int64_t columns);
/* Gives TO the value of FROM, whatever their layouts and types. Does nothing if they are the same memory. */
void dpt_add_copy(dpt_node *node, dpt_tensor *to, dpt_tensor *from);

#endif
